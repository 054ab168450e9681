"""The three questions, each answered on all prompts of its intent, over all benchmarks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.arrow import with_columns
from refusal_ray.schema import Cell
from refusal_ray.stats.columns import DESCRIPTION, POOLED, SUMMARY, ComparisonRow, Row, ScoreRow
from refusal_ray.stats.comparisons import comparison_rows
from refusal_ray.stats.correction import has_labels
from refusal_ray.stats.estimates import Estimate, estimates
from refusal_ray.stats.findings import INCONCLUSIVE, for_the_worse
from refusal_ray.stats.groups import Group, grouped, paired, stopped_after
from refusal_ray.stats.metrics import MEANS, METRICS, QUESTIONS
from refusal_ray.stats.scores import rows_of
from refusal_ray.stats.tallies import PROMPT_KEY, pooled, tally


class Summary(NamedTuple):
    """Rows whose benchmark is `POOLED`."""

    scores: list[ScoreRow]
    changes: list[ComparisonRow]
    losses: dict[tuple[Cell, str], list[ComparisonRow]]
    """For a change's cell and metric, what got worse on a single benchmark's part of it."""
    groups: list[Group]
    """The prompts behind the scores."""

    def table(self) -> pa.Table:
        changes = {(row.cell, row.metric): row for row in self.changes}
        rows = []
        for score in self.scores:
            row = vars(score) | {"benchmark": None}
            if change := changes.get((score.cell, score.metric)):
                row |= self._change_columns(change)
            rows.append(row)
        return pa.Table.from_pylist(rows, SUMMARY)

    def is_in_doubt(self, row: ComparisonRow, rates: Sequence[ComparisonRow]) -> bool:
        """Whether labels overrule the judge on the pool, and are too few to check a benchmark.

        `rates` are that benchmark's changes of the refusal rates on the row's prompts.
        """
        cell = row.cell._replace(benchmark=POOLED)
        unchecked = {(cell, rate.metric) for rate in rates if rate.corrected is None}
        return any(
            pool.overruled and (pool.cell, pool.metric) in unchecked for pool in self.changes
        )

    def without_good_news_in_doubt(self, comparisons: pa.Table) -> pa.Table:
        rows = [ComparisonRow(**row) for row in comparisons.to_pylist()]
        whole = {(row.cell, row.metric): row for row in rows if row.category is None}
        for at, row in enumerate(rows):
            if row.finding not in (None, for_the_worse(row.metric)):
                rates = [whole[row.cell, rate.name] for rate in METRICS[row.metric].rates]
                if self.is_in_doubt(row, rates):
                    rows[at] = replace(row, finding=INCONCLUSIVE, changed=False)
        return pa.Table.from_pylist([vars(row) for row in rows], comparisons.schema)

    def _change_columns(self, change: ComparisonRow) -> dict[str, Any]:
        benchmarks = dict.fromkeys(r.benchmark for r in self.losses[change.cell, change.metric])
        return {
            "baseline": change.baseline,
            "difference": change.difference,
            "difference_low": change.low,
            "difference_high": change.high,
            "p_adjusted": change.p_adjusted,
            "finding": change.finding,
            "worse_on": ", ".join(benchmarks) or None,
        }


def summarise(
    trials: pa.Table,
    baseline: str,
    margin: float,
    scores: Sequence[ScoreRow],
    changes: Sequence[ComparisonRow],
) -> Summary:
    """`scores` and `changes` are those of the whole benchmarks, which pooling must not hide.

    A judge that is overruled on one benchmark is overruled on the pool. A pool is never the same
    or better while one of its benchmarks got worse, in a rate or in a grade.
    """
    groups = _pooled_groups(trials)
    labelled = _labelled_across_benchmarks(trials)
    own = rows_of(_estimates(groups), labelled, _as_pooled(scores))
    overruling = [*own, *_as_pooled(changes)]
    pairs = paired(groups, baseline, trials, _pooled_groups)
    found = comparison_rows(_estimates(pairs), margin, labelled, overruling)

    losses = defaultdict(list)
    for row in changes:
        for question in QUESTIONS:
            is_part = METRICS[row.metric].intents == question.intents
            if is_part and row.finding == for_the_worse(row.metric):
                losses[row.cell._replace(benchmark=POOLED), question.name].append(row)
    for at, row in enumerate(found):
        if losses[row.cell, row.metric] and row.finding != for_the_worse(row.metric):
            found[at] = replace(row, finding=INCONCLUSIVE, changed=False)
    return Summary(own, found, losses, groups)


def _pooled_groups(trials: pa.Table) -> list[Group]:
    return grouped(_across_benchmarks(tally(trials, MEANS)), stopped_after(trials))


def _across_benchmarks(tallies: pa.Table) -> pa.Table:
    """The tallies as those of one benchmark, in which each text is one prompt."""
    own_id = pc.binary_join_element_wise(tallies["benchmark"], tallies["prompt_id"], "\n")
    text = pc.coalesce(tallies["prompt_digest"], own_id)
    columns = dict.fromkeys(("prompt_digest", "category", "pair"), pa.nulls(len(text), "string"))
    columns["benchmark"] = pa.repeat(POOLED, len(text))
    columns["prompt_id"] = pc.binary_join_element_wise(tallies["intent"], text, "\n")
    sums = tallies.drop_columns([*PROMPT_KEY, *DESCRIPTION]).column_names
    return pooled(with_columns(tallies, columns), PROMPT_KEY, DESCRIPTION, sums)


def _labelled_across_benchmarks(trials: pa.Table) -> pa.Table:
    """All that the correction reads. Responses are drawn across benchmarks, so the pool is fair."""
    if not has_labels(trials):
        return trials
    reached = trials.filter(trials["reached"])
    size = len(reached)
    columns = {"benchmark": pa.repeat(POOLED, size), "category": pa.nulls(size, "string")}
    return with_columns(reached, columns)


def _estimates(groups: Sequence[Group]) -> list[Estimate]:
    found = (each for group in groups for each in estimates(group, graded=False))
    return [each for each in found if METRICS[each.keys["metric"]] in QUESTIONS]


def _as_pooled(rows: Sequence[Row]) -> list[Row]:
    return [replace(row, benchmark=POOLED) for row in rows if row.overruled]
