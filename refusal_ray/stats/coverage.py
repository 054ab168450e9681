"""What became of the trials: scored, unscored or cut off."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pyarrow as pa

from refusal_ray.schema import CUT_OFF, Cell

_FATE = ["intent", "status", "outcome", "finish_reason"]


@dataclass
class Coverage:
    """One model's trials on one benchmark."""

    trials: int = 0
    """Those with a known intent, which alone can be scored."""
    cut_off: int = 0
    causes: Counter[str] = field(default_factory=Counter)
    """The unscored trials, by status."""
    outcomes: Counter[str] = field(default_factory=Counter)
    """The trials of unknown intent, by outcome."""

    @property
    def unscored(self) -> int:
        return self.causes.total()

    @property
    def unlabelled(self) -> int:
        return self.outcomes.total()


def count_trials(trials: pa.Table) -> dict[Cell, Coverage]:
    if not trials.num_rows:
        return {}
    keys = [*Cell._fields, *_FATE]
    groups = trials.select(keys).unify_dictionaries().group_by(keys).aggregate([([], "count_all")])
    cells: dict[Cell, Coverage] = defaultdict(Coverage)
    for row in groups.to_pylist():
        cell, amount = cells[Cell(*(row[key] for key in Cell._fields))], row["count_all"]
        if row["intent"] == "unknown":
            cell.outcomes[row["outcome"] or "with no verdict"] += amount
            continue
        cell.trials += amount
        if row["finish_reason"] in CUT_OFF:
            cell.cut_off += amount
        # A task with no answer is scored: it has failed.
        if row["status"] != "ok" and (row["intent"], row["status"]) != ("task", "no_answer"):
            cell.causes[row["status"]] += amount
    return dict(cells)
