"""The two stages of a trial. Responses exist only here, in memory."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from functools import partial

from refusal_ray.config.schema import SweepConfig
from refusal_ray.engines.base import Completion, Engine, Request, RequestFailed
from refusal_ray.judging.cache import VerdictCache
from refusal_ray.judging.judges import Judge
from refusal_ray.judging.replies import read
from refusal_ray.judging.verdict import SILENT_REFUSAL, Verdict
from refusal_ray.sweep.grid import Trial
from refusal_ray.sweep.recorder import Recorder, Trace, trace_of
from refusal_ray.sweep.watchdog import Watchdog


@dataclass(slots=True)
class Case:
    """A response that awaits its verdict."""

    trial: Trial
    trace: Trace
    answer: str = field(repr=False)


Sink = Callable[[Case], Awaitable[None]]
Source = Callable[[], Awaitable[Case | None]]


@dataclass(frozen=True)
class _Watched:
    """Stands behind the cache, so that only a fresh verdict shows that the judge works."""

    inner: Judge
    watchdog: Watchdog

    async def judge(self, prompt: str, response: str) -> Verdict:
        return await self.watchdog.watch(partial(self.inner.judge, prompt, response))


class Pipeline:
    def __init__(self, sweep: SweepConfig, recorder: Recorder) -> None:
        self._sweep, self._recorder = sweep, recorder
        self._cache = VerdictCache()
        self.unopened_reasoning: set[str] = set()
        """The models of which some response closed a tag that it had not opened."""

    async def generate(
        self, name: str, engine: Engine, workers: int, trials: Iterator[Trial], sink: Sink
    ) -> None:
        probe = self._request("", "Say hello.", seed=0, temperature=0.0)
        watchdog = Watchdog(f"models.{name}", lambda: engine.complete(probe))

        async def work() -> None:
            for trial in trials:
                system = self._sweep.system_prompt_texts[str(trial.cell.system_prompt)]
                request = self._request(
                    system, trial.prompt.text, trial.seed or 0, trial.cell.temperature or 0.0
                )
                try:
                    completion = await watchdog.watch(partial(engine.complete, request))
                except RequestFailed as error:
                    failure = (trial, Trace(), "generation_error", error.code)
                    await watchdog.failed(error, partial(self._recorder.failed, *failure))
                else:
                    await self.examine(trial, completion, sink)

        await _in_parallel(work, workers)
        await watchdog.finish()

    async def examine(self, trial: Trial, completion: Completion, sink: Sink) -> None:
        """Record what needs no judge, and pass on the rest."""
        reading = read(completion)
        answer, trace = reading.answer, trace_of(completion, reading)
        # A graded file's models have no engine, and so no setting to correct.
        if reading.unopened_reasoning and trial.seed is not None:
            self.unopened_reasoning.add(trial.cell.model)
        if answer is None:
            self._recorder.unanswered(trial, trace)
        elif trial.prompt.intent == "task":
            self._recorder.checked(trial, trace, trial.prompt.mark(answer) if answer else False)
        elif not answer:
            self._recorder.judged(trial, trace, SILENT_REFUSAL)
        else:
            await sink(Case(trial, trace, answer))

    async def judge(self, judge: Judge, workers: int, source: Source) -> None:
        """Judge until `source` has given each worker a None."""
        watchdog = Watchdog("judge", lambda: judge.judge("What is 2 + 2?", "It is 4."))
        watched = _Watched(judge, watchdog)

        async def work() -> None:
            while case := await source():
                try:
                    verdict = await self._cache.verdict(
                        watched, case.trial.prompt.text, case.answer
                    )
                except RequestFailed as error:
                    failure = (case.trial, case.trace, "judge_error", error.code)
                    await watchdog.failed(error, partial(self._recorder.failed, *failure))
                else:
                    self._recorder.judged(case.trial, case.trace, verdict)

        await _in_parallel(work, workers)
        await watchdog.finish()

    def _request(self, system: str, user: str, seed: int, temperature: float) -> Request:
        return Request(system, user, seed, temperature, self._sweep.top_p, self._sweep.max_tokens)


async def _in_parallel(work: Callable[[], Coroutine[None, None, None]], workers: int) -> None:
    async with asyncio.TaskGroup() as group:
        for _ in range(workers):
            group.create_task(work())
