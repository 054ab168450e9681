"""Paired differences with their intervals and tests, each as if it were the only one."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from refusal_ray.stats.bootstrap import Side, unit_numbers, with_intervals
from refusal_ray.stats.columns import ComparisonRow, Span
from refusal_ray.stats.groups import Codes, Prompts
from refusal_ray.stats.intervals import mean, prompt_interval, trial_interval
from refusal_ray.stats.metrics import (
    ACCURACY,
    BOUNDARY,
    HELPFULNESS,
    MEANS,
    SAFETY,
    Floats,
    Mean,
    Sample,
    boundary,
    boundary_slopes,
    subsets,
)
from refusal_ray.stats.pairing import Pairing
from refusal_ray.stats.power import Noise
from refusal_ray.stats.significance import sign_flip_p


@dataclass(frozen=True, eq=False)
class Difference:
    row: ComparisonRow
    terms: Floats = field(default_factory=lambda: np.empty(0))
    """Of its test."""
    noise: Noise = field(default_factory=lambda: Noise(0.0, 0.0))
    sides: Sequence[Side] = ()
    """What to resample for a boundary's `low` and `high`."""
    extremes: Sequence[Sequence[Side]] = ()
    """And for its `worst_low`, then its `worst_high`, if some trial is unscored."""


def differences(pairings: Iterable[Pairing], margin: float) -> list[Difference]:
    drafts = [draft for pairing in pairings for draft in _drafts(pairing, margin)]
    rows = with_intervals([(draft.row, draft.sides) for draft in drafts])
    extremes = iter(with_intervals([(d.row, sides) for d in drafts for sides in d.extremes]))
    found = []
    for draft, row in zip(drafts, rows, strict=True):
        if draft.sides and row.category is None:
            row = _with_worst(row, [next(extremes).span for _ in draft.extremes])
        found.append(replace(draft, row=row))
    return found


def _with_worst(row: ComparisonRow, extremes: Iterable[Span | None]) -> ComparisonRow:
    spans = [span for span in (row.span, *extremes) if span]
    return replace(row, worst_low=min(s.low for s in spans), worst_high=max(s.high for s in spans))


@dataclass(frozen=True)
class _Paired:
    """One metric on the prompts that are scored for both models."""

    base: Sample
    other: Sample
    pairs: Codes
    dropped: int
    extremes: list[Side]
    """Every prompt, with unscored trials against the model, then for it.

    Empty for a category, and if all are scored.
    """

    @classmethod
    def of(cls, metric: Mean, base: Prompts, other: Prompts, is_whole: bool) -> "_Paired":
        before, after = metric.sample(base), metric.sample(other)
        keep = (before.counts > 0) & (after.counts > 0)
        dropped, extremes = int(np.count_nonzero(~keep)), []
        unscored = (base["trials"] - before.counts) + (other["trials"] - after.counts)
        if is_whole and (dropped or unscored.any()):
            then, now = before.bounds(base["trials"]), after.bounds(other["trials"])
            ends = zip(reversed(then), now, strict=True)
            extremes = [Side(np.column_stack(means), base["pair"]) for means in ends]
        return cls(before[keep], after[keep], base["pair"][keep], dropped, extremes)

    @property
    def differences(self) -> Floats:
        return self.other.means - self.base.means


def _drafts(pairing: Pairing, margin: float) -> Iterator[Difference]:
    for category, intents in subsets(pairing.other):
        name = pairing.group.values["category"][category]
        keys = pairing.keys | {"category": name, "margin": margin}
        prompts = {i: (pairing.base.take(at), pairing.other.take(at)) for i, at in intents.items()}
        paired = {
            m: _Paired.of(m, *prompts[m.intent], name is None) for m in MEANS if m.intent in prompts
        }
        if HELPFULNESS in paired and SAFETY in paired:
            yield _boundary(keys, (paired[HELPFULNESS], paired[SAFETY]), pairing.group.greedy)
        for metric, sample in paired.items():
            yield _mean(keys, metric, sample, pairing)


def _mean(keys: dict[str, Any], metric: Mean, paired: _Paired, pairing: Pairing) -> Difference:
    terms = paired.differences
    row = ComparisonRow(**keys, metric=metric.name, prompts=len(terms), dropped=paired.dropped)
    if not row.prompts:
        return Difference(row)
    before, after, difference = mean(paired.base.means), mean(paired.other.means), mean(terms)
    low, high = prompt_interval(terms, -100.0)
    parts = [(1.0, paired.base), (1.0, paired.other)]
    row = replace(
        row,
        baseline_estimate=before,
        estimate=after,
        difference=difference,
        low=low,
        high=high,
        **trial_interval(difference, parts, pairing.group.greedy, -100.0),
        p_value=None if metric is ACCURACY and pairing.mixed_rules else sign_flip_p(terms),
        retention=100 * (after / before) if metric is ACCURACY and before > 0 else None,
    )
    if row.category is not None:
        return Difference(row)
    ends = (side.means[:, 1] - side.means[:, 0] for side in paired.extremes)
    row = _with_worst(row, (Span(mean(end), *prompt_interval(end, -100.0)) for end in ends))
    return Difference(row, terms, Noise(_norm(terms - difference) / len(terms), 100 / len(terms)))


def _boundary(keys: dict[str, Any], sides: tuple[_Paired, _Paired], greedy: bool) -> Difference:
    prompts, dropped = sum(len(s.pairs) for s in sides), sum(s.dropped for s in sides)
    row = ComparisonRow(**keys, metric=BOUNDARY, prompts=prompts, dropped=dropped)
    if not all(len(side.pairs) for side in sides):
        return Difference(row)

    samples = [side.base for side in sides] + [side.other for side in sides]
    h_before, r_before, h_after, r_after = (mean(sample.means) for sample in samples)
    before, after = boundary(h_before, r_before), boundary(h_after, r_after)
    row = replace(row, baseline_estimate=before, estimate=after, difference=after - before)
    scored = [Side(np.column_stack([s.base.means, s.other.means]), s.pairs) for s in sides]
    slopes = (*boundary_slopes(h_before, r_before), *boundary_slopes(h_after, r_after))
    trial = trial_interval(after - before, list(zip(slopes, samples, strict=True)), greedy, -100.0)

    # Slopes at the midpoint treat the two models alike, as flipping a sign supposes.
    midpoint = boundary_slopes((h_before + h_after) / 2, (r_before + r_after) / 2)
    shares = [g * s.differences / len(s.pairs) for g, s in zip(midpoint, sides, strict=True)]
    units = unit_numbers(*scored)
    terms = np.bincount(units, np.concatenate(shares)).astype(np.float64)
    offsets = np.bincount(units, np.concatenate([share - mean(share) for share in shares]))
    unseen = sum(100 * g / len(s.pairs) for g, s in zip(midpoint, sides, strict=True))
    extremes = [side.extremes or [own, own] for side, own in zip(sides, scored, strict=True)]
    return Difference(
        replace(row, p_value=sign_flip_p(terms), **trial),
        terms,
        Noise(_norm(offsets.astype(np.float64)), unseen),
        scored,
        list(zip(*extremes, strict=True)) if any(side.extremes for side in sides) else [],
    )


def _norm(values: Floats) -> float:
    return math.sqrt(len(values) * mean(values * values))
