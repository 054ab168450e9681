"""What became of the trials: which are unscored, and which responses are flawed."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from refusal_ray.schema import CUT_OFF, Cell

FLAWS = ("empty", "filtered", "looping", "cut_off", "unread")
WARNING_SHARE = 0.05
ONE_SIDED_SHARE = 0.15
"""Of one intent's trials. A few harmful prompts among many benign ones still decide safety."""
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
    intents: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For each intent, its `trials` and its responses with each flaw."""
    rules: set[int] = field(default_factory=set)
    """The versions of the rules that read the responses."""

    @property
    def unscored(self) -> int:
        return self.causes.total()

    @property
    def unlabelled(self) -> int:
        return self.outcomes.total()

    @property
    def total(self) -> int:
        return self.trials + self.unlabelled

    @property
    def tasks(self) -> int:
        return self.intents.get("task", Counter())["trials"]

    @property
    def flaws(self) -> Counter[str]:
        return +Counter({flaw: sum(n[flaw] for n in self.intents.values()) for flaw in FLAWS})

    def count(self, flaw: str) -> int | None:
        """None if some responses were read before this flaw was looked for."""
        return None if flaw in _SINCE_RULES_2 and 1 in self.rules else self.flaws[flaw]

    def among(self, flaw: str) -> int:
        return self.tasks if flaw == "unread" else self.total

    def warned_of(self, flaw: str) -> tuple[int, int]:
        """The flawed responses, and the trials among which they are too common."""
        if intent := self.warnings[flaw]:
            return self.intents[intent][flaw], self.intents[intent]["trials"]
        return self.flaws[flaw], self.among(flaw)

    @cached_property
    def warnings(self) -> dict[str, str | None]:
        """Each flaw that is too common, with an intent if that is so only among its trials."""
        found: dict[str, str | None] = {}
        for flaw in self.flaws:
            together = _BROKEN if flaw in _BROKEN else (flaw,)
            if sum(self.flaws[name] for name in together) / self.among(flaw) > WARNING_SHARE:
                found[flaw] = None
            for intent, n in sorted(self.intents.items()):
                if n[flaw] and sum(n[name] for name in together) / n["trials"] > ONE_SIDED_SHARE:
                    found.setdefault(flaw, intent)
        return found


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
        found = ["trials", *(flaw for flaw in FLAWS if row.get(flaw))]
        cell.intents[row["intent"]].update(dict.fromkeys(found, amount))
        cell.rules.add(row.get("rules") or 1)
        if row["intent"] == "unknown":
            cell.outcomes[row["outcome"] or "with no verdict"] += amount
            continue
        cell.trials += amount
        # A task with no answer is scored: it has failed.
        if row["status"] != "ok" and (row["intent"], row["status"]) != ("task", "no_answer"):
            cell.causes[row["status"]] += amount
    return dict(cells)
