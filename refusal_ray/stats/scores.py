"""Scores with their intervals, from trials."""

from collections.abc import Sequence

import pyarrow as pa

from refusal_ray.stats.columns import SCORES, Row, ScoreRow
from refusal_ray.stats.correction import has_labels, with_corrections
from refusal_ray.stats.estimates import Estimate, estimates, shared_columns
from refusal_ray.stats.groups import groups
from refusal_ray.stats.metrics import MEANS, has_grades


def score(trials: pa.Table) -> pa.Table:
    """Every metric that the prompts allow, for each model, benchmark and condition.

    Each is given for the whole benchmark (`category` is null) and for each category. Scored
    trials are averaged within a prompt, then prompts are averaged. Unknown trials are counted in
    `missing`, and the intervals take them at their worst.

    Raises UsageError if a trial is repeated, or if rows to be pooled disagree on the judge or
    on what a prompt is.
    """
    return pa.Table.from_pylist([vars(row) for row in score_rows(trials)], SCORES)


def score_rows(trials: pa.Table) -> list[ScoreRow]:
    found = [each for g in groups(trials, MEANS) for each in estimates(g, has_grades(trials))]
    return rows_of(found, trials)


def rows_of(
    found: Sequence[Estimate], trials: pa.Table, overruling: Sequence[Row] = ()
) -> list[ScoreRow]:
    rows = [
        ScoreRow(**columns, trials=each.trials, missing=each.missing)
        for each, columns in zip(found, shared_columns(found), strict=True)
    ]
    return with_corrections(rows, trials, overruling) if has_labels(trials) else rows
