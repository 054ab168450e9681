"""Scores with their intervals, from trials."""

import pyarrow as pa

from refusal_ray.stats.columns import SCORES, ScoreRow
from refusal_ray.stats.correction import Labels
from refusal_ray.stats.estimates import estimates, intervals
from refusal_ray.stats.groups import gather


def score(trials: pa.Table) -> pa.Table:
    """Every metric that the prompts allow, for each model, benchmark and condition.

    Each is given for the whole benchmark (`category` is null) and for each category. Scored
    trials are averaged within a prompt, then prompts are averaged. Unknown trials are counted in
    `missing`, and the intervals take them at their worst.

    Raises UsageError if a trial is repeated, or if rows to be pooled disagree on the judge or
    on what a prompt is.
    """
    return pa.Table.from_pylist([vars(row) for row in score_rows(trials, Labels(trials))], SCORES)


def score_rows(trials: pa.Table, labels: Labels) -> list[ScoreRow]:
    found = [each for g in gather(trials) for each in estimates(g, g.keys, g.prompts)]
    rows = [
        ScoreRow(
            **each.keys,
            **limits,
            estimate=each.scored.figure if each.is_scored else None,
            prompts=each.prompts,
            trials=sum(int(side.counts.sum()) for side in each.sides),
            missing=each.missing,
        )
        for each, limits in zip(found, intervals(found), strict=True)
    ]
    return labels.applied(rows)
