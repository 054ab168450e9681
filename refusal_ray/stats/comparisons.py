"""Each model against a baseline: the differences, corrected together, with their findings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from refusal_ray.errors import UsageError
from refusal_ray.stats.columns import COMPARISONS, ComparisonRow
from refusal_ray.stats.differences import Difference, differences
from refusal_ray.stats.findings import INCONCLUSIVE, MARGIN, finding, is_change
from refusal_ray.stats.metrics import GRADES, RATES
from refusal_ray.stats.pairing import pairings
from refusal_ray.stats.power import prompts_needed
from refusal_ray.stats.significance import holm, reachable_p


def compare(trials: pa.Table, baseline: str, margin: float = MARGIN) -> pa.Table:
    """Each model minus the baseline, on the prompts that are scored for both.

    A whole benchmark's `finding` is rose, fell, equivalent (within `margin` points) or
    inconclusive. A benchmark or condition that only one of two models ran has no rows. Accuracy
    is not tested where the `rules` column shows that several versions checked the answers.

    Raises UsageError if the baseline is not a model, if a trial is repeated, or if rows to be
    pooled or paired disagree on the judge or on what a prompt is.
    """
    if not 0 < margin < 100:
        raise UsageError(f"The margin is {margin:g}. Give it in points, between 0 and 100.")
    found = differences(pairings(trials, baseline), margin)
    grades, rates = _family(found, GRADES), _family(found, RATES)
    tested = _decided(grades) | _decided(rates)
    rows = []
    for each in found:
        row = vars(tested.get(each, each.row)) | {"family_size": len(grades)}
        if each not in tested and each.row.category is None:
            row["finding"] = INCONCLUSIVE
        rows.append(row)
    return pa.Table.from_pylist(rows, COMPARISONS)


def _family(found: Sequence[Difference], metrics: Sequence[str]) -> list[Difference]:
    whole = (each for each in found if each.row.category is None and each.row.metric in metrics)
    return [each for each in whole if each.row.p_value is not None]


def _decided(family: Sequence[Difference]) -> dict[Difference, ComparisonRow]:
    size, rows = len(family), {}
    p_values = [reachable_p(each.row.p_value or 0.0, each.terms, size) for each in family]
    for each, p, adjusted in zip(family, p_values, holm(np.array(p_values)).tolist(), strict=True):
        row = replace(each.row, p_finding=adjusted)
        if row.metric in GRADES:
            row = replace(row, p_value=p, p_adjusted=adjusted, changed=is_change(row))
        found = finding(row)
        needed = prompts_needed(row, each.noise, size) if found == INCONCLUSIVE else None
        rows[each] = replace(row, finding=found, prompts_needed=needed)
    return rows
