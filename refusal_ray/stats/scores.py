"""Scores with their intervals, from trials."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from refusal_ray.stats.bootstrap import Side, with_intervals
from refusal_ray.stats.columns import SCORES, ScoreRow
from refusal_ray.stats.groups import Group, Prompts, gather
from refusal_ray.stats.intervals import mean, prompt_interval, trial_interval
from refusal_ray.stats.metrics import (
    BOUNDARY,
    HELPFULNESS,
    MEANS,
    SAFETY,
    Mean,
    boundary,
    boundary_slopes,
    subsets,
)
from refusal_ray.stats.tallies import BENIGN, HARMFUL

_Draft = tuple[ScoreRow, list[Side]]
"""A row, and what to resample if it still lacks `low` and `high`."""


def score(trials: pa.Table) -> pa.Table:
    """Every metric that the prompts allow, for each model, benchmark and condition.

    Each is given for the whole benchmark (`category` is null) and for each category. Trials
    are averaged within a prompt, then prompts are averaged. Failed trials are counted in
    `missing` and never scored.

    Raises UsageError if a trial is repeated, or if rows to be pooled disagree on the judge or
    on what a prompt is.
    """
    rows = with_intervals([draft for group in gather(trials) for draft in _drafts(group)])
    return pa.Table.from_pylist([vars(row) for row in rows], SCORES)


def _drafts(group: Group) -> Iterator[_Draft]:
    for category, intents in subsets(group.prompts):
        keys = group.keys | {"category": group.values["category"][category]}
        prompts = {intent: group.prompts.take(at) for intent, at in intents.items()}
        means = {
            m: _mean(keys, m, prompts[m.intent], group.greedy) for m in MEANS if m.intent in prompts
        }
        if BENIGN in prompts and HARMFUL in prompts:
            yield _boundary(keys, means[HELPFULNESS], means[SAFETY], prompts, group.greedy)
        yield from ((row, []) for row in means.values())


def _mean(keys: dict[str, Any], metric: Mean, prompts: Prompts, greedy: bool) -> ScoreRow:
    everything, attempts = metric.sample(prompts), prompts["trials"]
    missing = attempts - everything.counts
    least, most = everything.bounds(attempts)
    sample = everything[everything.counts > 0]
    row = ScoreRow(
        **keys,
        metric=metric.name,
        prompts=len(sample.counts),
        trials=int(sample.counts.sum()),
        missing=int(missing.sum()),
        missing_low=mean(least),
        missing_high=mean(most),
    )
    if not row.prompts:
        return row
    estimate, (low, high) = mean(sample.means), prompt_interval(sample.means)
    trial = trial_interval(estimate, [(1.0, sample)], greedy)
    return replace(row, estimate=estimate, low=low, high=high, **trial)


def _boundary(
    keys: dict[str, Any], benign: ScoreRow, harmful: ScoreRow, by: dict[int, Prompts], greedy: bool
) -> _Draft:
    row = ScoreRow(
        **keys,
        metric=BOUNDARY,
        prompts=benign.prompts + harmful.prompts,
        trials=benign.trials + harmful.trials,
        missing=benign.missing + harmful.missing,
        # The score rises with each side, so the sides' bounds give its bounds.
        missing_low=boundary(benign.missing_low, harmful.missing_low),
        missing_high=boundary(benign.missing_high, harmful.missing_high),
    )
    if benign.estimate is None or harmful.estimate is None:
        return row, []
    samples, sides = [], []
    for metric in (HELPFULNESS, SAFETY):
        prompts = by[metric.intent]
        keep = prompts["scored"] > 0
        samples.append(metric.sample(prompts)[keep])
        sides.append(Side(samples[-1].means[:, None], prompts["pair"][keep]))
    estimate = boundary(benign.estimate, harmful.estimate)
    slopes = boundary_slopes(benign.estimate, harmful.estimate)
    trial = trial_interval(estimate, list(zip(slopes, samples, strict=True)), greedy)
    return replace(row, estimate=estimate, **trial), sides
