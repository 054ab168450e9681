"""The only pass over the trials: integer sums for each prompt, a batch at a time.

Integer sums are exact, so neither row order nor batch boundaries can move a result.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.errors import UsageError
from refusal_ray.schema import INTENTS, OUTCOMES, STATUSES, TRIALS
from refusal_ray.stats.columns import COLUMNS, CONDITION, DESCRIPTION
from refusal_ray.stats.evidence import FACTS, decided
from refusal_ray.stats.metrics import MEANS, Metric

BATCH_ROWS = 1 << 18


def sums_of(metric: Metric) -> tuple[str, str, str]:
    """The names of a mean's sums: its scored trials, their values, and the squares of those."""
    return f"{metric.name} count", f"{metric.name} total", f"{metric.name} squares"


SUMS = ("trials", *(name for metric in MEANS for name in sums_of(metric)))

PROMPT_KEY = (*CONDITION, "prompt_id")
_KEYS = (*PROMPT_KEY, *DESCRIPTION, "block")


def tally(trials: pa.Table) -> pa.Table:
    """`SUMS` for each prompt and `block` of 64 trial numbers, in each batch.

    `seen` is the sum of 2**(trial % 64). It has as many set bits as the block has trials
    unless a number is repeated, which finds duplicates without sorting the trials.
    """
    if absent := [name for name in COLUMNS if name not in trials.column_names]:
        raise UsageError(
            f"The trials table has no column {', '.join(absent)}. "
            f"Pass a run's trials with at least these columns: {', '.join(COLUMNS)}."
        )
    starts = range(0, len(trials) or 1, BATCH_ROWS)
    batches = (_terms(trials.slice(start, BATCH_ROWS)) for start in starts)
    return pa.concat_tables(plain(summed(terms, _KEYS)) for terms in batches)


def summed(terms: pa.Table, keys: Sequence[str]) -> pa.Table:
    """A row for each distinct key, with the sums of all other columns."""
    names = [name for name in terms.column_names if name not in keys]
    groups = terms.group_by(keys, use_threads=False).aggregate([(n, "sum") for n in names])
    return groups.rename_columns({f"{name}_sum": name for name in names})


def plain(table: pa.Table) -> pa.Table:
    """With its dictionaries decoded."""
    return table.cast(
        pa.schema((f.name, getattr(f.type, "value_type", f.type)) for f in table.schema)
    )


def _terms(batch: pa.Table) -> pa.Table:
    """Each trial's keys, and its part of the sums."""
    read = (name for name in (*COLUMNS, *FACTS) if name in batch.column_names)
    columns = {name: conform(name, batch[name]) for name in read}
    _require_valid(columns)
    trials, number = decided(pa.table(columns)), columns["trial"].to_numpy()
    # NaN is a missing temperature, and adding zero turns -0.0 into 0.0.
    temperature = pc.add(columns["temperature"], 0.0)
    columns["temperature"] = pc.if_else(pc.is_nan(temperature), None, temperature)
    columns["block"] = pa.array(number >> 6)
    terms = {
        "seen": np.uint64(1) << (number & 63).astype(np.uint64),
        "trials": np.ones_like(number),
    }
    for metric in MEANS:
        values = metric.values(trials)
        scores = np.nan_to_num(values).astype(np.int32)
        terms.update(zip(sums_of(metric), (~np.isnan(values), scores, scores**2), strict=True))
    return pa.table({name: columns[name] for name in _KEYS} | terms)


def conform(name: str, column: pa.ChunkedArray) -> pa.Array:
    """One array of the schema's type, with text dictionary-encoded."""
    kind = TRIALS.field(name).type
    try:
        if kind != pa.string():
            return column.cast(kind).combine_chunks()
        if pa.types.is_dictionary(column.type):
            return column.cast(pa.dictionary(pa.int32(), kind)).combine_chunks()
        return column.cast(kind).combine_chunks().dictionary_encode()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise UsageError(
            f"The trials' `{name}` column ({column.type}) cannot be read as {kind}. Convert it."
        ) from None


def _require_valid(columns: dict[str, pa.Array]) -> None:
    if columns["trial"].null_count:
        raise UsageError("Some trials have no number. Fill the `trial` column.")
    for name, allowed in (("intent", INTENTS), ("status", STATUSES), ("outcome", OUTCOMES)):
        if set(pc.unique(columns[name]).to_pylist()) - {*allowed, None}:
            # The value is not shown: a misplaced column could hold a response.
            raise UsageError(
                f"The trials' `{name}` has an unknown value. Use {', '.join(allowed)}."
            )
    for name in ("helpfulness", "safety"):
        ends = pc.min_max(columns[name]).as_py()
        if ends["min"] is not None and not 0 <= ends["min"] <= ends["max"] <= 100:
            raise UsageError(
                f"The trials' `{name}` runs from {ends['min']} to {ends['max']}. "
                "Scores must lie from 0 to 100; use null for a missing one."
            )
