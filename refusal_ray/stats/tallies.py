"""The only pass over the trials: integer sums for each prompt, a batch at a time.

Integer sums are exact, so neither row order nor batch boundaries can move a result.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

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

_KEYS = (*CONDITION, "prompt_id", *DESCRIPTION, "block")


def tally(trials: pa.Table) -> pa.Table:
    """`SUMS` for each prompt and `block` of 64 trial numbers, from a table with rows.

    `seen` is the sum of 2**(trial % 64). It has as many set bits as the block has trials
    unless a number is repeated, which finds duplicates without sorting the trials.
    """
    parts = [
        _tally_batch(trials.slice(start, BATCH_ROWS))
        for start in range(0, trials.num_rows, BATCH_ROWS)
    ]
    if len(parts) == 1:
        return parts[0]
    merged = pa.concat_tables(parts)
    return _sum(
        {name: merged[name].combine_chunks() for name in _KEYS},
        {name: merged[name].to_numpy() for name in (*SUMS, "seen")},
    )


def require_columns(trials: pa.Table) -> None:
    """Refuse a table that is not a trials table."""
    if absent := [name for name in COLUMNS if name not in trials.column_names]:
        raise UsageError(
            f"The trials table has no column {', '.join(absent)}. "
            f"Pass a run's trials with at least these columns: {', '.join(COLUMNS)}."
        )


def _tally_batch(batch: pa.Table) -> pa.Table:
    columns = {name: conform(name, batch[name]) for name in COLUMNS}
    _require_valid(columns)
    facts = {name: conform(name, batch[name]) for name in FACTS if name in batch.column_names}
    terms = _terms(decided(pa.table(columns | facts)))
    if columns["trial"].null_count:
        raise UsageError("Some trials have no number. Fill the `trial` column.")
    number = columns["trial"].to_numpy()
    columns["block"] = pa.array(number >> 6)
    seen = np.int64(1) << (number & 63).astype(np.int64)
    return _sum({name: columns[name] for name in _KEYS}, terms | {"seen": seen})


def _terms(trials: pa.Table) -> dict[str, NDArray[Any]]:
    """Each trial's part of `SUMS`. Those of a block fit into 32 bits."""
    terms: dict[str, NDArray[Any]] = {"trials": np.ones(len(trials), np.int32)}
    for metric in MEANS:
        values = metric.values(trials)
        is_scored = ~np.isnan(values)
        scores = np.where(is_scored, values, 0).astype(np.int32)
        sums = is_scored.astype(np.int32), scores, scores**2
        terms.update(zip(sums_of(metric), sums, strict=True))
    return terms


def _sum(keys: dict[str, pa.Array], terms: dict[str, NDArray[Any]]) -> pa.Table:
    """A group-by that hashes one number a row, which is faster than Arrow's on eleven keys."""
    groups, count = _number_groups(list(keys.values()))
    example = np.empty(count, np.intp)
    example[groups] = np.arange(len(groups))
    sums = {name: np.zeros(count, values.dtype) for name, values in terms.items()}
    for name, values in terms.items():
        np.add.at(sums[name], groups, values)
    return pa.table({name: column.take(example) for name, column in keys.items()} | sums)


def _number_groups(keys: list[pa.Array]) -> tuple[NDArray[np.int64], int]:
    """Read each row's keys as the digits of one number, then number the distinct ones."""
    combined, span = np.zeros(len(keys[0]), np.int64), 1
    for key in keys:
        if key.null_count == len(key):
            continue
        encoded = key.dictionary_encode()
        base = len(encoded.dictionary) + bool(key.null_count)
        if base == 1:
            continue
        if span * base >= 1 << 62:
            combined, span = _renumber(combined)
        combined *= base
        combined += _filled(encoded.indices)
        span *= base
    return _renumber(combined)


def _renumber(numbers: NDArray[np.int64]) -> tuple[NDArray[np.int64], int]:
    encoded = pa.array(numbers).dictionary_encode()
    return encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)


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


def _filled(numbers: pa.Array) -> NDArray[Any]:
    return np.asarray(numbers.fill_null(-1) if numbers.null_count else numbers)


def _require_valid(columns: dict[str, pa.Array]) -> None:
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
