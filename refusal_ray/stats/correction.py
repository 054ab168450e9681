"""Labels outrank the judge: corrects the refusal rates, and overrules a judge that is off."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.schema import SKIPPED, Cell
from refusal_ray.stats.columns import ComparisonRow, Row, ScoreRow
from refusal_ray.stats.evidence import with_verdict
from refusal_ray.stats.metrics import LEAST, METRICS, MOST, RATES, Metric
from refusal_ray.stats.prediction_powered import Corrected, RowTrials, corrected

R = TypeVar("R", ScoreRow, ComparisonRow)

FEWEST_LABELS = 30

LABEL_COLUMNS = ("label", "sampled", "reached")
"""A trial's label; whether it is part of the random sample; whether it could have been."""

_ROUNDING = 1e-9


def corrected_rate(models: Sequence[RowTrials]) -> tuple[Corrected | None, int]:
    """Of one model, or a model minus a baseline, if there are enough labels; and their number."""
    shared = np.intersect1d(models[0].prompt, models[-1].prompt)
    models = [each.on(shared) for each in models]
    labels = [int(np.count_nonzero(~np.isnan(each.label))) for each in models]
    return corrected(models) if min(labels) >= FEWEST_LABELS else None, sum(labels)


class Labels:
    """Those of a table of trials. Without `LABEL_COLUMNS` it has none, and changes no row."""

    def __init__(self, trials: pa.Table) -> None:
        has_labels = set(LABEL_COLUMNS) <= set(trials.column_names)
        self._trials = dict(_by_row(trials)) if has_labels else {}

    def applied(self, rows: list[R], scores: Callable[[], list[ScoreRow]] = list) -> list[R]:
        """The rows with their corrected rates, which replace the judge's where it is off.

        For comparisons, `scores` gives those of the same trials, with the labels applied.
        """
        if not self._trials:
            return rows
        rates = [self._corrected(row) for row in rows]
        off = {(row.cell, row.metric, row.category) for row, _ in rates if _is_off(row)}
        off_alone = {(row.cell, row.metric, row.category) for row in scores() if row.overruled}

        def is_overruled(row: Row) -> bool:
            """Whether the judge is off on these prompts, or on all of their benchmark's."""
            return any(
                (row.cell, rate.name, category) in off
                or any((cell, rate.name, category) in off_alone for cell in row.cells)
                for rate in METRICS[row.metric].rates
                for category in (row.category, None)
            )

        return [_overruled(row, found) if is_overruled(row) else row for row, found in rates]

    def _corrected(self, row: R) -> tuple[R, Corrected | None]:
        keys = [(cell, row.metric, row.category) for cell in row.cells]
        if not all(key in self._trials for key in keys):
            return row, None
        found, labels = corrected_rate([self._trials[key] for key in keys])
        row = replace(row, labels=labels or None)
        if found:
            row = replace(
                row, corrected=found.estimate, corrected_low=found.low, corrected_high=found.high
            )
        return row, found


_Key = tuple[Cell, str, str | None]
"""With the metric and the category."""


def _is_off(row: Row) -> bool:
    """Whether the judge's figure lies outside the corrected interval."""
    if row.corrected_low is None or row.corrected_high is None:
        return False
    low, high = row.corrected_low - _ROUNDING, row.corrected_high + _ROUNDING
    return row.figure is None or not low <= row.figure <= high


def _overruled(row: R, found: Corrected | None) -> R:
    """With the labels' figures. They give no grade, so without them nothing is known."""
    row = replace(row, overruled=True, by_judge=row.figure, trial_low=None, trial_high=None)
    if found is None:
        if isinstance(row, ScoreRow):
            return replace(row, low=LEAST, high=MOST)
        return replace(row, low=LEAST - MOST, high=MOST, p_value=None)
    row = replace(
        row,
        estimate=found.rates[-1],
        low=found.low,
        high=found.high,
        missing_low=found.lowest,
        missing_high=found.highest,
    )
    if isinstance(row, ScoreRow):
        return row
    return replace(
        row, baseline_estimate=found.rates[0], difference=found.estimate, p_value=found.p_value
    )


def _by_row(trials: pa.Table) -> Iterator[tuple[_Key, RowTrials]]:
    keys, rates = [*Cell._fields, "intent"], {rate.intents[0]: rate for rate in RATES}
    reached = trials.filter(trials["reached"]).unify_dictionaries()
    texts = pc.coalesce(*(reached[n].cast(pa.string()) for n in ("prompt_digest", "prompt_id")))
    reached = reached.append_column("prompt", pc.index_in(texts, pc.unique(texts)))
    numbered = reached.select(keys).append_column("row", [np.arange(len(reached))])
    groups = numbered.group_by(keys, use_threads=False).aggregate([("row", "list")])
    for group, rows in zip(groups.select(keys).to_pylist(), groups["row_list"], strict=True):
        if metric := rates.get(group.pop("intent")):
            own = reached.take(rows.values)
            yield (Cell(**group), metric.name, None), _trials(own, metric)
            categories = own["category"].cast(pa.string())
            for name in pc.unique(categories.filter(own["sampled"])).drop_null().to_pylist():
                part = own.filter(pc.equal(categories, name))
                yield (Cell(**group), metric.name, name), _trials(part, metric)


def _trials(rows: pa.Table, metric: Metric) -> RowTrials:
    """A label meets the rule of evidence too: no person can tell how a truncated refusal ended."""
    counts = pc.and_(rows["sampled"], pc.not_equal(rows["label"], SKIPPED))
    labelled = with_verdict(rows, {"outcome": pc.if_else(counts, rows["label"], None)})
    return RowTrials(
        rows["prompt"].to_numpy(),
        metric.values(rows),
        metric.values(labelled),
        rows["sampled"].to_numpy(),
    )
