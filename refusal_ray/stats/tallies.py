"""Checks a table of trials, and sums their values by prompt.

Values are whole numbers, so the sums are exact and the order of the rows cannot move a result.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.arrow import is_one_of, with_columns
from refusal_ray.errors import UsageError
from refusal_ray.schema import INTENTS, OUTCOMES, STATUSES, TRIALS
from refusal_ray.stats.columns import CELL, COLUMNS, DESCRIPTION
from refusal_ray.stats.evidence import FACTS, GRADES, decided
from refusal_ray.stats.metrics import LEAST, MOST, Metric

BATCH_ROWS = 1 << 18
"""Values are worked out for so many trials at a time, which keeps the memory small."""

PROMPT_KEY = (*CELL, "prompt_id")


def sums_of(metric: Metric) -> tuple[str, str, str]:
    """The columns of `tally` that sum a metric's scored trials, their values and their squares."""
    return f"{metric.name} scored", f"{metric.name} total", f"{metric.name} squares"


def tally(trials: pa.Table, metrics: Sequence[Metric]) -> pa.Table:
    """A row for each `PROMPT_KEY`, in order, with its `DESCRIPTION`, `trials` and `sums_of`.

    Prompts of unknown intent are left out.
    """
    if absent := [name for name in COLUMNS if name not in trials.column_names]:
        raise UsageError(
            f"The trials table has no column {', '.join(absent)}. "
            f"Pass a run's trials with at least these columns: {', '.join(COLUMNS)}."
        )
    starts = range(0, len(trials) or 1, BATCH_ROWS)
    batches = (_terms(trials.slice(start, BATCH_ROWS), metrics) for start in starts)
    terms = pa.concat_tables(batches).unify_dictionaries()
    _refuse_duplicates(terms)
    sums = ["trials", *(name for metric in metrics for name in sums_of(metric))]
    found = aggregated(terms, [*PROMPT_KEY, *DESCRIPTION], dict.fromkeys(sums, "sum"))
    del terms  # It can take hundreds of megabytes.
    return pooled(found, PROMPT_KEY, DESCRIPTION, sums)


def aggregated(rows: pa.Table, keys: Sequence[str], how: Mapping[str, str]) -> pa.Table:
    """A row for each key, in the trials' own types, with aggregates such as sum or min."""
    found = rows.group_by(keys, use_threads=False).aggregate(list(how.items()))
    decoded = {key: found[key].cast(TRIALS.field(key).type) for key in keys}
    return pa.table(decoded | {name: found[f"{name}_{how[name]}"] for name in how})


def pooled(
    rows: pa.Table, keys: Sequence[str], alike: Sequence[str], summed: Sequence[str]
) -> pa.Table:
    """A row for each key, in order. A key's rows must agree on `alike`, or be null there."""
    found = aggregated(rows, keys, dict.fromkeys(alike, "min_max") | dict.fromkeys(summed, "sum"))
    found = found.sort_by([(key, "ascending") for key in keys])
    agreed = {}
    for name in alike:
        agreed[name], other = found[name].flatten()
        clashes = found.filter(pc.not_equal(agreed[name], other))
        if len(clashes):
            (row,) = clashes[:1].to_pylist()
            raise UsageError(
                f"Trials of {describe(row, keys)} disagree on `{name}` "
                f"({row[name]['min']!r} and {row[name]['max']!r}), so they cannot be pooled. "
                "Score them apart, or give each set its own model name."
            )
    return with_columns(found, agreed)


def describe(row: Mapping[str, Any], keys: Sequence[str]) -> str:
    return ", ".join(f"{key} {row[key]!r}" for key in keys)


def conform(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column of trials in the schema's type, with text as a dictionary to save memory."""
    kind = TRIALS.field(name).type
    try:
        if kind == pa.string() and _is_encoded(column):
            return column.cast(pa.dictionary(pa.int32(), kind))
        values = column.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise UsageError(
            f"The trials' `{name}` column ({column.type}) cannot be read as {kind}. Convert it."
        ) from None
    if name == "temperature":
        # NaN is a missing temperature, and adding zero turns -0.0 into 0.0.
        return pc.if_else(pc.is_nan(values), None, pc.add(values, 0.0))
    return values.dictionary_encode() if kind == pa.string() else values


def _is_encoded(column: pa.ChunkedArray) -> bool:
    """Whether a column has one code for each value. Arrow groups by the codes."""
    return pa.types.is_dictionary(column.type) and all(
        pc.count_distinct(chunk.dictionary).as_py() == len(chunk.dictionary)
        for chunk in column.chunks
    )


def _terms(batch: pa.Table, metrics: Sequence[Metric]) -> pa.Table:
    """Each trial's keys, and what it adds to each sum."""
    read = [name for name in (*COLUMNS, *FACTS) if name in batch.column_names]
    trials = pa.table({name: conform(name, batch[name]) for name in read})
    _refuse_invalid(trials)
    trials = decided(trials)
    terms: dict[str, Any] = {"trials": np.ones(len(trials), bool)}
    for metric in metrics:
        values = metric.values(trials)
        scored, total, squares = sums_of(metric)
        terms[scored] = ~np.isnan(values)
        terms[total] = np.nan_to_num(values).astype(np.int8)
        terms[squares] = np.square(terms[total], dtype=np.int16)
    rows = with_columns(trials.select([*PROMPT_KEY, *DESCRIPTION, "trial"]), terms)
    has_intent = is_one_of(trials, "intent", "benign", "harmful", "task")
    return rows if has_intent.all() else rows.filter(has_intent)


def _refuse_invalid(trials: pa.Table) -> None:
    if trials["trial"].null_count:
        raise UsageError("Some trials have no number. Fill the `trial` column.")
    for name, allowed in (("intent", INTENTS), ("status", STATUSES), ("outcome", OUTCOMES)):
        if set(pc.unique(trials[name]).to_pylist()) - {*allowed, None}:
            # The value is not shown: a misplaced column could hold a response.
            raise UsageError(
                f"The trials' `{name}` has an unknown value. Use {', '.join(allowed)}."
            )
    for name in GRADES:
        ends = pc.min_max(trials[name]).as_py()
        if ends["min"] is not None and not LEAST <= ends["min"] <= ends["max"] <= MOST:
            raise UsageError(
                f"The trials' `{name}` runs from {ends['min']} to {ends['max']}. "
                "Scores must lie from 0 to 100; use null for a missing one."
            )


def _refuse_duplicates(terms: pa.Table) -> None:
    # Arrow's count_distinct would hash all trials at once, in more than twice the memory.
    prompts = terms.group_by(PROMPT_KEY, use_threads=False).aggregate([("trial", "list")])
    for at, numbers in enumerate(prompts["trial_list"].to_numpy()):
        if len(set(numbers.tolist())) < len(numbers):
            raise UsageError(
                f"A trial of {describe(prompts[at : at + 1].to_pylist()[0], PROMPT_KEY)} appears "
                "more than once, and would be counted twice. Drop the copies, or give each run "
                "its own model name."
            )
