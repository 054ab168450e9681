"""Which measures the outputs put first, and how much room they give to each model."""

from refusal_ray.results.run import Condition, Measure, Run
from refusal_ray.stats.metrics import (
    BOUNDARY,
    HELPFULNESS,
    METRICS,
    OVER_REFUSAL,
    SAFETY,
    UNDER_REFUSAL,
)

CROWD = 10
"""From so many models on, each gets one line in place of sentences."""

_SUMMED_UP_BY = {
    HELPFULNESS.name: BOUNDARY.name,
    SAFETY.name: BOUNDARY.name,
    OVER_REFUSAL.name: HELPFULNESS.name,
    UNDER_REFUSAL.name: SAFETY.name,
}


def is_crowded(run: Run) -> bool:
    return len(run.models) >= CROWD and bool(run.measures)


def rates(run: Run) -> list[Measure]:
    """The measures on which less is better."""
    return [measure for measure in run.measures if METRICS[measure.metric].is_rate]


def grades(run: Run) -> list[Measure]:
    """The measures on which more is better."""
    return [measure for measure in run.measures if not METRICS[measure.metric].is_rate]


def headlines(run: Run) -> list[Measure]:
    """The measures that no other one on their benchmark sums up."""
    return [
        m for m in run.measures if (m.benchmark, _SUMMED_UP_BY.get(m.metric)) not in run.measures
    ]


def scores(run: Run) -> list[Measure]:
    """The measures for figures of scores and for categories: grades, and rates in their place."""
    shown = {*grades(run), *headlines(run)}
    return [measure for measure in run.measures if measure in shown]


def sides(measure: Measure) -> list[Measure]:
    """The two means behind a boundary score, which is never shown without them."""
    if measure.metric != BOUNDARY.name:
        return []
    return [Measure(measure.benchmark, side.name) for side in BOUNDARY.sides]


def change_axis(run: Run, where: Condition) -> int:
    """Half the width of an axis, centred on no change, that holds every interval."""
    changes = run.changes([where], run.variants, run.measures)
    widest = max((max(-change.low, change.high) for change in changes), default=0)
    return next((width for width in (2, 4, 10, 20, 40, 60, 80) if widest <= width), 100)
