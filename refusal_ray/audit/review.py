"""Labelling kept responses: which comes next, and what becomes of a label.

A review is blind, though with two models a person can infer the second from the first, since both
answer the same prompts.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from refusal_ray.audit.columns import with_newer
from refusal_ray.engines.base import Completion
from refusal_ray.engines.chat import read
from refusal_ray.errors import UsageError
from refusal_ray.plan.graded import conversations
from refusal_ray.schema import LABELS, TRIAL_KEY, Chat, table_of
from refusal_ray.stats.evidence import has_answer
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.kept import KeptResponses
from refusal_ray.store.lookup import RESPONSE_KEY, with_matching
from refusal_ray.waiting import announced

_AT_ONCE = 200
"""How many responses are decrypted at once, since each time takes a pass through the file."""


@dataclass(frozen=True)
class Shown:
    """All that a person sees before they decide."""

    turns: Chat = field(repr=False)
    answer: str = field(repr=False)
    """As the judge saw it, without reasoning."""


class Review:
    """The queue of responses that have no label yet. The caller holds the folder's lock."""

    def __init__(
        self, folder: RunFolder, choose: Callable[[pa.Table], pa.ChunkedArray] | None
    ) -> None:
        """`choose` says which of the kept trials to show, in place of the random sample."""
        config = folder.config()
        benchmarks = folder.inputs(config).benchmarks
        if not config.keep_responses:
            raise UsageError(
                f"{folder.path} holds no responses. To review some, run it with "
                "keep_responses=100 or keep_responses=all."
            )
        self._kept = KeptResponses(folder)
        kept = self._kept.trials(["status", "outcome", "finish_reason"])
        with announced("Checking the kept responses"):
            for _ in self._kept.texts(kept):  # It raises at the end if any is lost.
                pass
        kept = kept.filter(has_answer(kept))
        self._earlier = folder.labels()
        kept = with_matching(kept, self._earlier, ["chosen"], RESPONSE_KEY)
        if choose:
            kept = kept.filter(choose(kept))
            is_open = kept["chosen"].is_null()
        else:
            # A response that was labelled as a chosen case is asked again in the random sample.
            is_open = kept["chosen"].fill_null(True)
        # Within a draw, the digests shuffle the order, so that it gives no model away.
        order = [("draw", "ascending"), ("response_digest", "ascending")]
        self._queue = kept.filter(is_open).sort_by(order)
        self._texts: dict[int, str] = {}
        self._prompts = {(b.name, p.id): p for b in benchmarks for p in b.prompts}
        self._conversations = conversations(config)
        self._folder, self._is_chosen = folder, bool(choose)
        self._given: list[tuple[Any, ...]] = []
        self.total = len(kept)

    @property
    def left(self) -> int:
        return len(self._queue) - len(self._given)

    def current(self) -> Shown:
        row, position = self._row(), len(self._given)
        if position not in self._texts:
            first = position - position % _AT_ONCE
            ahead = self._kept.texts(self._queue.slice(first, _AT_ONCE))
            self._texts = {first + number: text for number, text in ahead}
        answer = read(Completion(self._texts[position], row["finish_reason"] or "")).answer
        sent = self._conversations.get(tuple(row[name] for name in TRIAL_KEY))
        return Shown(sent or self._prompts[row["benchmark"], row["prompt_id"]].turns, answer or "")

    def label(self, label: str) -> tuple[str, str | None]:
        """Save the label. Only now may the person learn the model and the judge's outcome."""
        row = self._row()
        self._save([*self._given, (*(row[name] for name in RESPONSE_KEY), label, self._is_chosen)])
        return row["model"], row["outcome"]

    def undo(self) -> bool:
        """Take back the last label, and say whether this review had given any."""
        if not self._given:
            return False
        self._save(self._given[:-1])
        return True

    def _row(self) -> Any:
        return self._queue.slice(len(self._given), 1).to_pylist()[0]

    def _save(self, given: list[tuple[Any, ...]]) -> None:
        self._folder.write_labels(with_newer(self._earlier, table_of(given, LABELS)))
        self._given = given
