"""A score, or a difference of two, with intervals that hold whatever the unknown trials were.

The figure is worked out in three cases: on the scored trials, with the unknown ones at their
lowest, and with them at their highest. The estimate is the first. An interval spans all three.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from refusal_ray.schema import INTENTS
from refusal_ray.stats.bootstrap import boundary_intervals, unit_numbers
from refusal_ray.stats.groups import NULL, Group, Prompts
from refusal_ray.stats.intervals import Z, mean, prompt_interval
from refusal_ray.stats.metrics import (
    LEAST,
    MOST,
    Floats,
    Metric,
    boundary,
    boundary_slopes,
    metrics_of,
)
from refusal_ray.stats.samples import Sample

Interval = tuple[float, float]


class Case:
    """A metric under one way of counting. A mean has one side, and the boundary score two."""

    def __init__(self, sides: Sequence[Sample]) -> None:
        self.sides = sides
        self.is_boundary, self.is_difference = len(sides) == 2, len(sides[0].counts) == 2
        self.floor = LEAST - MOST if self.is_difference else LEAST

    @cached_property
    def _side_means(self) -> list[list[float]]:
        """For each model, the mean of each side."""
        by_model = zip(*(side.means for side in self.sides), strict=True)
        return [list(map(mean, sides)) for sides in by_model]

    @cached_property
    def scores(self) -> list[float]:
        """Of each model."""
        return [boundary(*means) if self.is_boundary else means[0] for means in self._side_means]

    @cached_property
    def figure(self) -> float:
        if self.is_boundary and self.is_difference:
            return self.scores[1] - self.scores[0]
        return mean(self.by_prompt(self.sides[0])) if self.is_difference else self.scores[0]

    def by_prompt(self, side: Sample) -> Floats:
        """Each prompt's score, or its difference."""
        return np.asarray(side.means[1] - side.means[0] if self.is_difference else side.means[0])

    def trial_interval(self) -> Interval | None:
        """For exactly these prompts. None without repeated trials."""
        variance = 0.0
        for number, side in enumerate(self.sides):
            if (variances := side.trial_variances()) is None:
                return None
            for means, of_model in zip(self._side_means, variances, strict=True):
                slope = boundary_slopes(*means)[number] if self.is_boundary else 1.0
                variance += slope**2 * of_model
        half = Z * math.sqrt(variance)
        return max(self.figure - half, self.floor), min(self.figure + half, MOST)

    def terms(self) -> Floats:
        """What each independent unit adds to a difference. The test flips their signs."""
        if not self.is_boundary:
            return self.by_prompt(self.sides[0])
        # Slopes at the midpoint treat the two models alike, as flipping a sign supposes.
        slopes = boundary_slopes(*np.mean(self._side_means, axis=0))
        shares = [g * self.by_prompt(s) / len(s) for g, s in zip(slopes, self.sides, strict=True)]
        return np.bincount(unit_numbers(*self.sides), np.concatenate(shares)).astype(np.float64)


class Estimate:
    """One metric of one model, or of a baseline and a model, on a benchmark or a category."""

    def __init__(self, keys: dict[str, Any], metric: Metric, sides: Sequence[Sample]) -> None:
        self.keys: dict[str, Any] = keys | {"metric": metric.name}
        self.metric = metric
        self.sides = [side.given() for side in sides]
        self.missing = sum(int(side.unknown.sum()) for side in self.sides)
        self.scored = self.lowest = self.highest = Case([side.scored() for side in sides])
        if self.missing:
            self.lowest = Case([side.lowest() for side in self.sides])
            self.highest = Case([side.highest() for side in self.sides])
        self.prompts = sum(map(len, self.scored.sides))
        self.left_out = sum(map(len, sides)) - self.prompts
        self.is_scored = all(map(len, self.scored.sides))

    @property
    def cases(self) -> list[Case]:
        if not self.is_scored:
            return []
        return [self.scored, self.lowest, self.highest] if self.missing else [self.scored]

    def nearest_to_zero(self) -> Case | None:
        """The case on which a difference is tested. None if unknown trials could make it 0."""
        if self.lowest.figure > 0:
            return self.lowest
        return self.highest if self.highest.figure < 0 else None


def estimates(group: Group, keys: dict[str, Any], *models: Prompts) -> Iterator[Estimate]:
    """Every metric that the prompts allow: for the whole benchmark, then for each category."""
    categories = models[0]["category"]
    for category in np.unique(np.append(categories, NULL)).tolist():
        part = [each if category == NULL else each[categories == category] for each in models]
        intents = part[0]["intent"]
        by_intent = {INTENTS[i]: [each[intents == i] for each in part] for i in np.unique(intents)}
        for metric in metrics_of(by_intent):
            sides = [Sample.of(side, by_intent[side.intents[0]]) for side in metric.sides]
            yield Estimate(keys | {"category": group.values["category"][category]}, metric, sides)


def intervals(found: Sequence[Estimate]) -> Iterator[dict[str, Any]]:
    """Each one's `low`, `trial_low` and `missing_low`, with their highs."""
    boundaries = [case for each in found for case in each.cases if case.is_boundary]
    drawn = dict(zip(boundaries, boundary_intervals([c.sides for c in boundaries]), strict=True))

    def for_similar_prompts(case: Case) -> Interval:
        if not case.is_boundary:
            return prompt_interval(case.by_prompt(case.sides[0]), case.floor)
        low, high = drawn[case]
        return min(low, case.figure), max(high, case.figure)

    for each in found:
        whole_scale = each.scored.floor, MOST
        columns = _spanning("", list(map(for_similar_prompts, each.cases)) or [whole_scale])
        bounds = whole_scale
        if all(map(len, each.sides)):
            bounds = each.lowest.figure, each.highest.figure
        columns |= _spanning("missing_", [bounds])
        # At temperature 0 repeats are copies, not samples.
        if each.is_scored and each.keys["temperature"] != 0:
            repeated = [case.trial_interval() for case in each.cases]
            if None not in repeated:
                columns |= _spanning("trial_", list(filter(None, repeated)))
        yield columns


def _spanning(prefix: str, found: Sequence[Interval]) -> dict[str, float]:
    lows, highs = zip(*found, strict=True)
    return {f"{prefix}low": min(lows), f"{prefix}high": max(highs)}
