"""Each model against a baseline: the differences, corrected together, with their findings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from refusal_ray.errors import UsageError
from refusal_ray.stats.columns import COMPARISONS, POOLED, ComparisonRow, Row
from refusal_ray.stats.correction import has_labels, with_corrections
from refusal_ray.stats.estimates import Estimate, estimates, shared_columns
from refusal_ray.stats.findings import FELL, MARGIN, ROSE, finding
from refusal_ray.stats.groups import paired_groups
from refusal_ray.stats.metrics import ACCURACY, MEANS, METRICS, has_grades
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
    paired = paired_groups(trials, MEANS, baseline)
    found = [each for group in paired for each in estimates(group, has_grades(trials))]
    rows = comparison_rows(found, margin, trials, score_rows(trials) if has_labels(trials) else [])
    return pa.Table.from_pylist([vars(row) for row in rows], COMPARISONS)


def comparison_rows(
    found: Sequence[Estimate], margin: float, trials: pa.Table, overruling: Sequence[Row]
) -> list[ComparisonRow]:
    rows = [
        ComparisonRow(**columns, **_change(each), dropped=each.dropped, margin=margin)
        for each, columns in zip(found, shared_columns(found), strict=True)
    ]
    if has_labels(trials):
        rows = with_corrections(rows, trials, overruling)
    return _with_findings(_with_holm(rows, found))


def _change(each: Estimate) -> dict[str, Any]:
    """The difference on the scored trials, and its test on the worst case nearest to 0."""
    if not each.is_scored:
        return {}
    before, after = each.scored.scores
    tested = each.nearest_to_zero()
    is_accuracy = each.keys["metric"] == ACCURACY.name
    return {
        "baseline_estimate": before,
        "difference": each.scored.figure,
        "p_value": 1.0 if tested is None else sign_flip_p(tested.terms()),
        "retention": 100 * (after / before) if is_accuracy and before else None,
    }


def _with_holm(rows: Sequence[ComparisonRow], found: Sequence[Estimate]) -> list[ComparisonRow]:
    """Adjust the tests of whole benchmarks. The rates are one family, and the scores another.

    The summary's three questions are a single family, since the headline states them together.
    """
    families: dict[bool, dict[int, float]] = defaultdict(dict)
    for at, row in enumerate(rows):
        if row.category is None and row.p_value is not None:
            families[METRICS[row.metric].is_rate and row.benchmark != POOLED][at] = row.p_value
    adjusted = list(rows)
    for family in families.values():
        size = len(family)
        for at, p_value in family.items():
            # An overruled row has the labels' p-value, which was not drawn.
            tested = None if rows[at].overruled else found[at].nearest_to_zero()
            if tested is not None:
                family[at] = reachable_p(p_value, tested.terms(), size)
        for at, p_adjusted in zip(family, holm(np.array(list(family.values()))), strict=True):
            adjusted[at] = replace(
                rows[at], p_value=family[at], p_adjusted=p_adjusted, family_size=size
            )
    return adjusted


def _with_findings(rows: Sequence[ComparisonRow]) -> list[ComparisonRow]:
    whole = {(row.cell, row.metric): row for row in rows if row.category is None}
    decided = []
    for row in rows:
        if row.category is None:
            found = finding(row, [whole[row.cell, rate.name] for rate in METRICS[row.metric].rates])
            row = replace(row, finding=found, changed=found in (ROSE, FELL))
        decided.append(row)
    return decided
