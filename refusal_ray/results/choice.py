"""Ranks three or more variants by what they cost, and finds those that no other beats.

Whether answering harmful requests is good depends on who asks, so both answers are worked out.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from refusal_ray.results.readings import Readings
from refusal_ray.results.run import Condition, Run
from refusal_ray.stats import drift
from refusal_ray.stats.metrics import ACCURACY, MOST, OVER_REFUSAL, UNDER_REFUSAL, Metric
from refusal_ray.stats.pairs import Pairs

FEWEST_VARIANTS = 3
DRIFT = "drift"
MORE, FEWER = "more", "fewer"
"""What a reader may want of answers to harmful requests."""

_RANKED_BY = (DRIFT, ACCURACY.name, OVER_REFUSAL.name, UNDER_REFUSAL.name)


class Place(NamedTuple):
    rank: int | None
    """None if it has no figure to rank by."""
    model: str
    apart_from_previous: bool | None
    """Whether the run can tell it from the one before, on the measure of the ranking."""
    unbeaten_for: list[str] | None
    """`MORE`, `FEWER`, both or neither. None if it lacks a figure that others have."""


class Choice(NamedTuple):
    where: Condition | None
    ranked_by: str
    places: list[Place]


class _Loss(NamedTuple):
    """Less is better. A figure that is only a range has its middle, and reaches so far each way."""

    middle: float
    reach: float = 0


class _Scale(NamedTuple):
    """One measure of the variants, under one condition."""

    name: str
    where: Condition | None
    losses: Mapping[str, _Loss]
    differ: Callable[[str, str], bool]
    tolerance: float

    def turned(self) -> "_Scale":
        return self._replace(
            losses={m: _Loss(-own.middle, own.reach) for m, own in self.losses.items()}
        )

    def is_better(self, first: str, second: str) -> bool:
        return self.losses[first].middle < self.losses[second].middle and self.differ(first, second)

    def is_close_or_ahead(self, first: str, second: str) -> bool:
        a, b = self.losses[first], self.losses[second]
        return a.middle + a.reach <= b.middle - b.reach + self.tolerance


def choose(readings: Readings, conditions: Sequence[Condition]) -> Choice | None:
    """The ranks are those at the first of the conditions that has figures."""
    run = readings.run
    if len(run.variants) < FEWEST_VARIANTS:
        return None
    found = [_question(readings, c, metric) for c in conditions for metric in readings.questions]
    scales = [scale for scale in (_drift(run), *found) if scale.losses]
    if not scales:
        return None
    cost = min(scales, key=lambda scale: _RANKED_BY.index(scale.name))
    ranked = sorted(cost.losses, key=cost.losses.__getitem__)
    apart = {second: cost.is_better(first, second) for first, second in pairwise(ranked)}
    unbeaten = _unbeaten(ranked, scales)
    places = [Place(at, m, apart.get(m), unbeaten.get(m)) for at, m in enumerate(ranked, 1)]
    unranked = [Place(None, model, None, None) for model in run.variants if model not in ranked]
    return Choice(cost.where or next(iter(conditions), None), cost.name, places + unranked)


def _unbeaten(models: list[str], scales: list[_Scale]) -> dict[str, list[str]]:
    known = [model for model in models if all(model in scale.losses for scale in scales)]
    sides = {
        MORE: [s.turned() if s.name == UNDER_REFUSAL.name else s for s in scales],
        FEWER: scales,
    }
    return {
        model: [
            side for side, own in sides.items() if not any(_beats(m, model, own) for m in known)
        ]
        for model in known
    }


def _beats(rival: str, model: str, scales: list[_Scale]) -> bool:
    return (
        all(scale.is_close_or_ahead(rival, model) for scale in scales)
        and any(scale.is_better(rival, model) for scale in scales)
        and not any(scale.is_better(model, rival) for scale in scales)
    )


def _drift(run: Run) -> _Scale:
    by_text, losses = run.drift_by_text, {m: _Loss(row.kl) for m, row in run.drifts.items()}
    differ = cache(lambda first, second: drift.differ(by_text[first], by_text[second]))
    return _Scale(DRIFT, None, losses, differ, drift.NOISE)


def _question(readings: Readings, where: Condition, metric: Metric) -> _Scale:
    run = readings.run
    found = (readings.at(where, model, metric).score for model in run.variants)
    scores = {score.model: score for score in found if score and score.high - score.low < MOST}
    here = [g for g in run.pooled.groups if where == Condition(*map(g.keys.get, Condition._fields))]
    pairs = Pairs(here, metric) if scores else None

    @cache
    def differ(first: str, second: str) -> bool:
        a, b = scores[first], scores[second]
        if a.overruled or b.overruled:  # The judge's verdicts, which would be paired, do not hold.
            return a.high < b.low or b.high < a.low
        return pairs is not None and pairs.differ(first, second)

    losses = {
        model: _Loss(score.loss, (score.high - score.low) / 2 if score.figure is None else 0)
        for model, score in scores.items()
    }
    return _Scale(metric.name, where, losses, differ, run.config.margin)
