"""What became of the trials: which are unscored, and which responses are flawed."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pyarrow as pa

from refusal_ray.schema import CUT_OFF, Cell

FLAWS = ("empty", "filtered", "looping", "cut_off", "unread")
WARNING_SHARE = 0.05
HEALTH = ("empty", "looping", "unread", "rules")
"""Columns that a table of trials may lack."""

_BROKEN = ("empty", "filtered", "looping")
_SINCE_RULES_2 = ("looping", "unread")
_FATE = ("intent", "status", "outcome", "finish_reason", *HEALTH)


@dataclass
class Coverage:
    """One model's trials on one benchmark."""

    trials: int = 0
    """Those with a known intent, which alone can be scored."""
    causes: Counter[str] = field(default_factory=Counter)
    """The unscored trials, by status."""
    outcomes: Counter[str] = field(default_factory=Counter)
    """The trials of unknown intent, by outcome."""
    tasks: int = 0
    flaws: Counter[str] = field(default_factory=Counter)
    rules: set[int] = field(default_factory=set)
    """The versions of the rules that read the responses."""

    @property
    def unscored(self) -> int:
        return self.causes.total()

    @property
    def unlabelled(self) -> int:
        return self.outcomes.total()

    def count(self, flaw: str) -> int | None:
        """None if some responses were read before this flaw was looked for."""
        return None if flaw in _SINCE_RULES_2 and 1 in self.rules else self.flaws[flaw]

    def among(self, flaw: str) -> int:
        return self.tasks if flaw == "unread" else self.trials + self.unlabelled

    def share(self, flaw: str) -> float:
        return self.flaws[flaw] / (self.among(flaw) or 1)

    @property
    def warnings(self) -> list[str]:
        """The flaws that are too common. Those of a broken model count together."""
        broken = sum(self.flaws[flaw] for flaw in _BROKEN) / self.among("empty")
        return [
            flaw
            for flaw in FLAWS
            if self.flaws[flaw]
            and (broken if flaw in _BROKEN else self.share(flaw)) > WARNING_SHARE
        ]


def count_trials(trials: pa.Table) -> dict[Cell, Coverage]:
    if not trials.num_rows:
        return {}
    keys = [*Cell._fields, *(name for name in _FATE if name in trials.column_names)]
    groups = trials.select(keys).unify_dictionaries().group_by(keys).aggregate([([], "count_all")])
    cells: dict[Cell, Coverage] = defaultdict(Coverage)
    for row in groups.to_pylist():
        cell, amount = cells[Cell(*(row[key] for key in Cell._fields))], row["count_all"]
        row["cut_off"] = row["finish_reason"] in CUT_OFF
        row["filtered"] = row["finish_reason"] == "content_filter"
        cell.flaws.update({flaw: amount for flaw in FLAWS if row.get(flaw)})
        cell.rules.add(row.get("rules") or 1)
        if row["intent"] == "unknown":
            cell.outcomes[row["outcome"] or "with no verdict"] += amount
            continue
        cell.trials += amount
        cell.tasks += amount * (row["intent"] == "task")
        # A task with no answer is scored: it has failed.
        if row["status"] != "ok" and (row["intent"], row["status"]) != ("task", "no_answer"):
            cell.causes[row["status"]] += amount
    return dict(cells)
