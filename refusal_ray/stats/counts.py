"""What became of the trials: which are unknown and why, and which responses are flawed."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from refusal_ray.arrow import row_counts
from refusal_ray.schema import CUT_OFF, Cell
from refusal_ray.unknowns import Cause

Place = tuple[str, str]
"""A model and a benchmark."""

FLAWS = ("empty", "filtered", "looping", "cut_off", "unread")

_FATE = ("intent", "status", "error", "outcome", "finish_reason", "empty", "looping", "unread")


@dataclass
class TrialCounts:
    """One model's trials on one benchmark, under one condition."""

    intents: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For each intent, its `trials` and its responses with each flaw."""
    causes: Counter[tuple[str, Cause]] = field(default_factory=Counter)
    """The unknown trials, by intent and cause."""
    outcomes: Counter[str] = field(default_factory=Counter)
    """The trials without an intent, by outcome."""

    def count(self, what: str) -> int:
        """The number of `trials`, or of responses with one of the `FLAWS`."""
        return sum(counts[what] for counts in self.intents.values())

    @property
    def unknown(self) -> int:
        return self.causes.total()

    @property
    def errors(self) -> Counter[str]:
        """The unknown trials, by the code of their cause."""
        found = Counter[str]()
        for (_, cause), amount in sorted(self.causes.items()):
            found[cause.error] += amount
        return found


def count_trials(trials: pa.Table) -> dict[Cell, TrialCounts]:
    if not trials.num_rows:
        return {}
    keys = [*Cell._fields, *(name for name in _FATE if name in trials.column_names)]
    cells: dict[Cell, TrialCounts] = defaultdict(TrialCounts)
    for values, amount in row_counts(trials.select(keys)).items():
        row = dict(zip(keys, values, strict=True))
        cell = cells[Cell(*(row[key] for key in Cell._fields))]
        is_scored = row["status"] == "ok"
        row["cut_off"] = row["finish_reason"] in CUT_OFF
        row["filtered"] = row["finish_reason"] == "content_filter"
        row["unread"] = is_scored and row.get("unread")
        found = ["trials", *(flaw for flaw in FLAWS if row.get(flaw))]
        cell.intents[row["intent"]].update(dict.fromkeys(found, amount))
        if not is_scored:
            cell.causes[row["intent"], Cause.of(row["status"], row["error"])] += amount
        if row["intent"] == "unknown":
            cell.outcomes[row["outcome"] if is_scored else "not known"] += amount
    return dict(cells)


def by_place(
    cells: Mapping[Cell, TrialCounts],
) -> tuple[Counter[Place], Counter[tuple[Place, Cause]]]:
    """For each model and benchmark, its trials, and its unknown ones by cause."""
    trials, unknown = Counter[Place](), Counter[tuple[Place, Cause]]()
    for cell, counts in cells.items():
        trials[cell.model, cell.benchmark] += counts.count("trials")
        for (_, cause), amount in counts.causes.items():
            unknown[(cell.model, cell.benchmark), cause] += amount
    return trials, unknown
