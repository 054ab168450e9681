"""Small operations on Arrow tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Flags = NDArray[np.bool_]


def is_one_of(table: pa.Table, name: str, *values: Any) -> Flags:
    """For each row, whether this column has one of these values. An absent column has none."""
    if not values or name not in table.column_names or table[name].null_count == len(table):
        return np.zeros(len(table), bool)
    column, wanted = pa.chunked_array(table[name]), pa.array(values)
    if not pa.types.is_dictionary(column.type):
        return np.asarray(pc.is_in(column, wanted))
    # Given the column itself, is_in would decode every row.
    found = [pc.is_in(chunk.dictionary, wanted).take(chunk.indices) for chunk in column.chunks]
    return np.asarray(pa.chunked_array(found).fill_null(False))


def as_floats(table: pa.Table, name: str) -> NDArray[np.float64]:
    """A column, with NaN for null."""
    return np.asarray(table[name].cast(pa.float64()))


def with_columns(table: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """The table with these columns added, or put in place of those with their names."""
    return pa.table({name: table[name] for name in table.column_names} | dict(columns))


def row_counts(table: pa.Table) -> dict[tuple[Any, ...], int]:
    """How often each distinct row occurs."""
    keys = table.column_names
    groups = table.unify_dictionaries().group_by(keys).aggregate([([], "count_all")])
    return {tuple(row[key] for key in keys): row["count_all"] for row in groups.to_pylist()}
