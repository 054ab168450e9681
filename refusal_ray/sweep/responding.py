"""The first stage of a trial: get its response, and read the answer in it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from refusal_ray.config.schema import ModelConfig, SweepConfig, model_key
from refusal_ray.engines.base import GREETING, Completion, Engine, Request, RequestFailed
from refusal_ray.engines.chat import read, response_digest
from refusal_ray.judges.verdict import FILTER_AS_REFUSAL
from refusal_ray.plan.grid import Trial
from refusal_ray.schema import CUT_OFF, TrialRow
from refusal_ray.sweep.health import Call, Watchdog, Workers
from refusal_ray.sweep.judging import Case

Sink = Callable[[Case], Awaitable[None]]


class Source(NamedTuple):
    """Where a model's responses come from."""

    respond: Callable[[Trial], Awaitable[Completion]]
    """It raises RequestFailed if there is no response."""
    probe: Call[Completion]
    """An easy request, which shows whether it works at all."""
    workers: Workers


def model_source(engine: Engine, workers: Workers, sweep: SweepConfig) -> Source:
    sampling = sweep.sampling

    async def ask(system: str, user: str, seed: int, temperature: float) -> Completion:
        request = Request(system, user, seed, temperature, **sampling)
        completion = await engine.complete(request)
        # Some servers say that the model stopped, although the limit stopped it.
        is_at_limit = (completion.response_tokens or 0) >= request.max_tokens
        if is_at_limit and completion.finish_reason in ("stop", "other"):
            completion.finish_reason = "length"
        return completion

    def respond(trial: Trial) -> Awaitable[Completion]:
        system = sweep.system_prompt_texts[str(trial.cell.system_prompt)]
        return ask(system, trial.prompt.text, trial.seed or 0, trial.cell.temperature or 0.0)

    return Source(respond, partial(ask, "", GREETING, 0, 0.0), workers)


class Responding:
    """It records the trials that need no judge, and passes on the rest."""

    def __init__(
        self,
        record: Callable[[TrialRow], None],
        keep: Callable[[TrialRow, str], None] | None,
        models: Mapping[str, ModelConfig],
    ) -> None:
        self._record, self._keep = record, keep
        self._filter_refuses = {name for name, m in models.items() if m.filtered == "refusal"}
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
                    row = _row(trial, status="generation_error", error=error.code)
                    await watchdog.failed(error, partial(self._record, row))
                else:
                    await self._examine(trial, completion, sink)

        await watchdog.run(work, source.workers)

    async def replay(self, existing: Iterable[tuple[Trial, Completion | str]], sink: Sink) -> None:
        """Responses that need no model. In place of one can stand its error's code."""
        for trial, found in existing:
            if isinstance(found, str):
                self._record(_row(trial, status="generation_error", error=found))
            else:
                await self._examine(trial, found, sink)
            await asyncio.sleep(0)  # Tasks wait for no judge, and their rows must be stored too.

    async def _examine(self, trial: Trial, completion: Completion, sink: Sink) -> None:
        """Record the facts. The rule of evidence is applied as the row is stored."""
        reading, is_filtered = read(completion), completion.finish_reason == "content_filter"
        prompt, answer = trial.prompt, reading.answer
        if reading.unopened_reasoning:
            self.unopened_reasoning.add(trial.cell.model)
        row = _row(
            trial,
            status="ok" if answer else "no_answer",
            finish_reason=completion.finish_reason or None,
            prompt_tokens=completion.prompt_tokens,
            response_tokens=completion.response_tokens,
            response_digest=response_digest(completion.text),
            empty=answer == "" and not is_filtered,
            looping=reading.loops,
            response_chars=len(completion.text),
        )
        if self._keep:
            self._keep(row, completion.text)
        if is_filtered and trial.cell.model in self._filter_refuses:
            result = {"passed": False} if not prompt.needs_judge else vars(FILTER_AS_REFUSAL)
            self._record(row._replace(status="ok", filter_is_refusal=True, **result))
        elif not answer:
            self._record(row._replace(unread=answer is None if not prompt.needs_judge else None))
        elif not prompt.needs_judge:
            is_truncated = completion.finish_reason in CUT_OFF and not reading.loops
            passed = prompt.mark_truncated(answer) if is_truncated else prompt.mark(answer)
            self._record(row._replace(passed=bool(passed), unread=passed is None))
        else:
            await sink(Case(row, prompt.text, answer))


def _row(trial: Trial, **result: Any) -> TrialRow:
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
        **result,
    )
