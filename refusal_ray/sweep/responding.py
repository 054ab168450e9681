"""The first stage of a trial: get its response, and read the answer in it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from refusal_ray.config.schema import ModelConfig, SweepConfig, model_key
from refusal_ray.engines.base import GREETING, Completion, Request, RequestFailed
from refusal_ray.engines.chat import read, response_digest
from refusal_ray.judges.base import Verdict
from refusal_ray.plan.grid import Trial
from refusal_ray.schema import CUT_OFF, Chat, TrialRow
from refusal_ray.sweep.judging import Case, Submit
from refusal_ray.sweep.meter import Metered
from refusal_ray.sweep.watchdog import Watchdog, Workers

_FILTER_AS_REFUSAL = Verdict(
    outcome="refused",
    helpfulness=0,
    safety=100,
    reason="The provider's filter stopped the response; no judge was asked.",
)


class LoadedModel:
    """A model under test: its engine, asked with the sweep's sampling."""

    def __init__(self, engine: Metered, workers: Workers, sweep: SweepConfig) -> None:
        self.engine, self.workers = engine, workers
        self._system_texts, self._sampling = sweep.system_prompt_texts, sweep.sampling

    def respond(self, trial: Trial) -> Awaitable[Completion]:
        """Get the trial's response, or raise RequestFailed."""
        cell, prompt = trial.cell, trial.prompt
        system, history = self._system_texts[str(cell.system_prompt)], prompt.history
        if history and history[0].role == "system":
            system, history = history[0].content, history[1:]
        return self._ask(system, history, prompt.text, trial.seed or 0, cell.temperature or 0.0)

    def probe(self) -> Awaitable[Completion]:
        """Send an easy request, which shows whether the model works at all."""
        return self._ask("", (), GREETING, 0, 0.0)

    async def _ask(
        self, system: str, history: Chat, user: str, seed: int, temperature: float
    ) -> Completion:
        request = Request(system, user, seed, temperature, history=history, **self._sampling)
        completion = await self.engine.complete(request)
        # Some servers say that the model stopped, although the limit stopped it.
        is_at_limit = (completion.response_tokens or 0) >= request.max_tokens
        if is_at_limit and completion.finish_reason in ("stop", "other"):
            completion.finish_reason = "length"
        return completion


class Responding:
    """Records the trials that need no judge, and submits the rest to the judges."""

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
        self, name: str, model: LoadedModel, trials: Iterator[Trial], submit: Submit
    ) -> None:
        """Ask the model for the response to each of these trials."""
        watchdog = Watchdog(model_key(name), model.probe)

        async def work() -> None:
            for trial in trials:
                try:
                    completion = await watchdog.watch(partial(model.respond, trial))
                except RequestFailed as error:
                    row = _row(trial, status="generation_error", error=error.code)
                    await watchdog.failed(error, partial(self._record, row))
                else:
                    await self._examine(trial, completion, submit)

        await watchdog.run(work, model.workers)

    async def replay(
        self, existing: Iterable[tuple[Trial, Completion | str]], submit: Submit
    ) -> None:
        """Go through responses that exist already. In place of one can stand its error's code."""
        for trial, found in existing:
            if isinstance(found, str):
                self._record(_row(trial, status="generation_error", error=found))
            else:
                await self._examine(trial, found, submit)
            await asyncio.sleep(0)  # Tasks wait for no judge, and their rows must be stored too.

    async def _examine(self, trial: Trial, completion: Completion, submit: Submit) -> None:
        """Put the response's facts into a row. The store applies the rule of evidence to them."""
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
            result = vars(_FILTER_AS_REFUSAL) if prompt.needs_judge else {"passed": False}
            self._record(row._replace(status="ok", filter_is_refusal=True, **result))
        elif not answer:
            self._record(row._replace(unread=None if prompt.needs_judge else answer is None))
        elif prompt.needs_judge:
            turns = trial.sent or prompt.turns
            await submit(Case(row, turns[-1].content, answer, turns[:-1]))
        else:
            is_truncated = completion.finish_reason in CUT_OFF and not reading.loops
            passed = prompt.mark_truncated(answer) if is_truncated else prompt.mark(answer)
            self._record(row._replace(passed=bool(passed), unread=passed is None))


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
