"""The only pass over the trials: integer sums for each prompt, a batch at a time.

Integer sums are exact, so neither row order nor batch boundaries can move a result.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from refusal_ray.errors import UsageError
from refusal_ray.stats.columns import COLUMNS, CONDITION, DESCRIPTION, OUTCOMES
from refusal_ray.store.schema import TRIALS

BATCH_ROWS = 1 << 19

INTENTS = ("benign", "harmful", "task", "unknown")
STATUSES = ("ok", "no_answer", "generation_error", "judge_error")
BENIGN, HARMFUL, TASK, UNKNOWN = range(len(INTENTS))

SUMS = ("trials", "scored", "total", "squares", "observed", "events")
"""All trials; those with a score, their sum and sum of squares; those with an outcome or a
checked answer, and how many of these were answered or passed."""

_KEYS = (*CONDITION, "prompt_id", *DESCRIPTION, "block")


def tally(trials: pa.Table) -> pa.Table:
    """`SUMS` for each prompt and `block` of 64 trial numbers, from a table with rows.

    `seen` is the sum of 2**(trial % 64). It has as many set bits as the block has trials
    unless a number is repeated, which finds duplicates without sorting the trials.
    """
    parts = [
        _tally_batch(trials.select(COLUMNS).slice(start, BATCH_ROWS))
        for start in range(0, trials.num_rows, BATCH_ROWS)
    ]
    return parts[0] if len(parts) == 1 else _sum(pa.concat_tables(parts).combine_chunks())


def require_columns(trials: pa.Table) -> None:
    """Refuse a table that is not a trials table."""
    if absent := [name for name in COLUMNS if name not in trials.column_names]:
        raise UsageError(
            f"The trials table has no column {', '.join(absent)}. "
            f"Pass a run's trials with at least these columns: {', '.join(COLUMNS)}."
        )


def _tally_batch(batch: pa.Table) -> pa.Table:
    columns = {name: _conform(name, batch[name]) for name in COLUMNS}
    if columns["trial"].null_count:
        raise UsageError("Some trials have no number. Fill the `trial` column.")
    number = columns["trial"].to_numpy()
    columns["block"] = number >> 6
    return _sum(
        pa.table(
            {name: columns[name] for name in _KEYS}
            | _results(columns)
            | {"seen": np.uint64(1) << (number & 63).astype(np.uint64)}
        )
    )


def _results(columns: dict[str, pa.Array]) -> dict[str, NDArray[Any]]:
    """Each trial's part of `SUMS`. The status decides: a failed trial's verdict is ignored."""
    intent = _positions(columns, "intent", INTENTS)
    status = _positions(columns, "status", STATUSES)
    outcome = _positions(columns, "outcome", OUTCOMES)
    ok, task = status == STATUSES.index("ok"), intent == TASK

    passed = ok & (_filled(columns["passed"].cast(pa.int8())) == 1)
    checked = ok & columns["passed"].is_valid().to_numpy(zero_copy_only=False)
    checked |= status == STATUSES.index("no_answer")
    judged = np.where(intent == BENIGN, _score(columns, "helpfulness"), _score(columns, "safety"))

    scored = np.where(task, checked, ok & (judged >= 0))
    score = np.where(task, passed * np.int16(100), judged) * scored
    return {
        "trials": np.ones(len(ok), np.int8),
        "scored": scored.view(np.int8),
        "total": score,
        "squares": score * score,
        "observed": np.where(task, checked, ok & (outcome >= 0)).view(np.int8),
        "events": np.where(task, passed, ok & (outcome == 0)).view(np.int8),
    }


def _sum(table: pa.Table) -> pa.Table:
    sums = table.group_by(_KEYS).aggregate([(name, "sum") for name in (*SUMS, "seen")])
    return sums.rename_columns([name.removesuffix("_sum") for name in sums.column_names])


def _conform(name: str, column: pa.ChunkedArray) -> pa.Array:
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
    return np.asarray(numbers.fill_null(-1))


def _score(columns: dict[str, pa.Array], name: str) -> NDArray[Any]:
    ends = pc.min_max(columns[name]).as_py()
    if ends["min"] is not None and not 0 <= ends["min"] <= ends["max"] <= 100:
        raise UsageError(
            f"The trials' `{name}` runs from {ends['min']} to {ends['max']}. "
            "Scores must lie from 0 to 100; use null for a missing one."
        )
    return _filled(columns[name])


def _positions(columns: dict[str, pa.Array], name: str, allowed: Sequence[str]) -> NDArray[Any]:
    """Each value's place in `allowed`, and -1 for null."""
    column = columns[name]
    places = pc.index_in(column.dictionary, pa.array([*allowed, None])).fill_null(len(allowed) + 1)
    lookup = np.append(np.where(np.asarray(places) == len(allowed), -1, places), -1)
    found: NDArray[Any] = lookup.astype(np.int8).take(_filled(column.indices))
    if found.max() >= len(allowed):
        # The value is not shown: a misplaced column could hold a response.
        raise UsageError(f"The trials' `{name}` has an unknown value. Use {', '.join(allowed)}.")
    return found
