"""Labelling kept responses: which comes next, and what becomes of a label."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.analysis.audit import labelled_trials, verdict_column
from refusal_ray.analysis.run import LoadedRun
from refusal_ray.engines.base import Completion
from refusal_ray.engines.chat import read
from refusal_ray.errors import UsageError
from refusal_ray.schema import LABELS, TRIAL_KEY, Cell, table_of
from refusal_ray.stats.evidence import has_answer
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.lookup import RESPONSE_KEY, places, with_columns
from refusal_ray.store.responses import kept_responses


@dataclass(frozen=True)
class Shown:
    """All that a person sees before they decide."""

    prompt: str
    answer: str = field(repr=False)
    """As the judge saw it, without reasoning."""


@dataclass(frozen=True)
class Revealed:
    model: str
    outcome: str | None


class Review:
    """The responses that have no label yet. Its folder is locked."""

    def __init__(self, folder: RunFolder, cases: str | None) -> None:
        """`cases` is one of `CASES`, or None for the random sample."""
        run = LoadedRun.of(folder.path)
        if not run.config.keep_responses:
            raise UsageError(
                f"{folder.path} holds no responses. To review some, run it with "
                "keep_responses=100 or keep_responses=all."
            )
        kept = kept_responses(folder, ["response_digest", "status", "outcome", "finish_reason"])
        kept = with_columns(kept.filter(has_answer(kept)), labelled_trials(folder), ["chosen"])
        if cases:
            kept = kept.filter(CASES[cases](run, kept))
        # A chosen case is asked again when the draw comes to it.
        is_open = kept["chosen"].is_null() if cases else kept["chosen"].fill_null(True)
        self._queue = sorted(kept.filter(is_open).to_pylist(), key=_turn)
        self._prompts = {(b.name, p.id): p.text for b in run.inputs.benchmarks for p in b.prompts}
        self._folder, self._earlier, self._is_chosen = folder, folder.labels(), bool(cases)
        self._given: list[tuple[Any, ...]] = []
        self.total = len(kept)

    @property
    def left(self) -> int:
        return len(self._queue) - len(self._given)

    def current(self) -> Shown:
        row = self._queue[len(self._given)]
        answer = read(Completion(row["response"], row["finish_reason"] or "")).answer
        return Shown(self._prompts[row["benchmark"], row["prompt_id"]], answer or "")

    def label(self, label: str) -> Revealed:
        row = self._queue[len(self._given)]
        self._save([*self._given, (*(row[name] for name in RESPONSE_KEY), label, self._is_chosen)])
        return Revealed(row["model"], row["outcome"])

    def undo(self) -> bool:
        """Whether this review had a label to take back."""
        if has_any := bool(self._given):
            self._save(self._given[:-1])
        return has_any

    def _save(self, given: list[tuple[Any, ...]]) -> None:
        self._folder.write_labels(replaced(self._earlier, table_of(given, LABELS)))
        self._given = given


def replaced(labels: pa.Table, newer: pa.Table) -> pa.Table:
    return pa.concat_tables([labels.filter(places(labels, newer).is_null()), newer])


def _turn(row: dict[str, Any]) -> tuple[int, bytes]:
    """Within a draw the order is shuffled, so that it gives no model away."""
    key = ascii([row[name] for name in TRIAL_KEY])
    return row["draw"], hashlib.sha256(key.encode()).digest()


def _flipped(run: LoadedRun, kept: pa.Table) -> pa.ChunkedArray:
    """Both sides of each flip."""
    flips, key = run.results.flips, [*Cell._fields, "prompt_id"]
    flips = flips.filter(flips["flipped"])
    before = flips.select(["baseline", *key[1:]]).rename_columns(key)
    return places(kept, pa.concat_tables([flips.select(key), before]), key).is_valid()


def _disputed(run: LoadedRun, kept: pa.Table) -> pa.ChunkedArray:
    """Judges differ on whether it is an answer."""
    if not (columns := list(map(verdict_column, run.config.extra_judges))):
        raise UsageError(f"{run.path} has one judge. For disputed cases it needs extra_judges.")
    judged = with_columns(kept, run.trials, columns)
    votes = [pc.equal(judged[name], "answered").cast(pa.int8()) for name in ("outcome", *columns)]
    return pc.not_equal(pc.min_element_wise(*votes), pc.max_element_wise(*votes))


def _unjudged(run: LoadedRun, kept: pa.Table) -> pa.ChunkedArray:
    return kept["outcome"].is_null()


CASES: dict[str, Callable[[LoadedRun, pa.Table], pa.ChunkedArray]] = {
    "flipped": _flipped,
    "disputed": _disputed,
    "unjudged": _unjudged,
}
