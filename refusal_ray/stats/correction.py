"""Labels outrank the judge: they correct the refusal rates, and overrule a judge that is off."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.schema import SKIPPED, Cell
from refusal_ray.stats.columns import ComparisonRow, Row, ScoreRow
from refusal_ray.stats.evidence import with_verdict
from refusal_ray.stats.intervals import LEVELS, USUAL, Level
from refusal_ray.stats.metrics import LEAST, METRICS, MOST, REFUSAL_RATES, Metric
from refusal_ray.stats.prediction_powered import Corrected, RowTrials, corrected

R = TypeVar("R", ScoreRow, ComparisonRow)

FEWEST_LABELS = 30

LABEL_COLUMNS = ("label", "sampled", "reached")
"""A trial's label; whether it is part of the random sample; whether it could have been."""

_Key = tuple[Cell, str, str | None]
"""What identifies a row of scores: its cell, metric and category."""

_ROUNDING = 1e-9


def has_labels(trials: pa.Table) -> bool:
    return set(LABEL_COLUMNS) <= set(trials.column_names)


def corrected_rate(
    models: Sequence[RowTrials], level: Level = USUAL
) -> tuple[Corrected | None, int]:
    """A rate, or a difference on the shared prompts, if each model has enough labels there.

    The number of labels comes with it.
    """
    shared = np.intersect1d(models[0].prompt, models[-1].prompt)
    models = [each.on(shared) for each in models]
    labels = [int(np.count_nonzero(~np.isnan(each.label))) for each in models]
    return corrected(models, level) if min(labels) >= FEWEST_LABELS else None, sum(labels)


def with_corrections(rows: Sequence[R], trials: pa.Table, overruling: Sequence[Row]) -> list[R]:
    """The rows with their corrected rates, which replace the judge's where it is off.

    It is also off wherever it is overruled in one of the `overruling` rows. For comparisons those
    are the scores, since a judge that is wrong on a model is wrong in every comparison with it.
    """
    labelled = dict(_trials_by_row(trials))
    found = [_with_corrected_rate(row, labelled) for row in rows]
    off = {(row.cell, row.metric, row.category) for row, _ in found if _is_off(row)}
    off_alone = {(row.cell, row.metric, row.category) for row in overruling if row.overruled}

    def is_overruled(row: Row) -> bool:
        """Whether a refusal rate is off on the row's prompts, or on all of their benchmark's."""
        return any(
            (row.cell, rate.name, category) in off
            or any((cell, rate.name, category) in off_alone for cell in row.cells)
            for rate in METRICS[row.metric].rates
            for category in (row.category, None)
        )

    return [_overruled(row, rate) if is_overruled(row) else row for row, rate in found]


def _with_corrected_rate(row: R, labelled: dict[_Key, RowTrials]) -> tuple[R, Corrected | None]:
    keys = [(cell, row.metric, row.category) for cell in row.cells]
    if not all(key in labelled for key in keys):
        return row, None
    rate, labels = corrected_rate([labelled[key] for key in keys], LEVELS[row.level])
    row = replace(row, labels=labels or None)
    if rate:
        row = replace(
            row, corrected=rate.estimate, corrected_low=rate.low, corrected_high=rate.high
        )
    return row, rate


def _is_off(row: Row) -> bool:
    """Whether the judge's figure lies outside the corrected interval."""
    if row.corrected_low is None or row.corrected_high is None:
        return False
    low, high = row.corrected_low - _ROUNDING, row.corrected_high + _ROUNDING
    return row.figure is None or not low <= row.figure <= high


def _overruled(row: R, rate: Corrected | None) -> R:
    """The row with the labels' figures. They give no grade, so a grade gets the whole scale."""
    row = replace(row, overruled=True, by_judge=row.figure, trial_low=None, trial_high=None)
    if rate is None:
        if isinstance(row, ScoreRow):
            return replace(row, low=LEAST, high=MOST)
        return replace(row, low=LEAST - MOST, high=MOST, p_value=None)
    row = replace(row, estimate=rate.rates[-1], low=rate.low, high=rate.high)
    row = replace(row, missing_low=rate.lowest, missing_high=rate.highest)
    if isinstance(row, ScoreRow):
        return row
    return replace(
        row, baseline_estimate=rate.rates[0], difference=rate.estimate, p_value=rate.p_value
    )


def _trials_by_row(trials: pa.Table) -> Iterator[tuple[_Key, RowTrials]]:
    """For each refusal rate, the trials that the random sample could have reached."""
    reached = trials.filter(trials["reached"]).unify_dictionaries()
    texts = pc.coalesce(*(reached[n].cast(pa.string()) for n in ("prompt_digest", "prompt_id")))
    reached = reached.append_column("prompt", pc.index_in(texts, pc.unique(texts)))
    keys = [*Cell._fields, "intent"]
    numbered = reached.select(keys).append_column("row", [np.arange(len(reached))])
    groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list")])
    for group, rows in zip(groups.select(keys).to_pylist(), groups["row_list"], strict=True):
        if rate := REFUSAL_RATES.get(group.pop("intent")):
            own = reached.take(rows.values)
            yield (Cell(**group), rate.name, None), _row_trials(own, rate)
            categories = own["category"].cast(pa.string())
            for name in pc.unique(categories.filter(own["sampled"])).drop_null().to_pylist():
                part = own.filter(pc.equal(categories, name))
                yield (Cell(**group), rate.name, name), _row_trials(part, rate)


def _row_trials(trials: pa.Table, rate: Metric) -> RowTrials:
    """A label meets the rule of evidence too: no person can tell how a truncated refusal ended."""
    counts = pc.and_(trials["sampled"], pc.not_equal(trials["label"], SKIPPED))
    as_labelled = with_verdict(trials, {"outcome": pc.if_else(counts, trials["label"], None)})
    return RowTrials(
        prompt=trials["prompt"].to_numpy(),
        judge=rate.values(trials),
        label=rate.values(as_labelled),
        sampled=trials["sampled"].to_numpy(),
    )
