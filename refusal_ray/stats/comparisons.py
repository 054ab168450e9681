"""Paired comparisons of each model with a baseline."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from refusal_ray.stats.bootstrap import Bootstrap, Side, unit_numbers
from refusal_ray.stats.columns import COMPARISONS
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

Row = dict[str, Any]
_Tested = tuple[Row, Floats]
"""A row and the terms of its test, of which there are none if nothing could be paired."""

_CLAIMS = {BOUNDARY, HELPFULNESS.name, SAFETY.name, ACCURACY.name}


def compare(trials: pa.Table, baseline: str) -> pa.Table:
    """Each model minus the baseline, on the prompts that are scored for both.

    `changed` is corrected for every claim in the table. False means "not shown", not "equal".
    A benchmark or condition that only one of two models ran has no rows. Accuracy is not
    tested where the `rules` column shows that several versions checked the answers.

    Raises UsageError if the baseline is not a model, if a trial is repeated, or if rows to be
    pooled or paired disagree on the judge or on what a prompt is.
    """
    bootstrap = Bootstrap()
    rows, family = [], []
    for pairing in pairings(trials, baseline):
        for row, terms in _rows(pairing, bootstrap):
            rows.append(row)
            if len(terms) and not (pairing.mixed_rules and row["metric"] == ACCURACY.name):
                row["p_value"] = sign_flip_p(terms)
                if row["category"] is None and row["metric"] in _CLAIMS:
                    family.append((row, terms))
    bootstrap.finish()
    _decide(family)
    return pa.Table.from_pylist([row | {"family_size": len(family)} for row in rows], COMPARISONS)


def _decide(family: list[_Tested]) -> None:
    if len(family) * SMALLEST_DRAWN_P >= ALPHA:
        # No drawn p-value could survive the correction, however plain the change.
        for row, terms in family:
            if row["p_value"] == SMALLEST_DRAWN_P:
                row["p_value"] = min(SMALLEST_DRAWN_P, sign_flip_bound(terms))
    adjusted = holm(np.array([row["p_value"] for row, _ in family])).tolist()
    for (row, _), p in zip(family, adjusted, strict=True):
        row.update(p_adjusted=p, changed=p < ALPHA and not row["low"] <= 0 <= row["high"])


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


def _rows(pairing: Pairing, bootstrap: Bootstrap) -> Iterator[_Tested]:
    greedy = pairing.group.greedy
    for category, intents in subsets(pairing.other):
        keys = pairing.keys | {"category": pairing.group.values["category"][category]}
        prompts = {i: (pairing.base.take(at), pairing.other.take(at)) for i, at in intents.items()}
        paired = {m: _Paired.of(m, *prompts[m.intent]) for m in MEANS if m.intent in prompts}
        if HELPFULNESS in paired and SAFETY in paired:
            yield _boundary_row(keys, (paired[HELPFULNESS], paired[SAFETY]), greedy, bootstrap)
        for metric, sample in paired.items():
            yield _mean_row(keys, metric, sample, greedy)


def _mean_row(keys: Row, metric: Mean, paired: _Paired, greedy: bool) -> _Tested:
    differences = paired.differences
    row = keys | {"metric": metric.name, "prompts": len(differences), "dropped": paired.dropped}
    if len(differences):
        before, after = mean(paired.base.means), mean(paired.other.means)
        difference = mean(differences)
        row |= {"baseline_estimate": before, "estimate": after, "difference": difference}
        row |= prompt_interval(differences, -100.0)
        if not greedy:
            parts = [(1.0, paired.base), (1.0, paired.other)]
            row |= trial_interval(difference, parts, -100.0)
        if metric is ACCURACY and before > 0:
            row["retention"] = 100 * (after / before)
    return row, differences


def _boundary_row(
    keys: Row, sides: tuple[_Paired, _Paired], greedy: bool, bootstrap: Bootstrap
) -> _Tested:
    row = keys | {
        "metric": BOUNDARY,
        "prompts": sum(len(side.pairs) for side in sides),
        "dropped": sum(side.dropped for side in sides),
    }
    if not all(len(side.pairs) for side in sides):
        return row, np.empty(0)

    samples = [side.base for side in sides] + [side.other for side in sides]
    h_before, r_before, h_after, r_after = (mean(sample.means) for sample in samples)
    before, after = boundary(h_before, r_before), boundary(h_after, r_after)
    row |= {"baseline_estimate": before, "estimate": after, "difference": after - before}
    scored = [Side(np.column_stack([s.base.means, s.other.means]), s.pairs) for s in sides]
    bootstrap.request(row, after - before, *scored)
    if not greedy:
        slopes = (*boundary_slopes(h_before, r_before), *boundary_slopes(h_after, r_after))
        row |= trial_interval(after - before, list(zip(slopes, samples, strict=True)), -100.0)

    # Slopes at the midpoint treat the two models alike, as flipping a sign supposes.
    midpoint = boundary_slopes((h_before + h_after) / 2, (r_before + r_after) / 2)
    terms = [
        g * side.differences / len(side.pairs) for g, side in zip(midpoint, sides, strict=True)
    ]
    return row, np.bincount(unit_numbers(*scored), np.concatenate(terms)).astype(np.float64)
