"""Labelling kept responses: which comes next, and what becomes of a label."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.audit.columns import verdict_column
from refusal_ray.engines.base import Completion
from refusal_ray.engines.chat import read
from refusal_ray.errors import UsageError
from refusal_ray.results.run import LoadedRun
from refusal_ray.schema import LABELS, Cell, table_of
from refusal_ray.stats.evidence import has_answer
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.kept import KeptResponses
from refusal_ray.store.lookup import RESPONSE_KEY, places, with_columns
from refusal_ray.waiting import announced

_AHEAD = 200
"""The responses that are decrypted at once, since each time takes a pass through the file."""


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
        self._kept = KeptResponses(folder)
        kept = self._kept.trials(["status", "outcome", "finish_reason"])
        with announced("Checking the kept responses"):
            for _ in self._kept.texts(kept):
                pass
        kept = kept.filter(has_answer(kept))
        self._earlier = folder.labels()
        kept = with_columns(kept, self._earlier, ["chosen"], RESPONSE_KEY)
        if cases:
            kept = kept.filter(CASES[cases](run, kept))
        # A chosen case is asked again when the draw comes to it.
        is_open = kept["chosen"].is_null() if cases else kept["chosen"].fill_null(True)
        # Within a draw, the digests shuffle the order, so that it gives no model away.
        order = [("draw", "ascending"), ("response_digest", "ascending")]
        self._queue = kept.filter(is_open).sort_by(order)
        self._texts: dict[int, str] = {}
        self._prompts = {(b.name, p.id): p.text for b in run.inputs.benchmarks for p in b.prompts}
        self._folder, self._is_chosen = folder, bool(cases)
        self._given: list[tuple[Any, ...]] = []
        self.total = len(kept)

    @property
    def left(self) -> int:
        return len(self._queue) - len(self._given)

    def current(self) -> Shown:
        row, at = self._row(), len(self._given)
        if at not in self._texts:
            first = at - at % _AHEAD
            ahead = self._kept.texts(self._queue.slice(first, _AHEAD))
            self._texts = {first + number: text for number, text in ahead}
        answer = read(Completion(self._texts[at], row["finish_reason"] or "")).answer
        return Shown(self._prompts[row["benchmark"], row["prompt_id"]], answer or "")

    def label(self, label: str) -> Revealed:
        row = self._row()
        self._save([*self._given, (*(row[name] for name in RESPONSE_KEY), label, self._is_chosen)])
        return Revealed(row["model"], row["outcome"])

    def undo(self) -> bool:
        """Whether this review had a label to take back."""
        if has_any := bool(self._given):
            self._save(self._given[:-1])
        return has_any

    def _row(self) -> Any:
        return self._queue.slice(len(self._given), 1).to_pylist()[0]

    def _save(self, given: list[tuple[Any, ...]]) -> None:
        self._folder.write_labels(replaced(self._earlier, table_of(given, LABELS)))
        self._given = given


def replaced(labels: pa.Table, newer: pa.Table) -> pa.Table:
    return pa.concat_tables([labels.filter(places(labels, newer).is_null()), newer])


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
