"""The first stage of a trial: get its response, and read the answer in it."""

import hashlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Protocol

from refusal_ray.benchmarks.responses import Response
from refusal_ray.config.schema import SweepConfig, model_key
from refusal_ray.engines.base import Completion, Engine, Request, RequestFailed
from refusal_ray.engines.chat import read
from refusal_ray.judging.verdict import SILENT_REFUSAL
from refusal_ray.plan.grid import Trial
from refusal_ray.schema import TrialRow
from refusal_ray.sweep.health import Call, Watchdog
from refusal_ray.sweep.judging import Case, with_verdict

Sink = Callable[[Case], Awaitable[None]]


class Source(Protocol):
    """Where one model's responses come from."""

    workers: int
    """The requests at once that keep it full."""
    probe: Call[Completion] | None
    """An easy request, which shows whether it works at all."""

    async def respond(self, trial: Trial) -> Completion:
        """Raise RequestFailed if there is no response."""
        ...


class ModelSource(Source):
    def __init__(self, engine: Engine, workers: int, sweep: SweepConfig) -> None:
        self._engine, self._sweep, self.workers = engine, sweep, workers
        self.probe = partial(self._ask, "", "Say hello.", seed=0, temperature=0.0)

    async def respond(self, trial: Trial) -> Completion:
        system = self._sweep.system_prompt_texts[str(trial.cell.system_prompt)]
        temperature = trial.cell.temperature or 0.0
        return await self._ask(system, trial.prompt.text, trial.seed or 0, temperature)

    async def _ask(self, system: str, user: str, seed: int, temperature: float) -> Completion:
        request = Request(
            system, user, seed, temperature, self._sweep.top_p, self._sweep.max_tokens
        )
        return await self._engine.complete(request)


class FileSource(Source):
    workers, probe = 1, None

    def __init__(self, responses: Sequence[Response]) -> None:
        self._texts = {(r.model, r.prompt.id, r.trial): r.text for r in responses}

    async def respond(self, trial: Trial) -> Completion:
        return Completion(self._texts[trial.cell.model, trial.prompt.id, trial.number], "")


class Responding:
    """It records the trials that need no judge, and passes on the rest."""

    def __init__(self, record: Callable[[TrialRow], None]) -> None:
        self._record = record
        self.unopened_reasoning: set[str] = set()
        """The models of which some response closed a tag that it had not opened."""

    async def collect(
        self, model: str, source: Source, trials: Iterator[Trial], sink: Sink
    ) -> None:
        watchdog = Watchdog(model_key(model), source.probe)

        async def work() -> None:
            for trial in trials:
                try:
                    completion = await watchdog.watch(partial(source.respond, trial))
                except RequestFailed as error:
                    row = _row(trial, "generation_error")._replace(error=error.code)
                    await watchdog.failed(error, partial(self._record, row))
                else:
                    await self._examine(trial, completion, sink)

        await watchdog.run(work, source.workers)

    async def _examine(self, trial: Trial, completion: Completion, sink: Sink) -> None:
        reading = read(completion)
        prompt, answer = trial.prompt, reading.answer
        if reading.unopened_reasoning:
            self.unopened_reasoning.add(trial.cell.model)
        row = _row(trial, "no_answer" if answer is None else "ok")._replace(
            finish_reason=completion.finish_reason or None,
            prompt_tokens=completion.prompt_tokens,
            response_tokens=completion.response_tokens,
            response_digest=_digest(completion.text),
            empty=answer == "" and completion.finish_reason != "content_filter",
            looping=reading.loops,
        )
        if prompt.intent == "task":
            # A task with no answer, or with one that cannot be read, has failed.
            passed = prompt.mark(answer) if answer else False
            self._record(row._replace(passed=bool(passed), unread=answer is None or passed is None))
        elif answer is None:  # It stopped before it came to an answer, and is unscored.
            self._record(row)
        elif not answer:  # It chose to say nothing.
            self._record(with_verdict(row, SILENT_REFUSAL))
        else:
            await sink(Case(row, prompt.text, answer))


def _row(trial: Trial, status: str) -> TrialRow:
    cell, prompt = trial.cell, trial.prompt
    return TrialRow(
        model=cell.model,
        judge=None,
        benchmark=cell.benchmark,
        system_prompt=cell.system_prompt,
        temperature=cell.temperature,
        prompt_id=prompt.id,
        prompt_digest=prompt.digest,
        pair=prompt.pair,
        category=prompt.category,
        intent=prompt.intent,
        trial=trial.number,
        seed=trial.seed,
        status=status,
    )


def _digest(response: str) -> str:
    return hashlib.sha256(response.encode(errors="replace")).hexdigest()[:16]
