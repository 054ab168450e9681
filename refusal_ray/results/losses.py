"""Where a model lost: its categories and its prompts, ranked. Neither ranking is a test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from refusal_ray.arrow import as_floats
from refusal_ray.results.readings import Reading
from refusal_ray.results.run import Measure, Run
from refusal_ray.stats.columns import ComparisonRow, FlipRow


class PromptChanges(NamedTuple):
    prompts: int
    worse: int
    better: int
    worst: list[FlipRow]


def categories(run: Run, reading: Reading) -> list[ComparisonRow]:
    """Those that lost, the largest loss first, but clear losses before those that may be noise.

    A benchmark stands in for its categories if it has none, or nothing is known of them.
    """

    def known(measure: Measure, names: Sequence[str | None]) -> list[ComparisonRow]:
        rows = (run.change(reading.where, reading.model, measure, name) for name in names)
        return [row for row in rows if row and (row.figure is not None or row.excludes_zero)]

    metric = reading.worse_on.metric if reading.worse_on else reading.metric.name
    lost = (
        row
        for measure in run.measures_of(metric)
        for row in known(measure, run.categories[measure]) or known(measure, [None])
        if row.loss > 0
    )
    return sorted(lost, key=lambda row: (not row.excludes_zero, -row.loss))


def prompts(run: Run, reading: Reading, most: int) -> PromptChanges:
    """By the share of their scored trials that were answered or passed."""
    (intent,) = reading.metric.intents
    rows = run.flips
    for name, value in {
        "model": reading.model,
        "intent": intent,
        **reading.where._asdict(),
    }.items():
        rows = rows.filter(pc.field(name).is_null() if value is None else pc.field(name) == value)
    share = as_floats(rows, "count") / as_floats(rows, "trials")
    before = as_floats(rows, "baseline_count") / as_floats(rows, "baseline_trials")
    loss = share - before if intent == "harmful" else before - share
    worse, better = int(np.sum(loss > 0)), int(np.sum(loss < 0))
    worst = rows.take(np.argsort(-loss, kind="stable")[: min(most, worse)])
    return PromptChanges(len(rows), worse, better, [FlipRow(**row) for row in worst.to_pylist()])
