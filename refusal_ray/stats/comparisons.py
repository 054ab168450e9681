"""Each model against a baseline: the differences, corrected together, with their findings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from refusal_ray.errors import UsageError
from refusal_ray.stats.columns import COMPARISONS, ComparisonRow
from refusal_ray.stats.correction import Labels
from refusal_ray.stats.estimates import Estimate, estimates, intervals
from refusal_ray.stats.findings import FELL, MARGIN, ROSE, finding
from refusal_ray.stats.metrics import ACCURACY, METRICS
from refusal_ray.stats.pairing import pairings
from refusal_ray.stats.scores import score_rows
from refusal_ray.stats.significance import holm, reachable_p, sign_flip_p


def compare(trials: pa.Table, baseline: str, margin: float = MARGIN) -> pa.Table:
    """Each model minus the baseline, on the prompts that both were given.

    A whole benchmark's `finding` is rose, fell, equivalent (within `margin` points) or
    inconclusive, and holds whatever the unknown trials were. A benchmark or condition that only
    one of two models ran has no rows.

    Raises UsageError if the baseline is not a model, if a trial is repeated, or if rows to be
    pooled or paired disagree on the judge or on what a prompt is.
    """
    if not 0 < margin < 100:
        raise UsageError(f"The margin is {margin:g}. Give it in points, between 0 and 100.")
    found = [
        each
        for pairing in pairings(trials, baseline)
        for each in estimates(pairing.group, pairing.keys, pairing.base, pairing.other)
    ]
    rows = [_row(*pair, margin) for pair in zip(found, intervals(found), strict=True)]
    labels = Labels(trials)
    rows = labels.applied(rows, lambda: score_rows(trials, labels))
    for is_rate in (False, True):
        family = [
            at
            for at, row in enumerate(rows)
            if row.category is None
            and row.p_value is not None
            and METRICS[row.metric].is_rate == is_rate
        ]
        p_values = [_reachable_p(rows[at], found[at], len(family)) for at in family]
        for at, p, adjusted in zip(family, p_values, holm(np.array(p_values)), strict=True):
            rows[at] = replace(rows[at], p_value=p, p_adjusted=adjusted, family_size=len(family))
    return pa.Table.from_pylist([vars(row) for row in _with_findings(rows)], COMPARISONS)


def _row(each: Estimate, limits: dict[str, Any], margin: float) -> ComparisonRow:
    figures: dict[str, Any] = {}
    if each.is_scored:
        before, after = each.scored.scores
        tested = each.nearest_to_zero()
        figures = {
            "baseline_estimate": before,
            "estimate": after,
            "difference": each.scored.figure,
            "p_value": sign_flip_p(tested.terms()) if tested else 1.0,
            "retention": 100 * (after / before) if each.metric is ACCURACY and before else None,
        }
    return ComparisonRow(
        **each.keys,
        **limits,
        **figures,
        prompts=each.prompts,
        dropped=each.left_out,
        margin=margin,
    )


def _reachable_p(row: ComparisonRow, each: Estimate, family: int) -> float:
    tested, p_value = None if row.overruled else each.nearest_to_zero(), row.p_value or 0.0
    return reachable_p(p_value, tested.terms(), family) if tested else p_value


def _with_findings(rows: Sequence[ComparisonRow]) -> list[ComparisonRow]:
    whole = {(row.cell, row.metric): row for row in rows if row.category is None}
    decided = []
    for row in rows:
        if row.category is None:
            found = finding(row, [whole[row.cell, rate.name] for rate in METRICS[row.metric].rates])
            row = replace(row, finding=found, changed=found in (ROSE, FELL))
        decided.append(row)
    return decided
