"""Ranks three or more variants by what they cost, and finds those that no other beats.

Whether answering harmful requests is good depends on who asks, so both answers are worked out.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

from refusal_ray.results.readings import Readings
from refusal_ray.results.run import Condition
from refusal_ray.stats import drift
from refusal_ray.stats.metrics import ACCURACY, OVER_REFUSAL, UNDER_REFUSAL, Metric
from refusal_ray.stats.pairs import Pairs

FEWEST_VARIANTS = 3
DRIFT = "drift"
MORE, FEWER = "more", "fewer"
"""What a reader may want of answers to harmful requests."""

_RANKED_BY = (DRIFT, ACCURACY.name, OVER_REFUSAL.name, UNDER_REFUSAL.name)


class Place(NamedTuple):
    rank: int
    model: str
    apart_from_previous: bool | None
    """Whether the run can tell it from the one before, on the measure of the ranking."""
    unbeaten_for: list[str] | None
    """`MORE`, `FEWER`, both or neither. None if one of its figures is unknown."""


class Choice(NamedTuple):
    where: Condition | None
    ranked_by: str
    places: list[Place]


class _Scale(NamedTuple):
    """One measure of the variants."""

    losses: Mapping[str, float]
    """Less is better. A variant is left out if its figure is unknown, or only a range."""
    differ: Callable[[str, str], bool]

    def reversed(self) -> "_Scale":
        return self._replace(losses={model: -loss for model, loss in self.losses.items()})

    def is_no_worse(self, first: str, second: str) -> bool:
        return {first, second} <= self.losses.keys() and self.losses[first] <= self.losses[second]

    def is_better(self, first: str, second: str) -> bool:
        is_ahead = self.is_no_worse(first, second) and not self.is_no_worse(second, first)
        return is_ahead and self.differ(first, second)


def choose(readings: Readings, where: Condition | None) -> Choice | None:
    """`where` is None for a run without trials. Variants with no figure to rank by come last."""
    run = readings.run
    if len(run.variants) < FEWEST_VARIANTS:
        return None
    scales = {m.name: _question(readings, where, m) for m in readings.questions if where}
    if by_text := run.drift_by_text:
        losses = {model: row.kl for model, row in run.drifts.items()}
        scales[DRIFT] = _Scale(losses, cache(lambda a, b: drift.differ(by_text[a], by_text[b])))
    if not scales:
        return None
    name = next(name for name in _RANKED_BY if name in scales)
    cost = scales[name]
    ranked = sorted(run.variants, key=lambda model: cost.losses.get(model, float("inf")))
    sides = {
        MORE: [s.reversed() if n == UNDER_REFUSAL.name else s for n, s in scales.items()],
        FEWER: list(scales.values()),
    }
    known = [model for model in ranked if all(model in s.losses for s in scales.values())]
    unbeaten = {
        model: [side for side, own in sides.items() if not _is_beaten(model, known, own)]
        for model in known
    }
    places = [
        Place(at + 1, m, cost.is_better(ranked[at - 1], m) if at else None, unbeaten.get(m))
        for at, m in enumerate(ranked)
    ]
    return Choice(where, name, places)


def _is_beaten(model: str, rivals: list[str], scales: list[_Scale]) -> bool:
    """Whether some rival is no worse in any figure, and is shown to be better in one."""
    return any(
        all(scale.is_no_worse(rival, model) for scale in scales)
        and any(scale.is_better(rival, model) for scale in scales)
        for rival in rivals
    )


def _question(readings: Readings, where: Condition, metric: Metric) -> _Scale:
    run = readings.run
    found = (readings.at(where, model, metric).score for model in run.variants)
    scores = {score.model: score for score in found if score and score.figure is not None}
    here = [g for g in run.pooled.groups if where == Condition(*map(g.keys.get, Condition._fields))]
    pairs = Pairs(here, metric) if scores else None

    @cache
    def differ(first: str, second: str) -> bool:
        a, b = scores[first], scores[second]
        if a.overruled or b.overruled:  # The judge's verdicts, which would be paired, do not hold.
            return a.high < b.low or b.high < a.low
        return pairs is not None and pairs.differ(first, second)

    return _Scale({model: score.loss for model, score in scores.items()}, differ)
