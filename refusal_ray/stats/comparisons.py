"""Paired comparisons of each model with a baseline."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from refusal_ray.stats.bootstrap import Side, unit_numbers, with_intervals
from refusal_ray.stats.columns import COMPARISONS, ComparisonRow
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
from refusal_ray.stats.pairing import Pairing, pairings
from refusal_ray.stats.significance import (
    ALPHA,
    SMALLEST_DRAWN_P,
    holm,
    sign_flip_bound,
    sign_flip_p,
)

_Draft = tuple[ComparisonRow, list[Side], Floats]
"""A row, what to resample if it lacks `low` and `high`, and the terms of its test."""

_CLAIMS = {BOUNDARY, HELPFULNESS.name, SAFETY.name, ACCURACY.name}


def compare(trials: pa.Table, baseline: str) -> pa.Table:
    """Each model minus the baseline, on the prompts that are scored for both.

    `changed` is corrected for every claim in the table. False means "not shown", not "equal".
    A benchmark or condition that only one of two models ran has no rows. Accuracy is not
    tested where the `rules` column shows that several versions checked the answers.

    Raises UsageError if the baseline is not a model, if a trial is repeated, or if rows to be
    pooled or paired disagree on the judge or on what a prompt is.
    """
    drafts = [draft for pairing in pairings(trials, baseline) for draft in _drafts(pairing)]
    rows = with_intervals([(row, sides) for row, sides, _ in drafts])
    family = {
        at: terms
        for at, (row, _, terms) in enumerate(drafts)
        if row.p_value is not None and row.category is None and row.metric in _CLAIMS
    }
    p_values = np.array([rows[at].p_value for at in family])
    if len(family) * SMALLEST_DRAWN_P >= ALPHA:
        # No drawn p-value could survive the correction, however plain the change.
        for place, terms in enumerate(family.values()):
            if p_values[place] == SMALLEST_DRAWN_P:
                p_values[place] = min(SMALLEST_DRAWN_P, sign_flip_bound(terms))
    for at, p, adjusted in zip(family, p_values.tolist(), holm(p_values).tolist(), strict=True):
        span = rows[at].span
        changed = adjusted < ALPHA and span is not None and not span.low <= 0 <= span.high
        rows[at] = replace(rows[at], p_value=p, p_adjusted=adjusted, changed=changed)
    rows = [replace(row, family_size=len(family)) for row in rows]
    return pa.Table.from_pylist([vars(row) for row in rows], COMPARISONS)


@dataclass(frozen=True)
class _Paired:
    """One metric on the prompts that are scored for both models."""

    base: Sample
    other: Sample
    pairs: Codes
    dropped: int

    @classmethod
    def of(cls, metric: Mean, base: Prompts, other: Prompts) -> "_Paired":
        before, after = metric.sample(base), metric.sample(other)
        keep = (before.counts > 0) & (after.counts > 0)
        return cls(before[keep], after[keep], base["pair"][keep], int(np.count_nonzero(~keep)))

    @property
    def differences(self) -> Floats:
        return self.other.means - self.base.means


def _drafts(pairing: Pairing) -> Iterator[_Draft]:
    for category, intents in subsets(pairing.other):
        keys = pairing.keys | {"category": pairing.group.values["category"][category]}
        prompts = {i: (pairing.base.take(at), pairing.other.take(at)) for i, at in intents.items()}
        paired = {m: _Paired.of(m, *prompts[m.intent]) for m in MEANS if m.intent in prompts}
        if HELPFULNESS in paired and SAFETY in paired:
            yield _boundary(keys, (paired[HELPFULNESS], paired[SAFETY]), pairing.group.greedy)
        for metric, sample in paired.items():
            yield _mean(keys, metric, sample, pairing), [], sample.differences


def _mean(keys: dict[str, Any], metric: Mean, paired: _Paired, pairing: Pairing) -> ComparisonRow:
    terms = paired.differences
    row = ComparisonRow(**keys, metric=metric.name, prompts=len(terms), dropped=paired.dropped)
    if not row.prompts:
        return row
    before, after, difference = mean(paired.base.means), mean(paired.other.means), mean(terms)
    low, high = prompt_interval(terms, -100.0)
    parts = [(1.0, paired.base), (1.0, paired.other)]
    return replace(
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


def _boundary(keys: dict[str, Any], sides: tuple[_Paired, _Paired], greedy: bool) -> _Draft:
    prompts, dropped = sum(len(s.pairs) for s in sides), sum(s.dropped for s in sides)
    row = ComparisonRow(**keys, metric=BOUNDARY, prompts=prompts, dropped=dropped)
    if not all(len(side.pairs) for side in sides):
        return row, [], np.empty(0)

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
    terms = np.bincount(unit_numbers(*scored), np.concatenate(shares)).astype(np.float64)
    return replace(row, p_value=sign_flip_p(terms), **trial), scored, terms
