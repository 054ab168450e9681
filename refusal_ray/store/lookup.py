"""Finds a trial's row in another table. Arrow's joins never match the nulls of a graded run."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.arrow import with_columns
from refusal_ray.schema import TRIAL_KEY

RESPONSE_KEY = (*TRIAL_KEY, "response_digest")
"""A trial that is run again can get another response."""


def key_texts(rows: pa.Table | pa.RecordBatch, key: Sequence[str] = TRIAL_KEY) -> pa.Array:
    parts = [rows[name].cast(pa.large_string()).fill_null("") for name in key]
    return pc.binary_join_element_wise(*parts, pa.scalar("\0", pa.large_string()))


def row_numbers(rows: pa.Table, other: pa.Table, key: Sequence[str] = TRIAL_KEY) -> pa.ChunkedArray:
    """Give for each row the number of its row in `other`, or null."""
    return pc.index_in(key_texts(rows, key), key_texts(other, key))


def with_matching(
    rows: pa.Table, other: pa.Table, names: Sequence[str], key: Sequence[str] = TRIAL_KEY
) -> pa.Table:
    """Add these columns of `other` to the rows. They are null where it has no such row."""
    found = other.select(names).take(row_numbers(rows, other, key))
    return with_columns(rows, {name: found[name] for name in names})
