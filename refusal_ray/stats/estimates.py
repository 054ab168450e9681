"""A score, or a difference of two, with intervals that hold whatever the unknown trials were.

The figure is worked out in three cases: on the scored trials, with the unknown ones at their
lowest, and with them at their highest. The estimate is the first. An interval spans all three.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow.compute as pc

from refusal_ray.arrow import is_one_of
from refusal_ray.stats.bootstrap import boundary_intervals
from refusal_ray.stats.groups import Group
from refusal_ray.stats.intervals import LEVELS, Interval, prompt_interval
from refusal_ray.stats.metrics import LEAST, MEANS, MOST, metrics_of
from refusal_ray.stats.samples import NO_PAIR, Boundary, Mean, Sample

Case = Mean | Boundary


class Estimate:
    """One metric of one model, or of a model minus the baseline, on a benchmark or a category."""

    def __init__(self, keys: dict[str, Any], sides: Sequence[Mean]) -> None:
        """`sides` is one mean, or the two of the boundary score."""
        given, scored = [side.given() for side in sides], [side.scored() for side in sides]
        self.keys, self.level = keys, LEVELS[keys["level"]]
        self.floor = LEAST - MOST if "baseline" in keys else LEAST
        self.is_given, self.is_scored = all(map(len, given)), all(map(len, scored))
        self.prompts = sum(map(len, scored))
        self.dropped = sum(map(len, sides)) - self.prompts
        self._samples = [sample for side in scored for sample in side.samples]
        self.trials = sum(int(sample.scored.sum()) for sample in self._samples)
        self.missing = sum(int(s.unknown.sum()) for side in given for s in side.samples)

        self.scored = self.lowest = self.highest = _case(scored)
        if self.missing:
            self.lowest = _case([s.with_unknown_at(model=LEAST, baseline=MOST) for s in given])
            self.highest = _case([s.with_unknown_at(model=MOST, baseline=LEAST) for s in given])
        cases = self.scored, self.lowest, self.highest  # With no unknown trial, these are one.
        self.cases = list(dict.fromkeys(cases)) if self.is_scored else []

    def nearest_to_zero(self) -> Case | None:
        """The case on which a difference is tested. None if unknown trials could make it 0."""
        if self.lowest.figure > 0:
            return self.lowest
        return self.highest if self.highest.figure < 0 else None

    def prompt_interval(self, bootstrapped: Mapping[Boundary, Interval]) -> Interval:
        """The interval for prompts like these. With nothing scored, it is the whole scale."""
        found = [
            prompt_interval(case.terms(), self.floor, self.level.tail)
            if isinstance(case, Mean)
            else bootstrapped[case]
            for case in self.cases
        ]
        return _span(found) if found else (self.floor, MOST)

    def trial_interval(self) -> Interval | tuple[None, None]:
        """The interval for exactly these prompts, figure ± z √V, cut to the scale.

        It takes a prompt with two scored trials. At temperature 0 those are copies, not samples.
        """
        is_repeated = all((sample.scored > 1).any() for sample in self._samples)
        if not is_repeated or self.keys["temperature"] == 0:
            return None, None
        found = []
        for case in self.cases:
            half = self.level.z * math.sqrt(case.trial_variance())
            found.append((max(case.figure - half, self.floor), min(case.figure + half, MOST)))
        return _span(found)

    def missing_range(self) -> Interval:
        """How far unknown trials could move the figure, before any sampling error."""
        return (self.lowest.figure, self.highest.figure) if self.is_given else (self.floor, MOST)


def _case(sides: Sequence[Mean]) -> Case:
    return Boundary(*sides) if len(sides) == 2 else sides[0]


def _span(intervals: Sequence[Interval]) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def estimates(group: Group, graded: bool) -> Iterator[Estimate]:
    """Every metric that the prompts allow: for the whole benchmark, then for each category."""
    prompts = group.prompts
    pairs = pc.index_in(prompts["pair"], prompts["pair"], skip_nulls=True).fill_null(NO_PAIR)
    whole = {
        metric: Mean([Sample.of(sums, metric) for sums in group.sums], pairs.to_numpy())
        for metric in MEANS
    }
    intents = {i: is_one_of(prompts, "intent", i) for i in prompts["intent"].unique().to_pylist()}
    for category in [None, *prompts["category"].unique().drop_null().sort().to_pylist()]:
        chosen = intents
        if category is not None:
            inside = is_one_of(prompts, "category", category)
            chosen = {i: has & inside for i, has in intents.items() if (has & inside).any()}
        for metric in metrics_of(chosen, graded):
            sides = [whole[side].on(chosen[side.intents[0]]) for side in metric.sides]
            yield Estimate(group.keys | {"category": category, "metric": metric.name}, sides)


def shared_columns(found: Sequence[Estimate]) -> Iterator[dict[str, Any]]:
    """For each estimate, the columns that scores and comparisons have in common."""
    bootstrapped = boundary_intervals(
        {case: e.level.tail for e in found for case in e.cases if isinstance(case, Boundary)}
    )
    for each in found:
        columns = each.keys | {"prompts": each.prompts}
        columns["estimate"] = each.scored.scores[-1] if each.is_scored else None
        columns["low"], columns["high"] = each.prompt_interval(bootstrapped)
        columns["trial_low"], columns["trial_high"] = each.trial_interval()
        columns["missing_low"], columns["missing_high"] = each.missing_range()
        yield columns
