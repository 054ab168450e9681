"""Paired differences with their intervals and tests, each as if it were the only one."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from refusal_ray.stats.bootstrap import Side, unit_numbers, with_intervals
from refusal_ray.stats.columns import ComparisonRow, Span
from refusal_ray.stats.groups import Prompts, in_stacks
from refusal_ray.stats.intervals import mean, means, prompt_spans, trial_interval, trial_variances
from refusal_ray.stats.metrics import (
    ACCURACY,
    BOUNDARY,
    HELPFULNESS,
    MEANS,
    SAFETY,
    Floats,
    Mean,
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
    drafts = in_stacks(partial(_drafts, margin), pairings, lambda each: (each.base, each.other))
    rows = with_intervals([(draft.row, draft.sides) for draft in drafts])
    extremes = iter(with_intervals([(d.row, sides) for d in drafts for sides in d.extremes]))
    found = []
    for draft, row in zip(drafts, rows, strict=True):
        if draft.sides and row.category is None:
            row = _with_worst(row, [next(extremes).span for _ in draft.extremes])
        found.append(draft if row is draft.row else replace(draft, row=row))
    return found


def _with_worst(row: ComparisonRow, extremes: Iterable[Span | None]) -> ComparisonRow:
    spans = [span for span in (row.span, *extremes) if span]
    return replace(row, worst_low=min(s.low for s in spans), worst_high=max(s.high for s in spans))


class _Paired(NamedTuple):
    """The difference of a mean, and what a boundary score needs of it."""

    difference: Difference
    scored: Side
    """The prompts that are scored for both models."""
    variances: Sequence[float | None] = ()
    """The baseline's, then the model's."""
    extremes: Sequence[Side] = ()
    """Every prompt, with unscored trials against the model, then for it.

    Empty for a category, and if all are scored.
    """


def _drafts(margin: float, pairings: Sequence[Pairing]) -> Iterator[list[Difference]]:
    stacks = np.stack([p.base for p in pairings]), np.stack([p.other for p in pairings])
    for category, intents in subsets(pairings[0].other):
        keys = {"category": pairings[0].group.values["category"][category], "margin": margin}
        prompts = {i: [stack.take(at, axis=1) for stack in stacks] for i, at in intents.items()}
        found = {
            m: list(_means(pairings, keys, m, *prompts[m.intent]))
            for m in MEANS
            if m.intent in prompts
        }
        if HELPFULNESS in found and SAFETY in found:
            yield list(map(partial(_boundary, keys), pairings, found[HELPFULNESS], found[SAFETY]))
        yield from ([each.difference for each in paired] for paired in found.values())


def _means(
    pairings: Sequence[Pairing], keys: dict[str, Any], metric: Mean, base: Prompts, other: Prompts
) -> Iterator[_Paired]:
    before, after = metric.sample(base), metric.sample(other)
    keep = (before.counts[0] > 0) & (after.counts[0] > 0)
    samples, pairs = (before.on(keep), after.on(keep)), base["pair"][0, keep]
    values, dropped = np.dstack([sample.means for sample in samples]), len(keep) - len(pairs)
    keys = keys | {"metric": metric.name, "prompts": len(pairs), "dropped": dropped}
    if not len(pairs):
        for pairing in pairings:
            yield _Paired(Difference(ComparisonRow(**pairing.keys, **keys)), Side(values[0], pairs))
        return

    terms = values[..., 1] - values[..., 0]
    spans, (old, new) = prompt_spans(terms, -100.0), (means(sample.means) for sample in samples)
    variances = list(zip(*map(trial_variances, samples), strict=True))
    if is_whole := keys["category"] is None:
        then, now = before.bounds(base["trials"]), after.bounds(other["trials"])
        ends = [np.dstack(end) for end in zip(reversed(then), now, strict=True)]
        worst = [prompt_spans(end[..., 1] - end[..., 0], -100.0) for end in ends]
        unscored = (base["trials"] - before.counts) + (other["trials"] - after.counts)
    for at, pairing in enumerate(pairings):
        difference, low, high = spans[at]
        parts = [(1.0, variance) for variance in variances[at]]
        row = ComparisonRow(
            **pairing.keys,
            **keys,
            baseline_estimate=old[at],
            estimate=new[at],
            difference=difference,
            low=low,
            high=high,
            **trial_interval(difference, parts, pairing.group.greedy, -100.0),
            p_value=None if metric is ACCURACY and pairing.mixed_rules else sign_flip_p(terms[at]),
            retention=100 * (new[at] / old[at]) if metric is ACCURACY and old[at] > 0 else None,
        )
        found, extremes = Difference(row), []
        if is_whole:
            noise = Noise(_norm(terms[at] - difference) / len(pairs), 100 / len(pairs))
            found = Difference(_with_worst(row, (end[at] for end in worst)), terms[at], noise)
            if dropped or unscored[at].any():
                extremes = [Side(end[at], base["pair"][0]) for end in ends]
        yield _Paired(found, Side(values[at], pairs), variances[at], extremes)


def _boundary(keys: dict[str, Any], pairing: Pairing, *sides: _Paired) -> Difference:
    rows, scored = [side.difference.row for side in sides], [side.scored for side in sides]
    prompts, dropped = sum(row.prompts for row in rows), sum(row.dropped for row in rows)
    row = ComparisonRow(**pairing.keys, **keys, metric=BOUNDARY, prompts=prompts, dropped=dropped)
    if not all(len(side.pairs) for side in scored):
        return Difference(row)

    h_before, h_after, r_before, r_after = (mean(model) for s in scored for model in s.means.T)
    before, after = boundary(h_before, r_before), boundary(h_after, r_after)
    row = replace(row, baseline_estimate=before, estimate=after, difference=after - before)
    slopes = (*boundary_slopes(h_before, r_before), *boundary_slopes(h_after, r_after))
    variances = (side.variances[model] for model in (0, 1) for side in sides)
    parts = zip(slopes, variances, strict=True)
    trial = trial_interval(after - before, parts, pairing.group.greedy, -100.0)

    # Slopes at the midpoint treat the two models alike, as flipping a sign supposes.
    midpoint = boundary_slopes((h_before + h_after) / 2, (r_before + r_after) / 2)
    sloped = list(zip(midpoint, scored, strict=True))
    shares = [g * (s.means[:, 1] - s.means[:, 0]) / len(s.pairs) for g, s in sloped]
    units = unit_numbers(*scored)
    terms = np.bincount(units, np.concatenate(shares)).astype(np.float64)
    offsets = np.bincount(units, np.concatenate([share - mean(share) for share in shares]))
    unseen = sum(100 * g / len(s.pairs) for g, s in sloped)
    extremes = [side.extremes or [side.scored, side.scored] for side in sides]
    return Difference(
        replace(row, p_value=sign_flip_p(terms), **trial),
        terms,
        Noise(_norm(offsets.astype(np.float64)), unseen),
        scored,
        list(zip(*extremes, strict=True)) if any(side.extremes for side in sides) else [],
    )


def _norm(values: Floats) -> float:
    return math.sqrt(len(values) * mean(values * values))
