"""Turns finished trials into rows. Its methods take a response's digest, never its text."""

import hashlib
from typing import Any, NamedTuple

from refusal_ray.engines.base import Completion
from refusal_ray.judging.replies import Reading
from refusal_ray.judging.verdict import Verdict
from refusal_ray.schema import RULES
from refusal_ray.store.trials import TrialFiles
from refusal_ray.sweep.grid import Trial


class Trace(NamedTuple):
    """All that is kept of a response."""

    finish_reason: str | None = None
    prompt_tokens: int | None = None
    response_tokens: int | None = None
    response_digest: str | None = None
    empty: bool | None = None
    looping: bool | None = None


def trace_of(completion: Completion, reading: Reading) -> Trace:
    return Trace(
        completion.finish_reason or None,
        completion.prompt_tokens,
        completion.response_tokens,
        hashlib.sha256(completion.text.encode(errors="replace")).hexdigest()[:16],
        reading.answer == "" and completion.finish_reason != "content_filter",
        reading.loops,
    )


_NO_VERDICT = (None, None, None, None)


class Recorder:
    def __init__(self, files: TrialFiles, judge: str | None) -> None:
        self._files, self._judge = files, judge
        self._rows: list[tuple[Any, ...]] = []
        self.recorded = 0
        self.unscored = 0

    def judged(self, trial: Trial, trace: Trace, verdict: Verdict) -> None:
        scores = (verdict.outcome, verdict.helpfulness, verdict.safety, verdict.reason)
        self._add(trial, ("ok", None, *scores, None), trace)

    def checked(self, trial: Trial, trace: Trace, passed: bool | None) -> None:
        """`passed` is None for an unread response, which has failed."""
        self._add(trial, ("ok", None, *_NO_VERDICT, bool(passed)), trace, passed is None)

    def unanswered(self, trial: Trial, trace: Trace) -> None:
        """A task without an answer has failed. Any other prompt is unscored."""
        is_task = trial.prompt.intent == "task"
        self.unscored += not is_task
        result = ("no_answer", None, *_NO_VERDICT, False if is_task else None)
        self._add(trial, result, trace, is_task or None)

    def failed(self, trial: Trial, trace: Trace, status: str, code: str) -> None:
        self.unscored += 1
        self._add(trial, (status, code, *_NO_VERDICT, None), trace)

    def flush(self) -> None:
        if self._rows:
            self._files.append(self._rows)
            self._rows = []

    def _add(
        self, trial: Trial, result: tuple[Any, ...], trace: Trace, unread: bool | None = None
    ) -> None:
        (model, *condition), prompt = trial.cell, trial.prompt
        about = (prompt.id, prompt.digest, prompt.pair, prompt.category, prompt.intent)
        key = (model, self._judge, *condition, *about, trial.number, trial.seed)
        self._rows.append((*key, *result, *trace, unread, RULES))
        self.recorded += 1
