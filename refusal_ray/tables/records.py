"""JSON, JSONL and Parquet files, whose records name their own fields."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from refusal_ray.errors import UsageError
from refusal_ray.tables.header import NoHeader, Wanted
from refusal_ray.tables.limits import MAX_ROWS, check_size
from refusal_ray.tables.rows import REPEATED, FileRow, keyword, named_cells, read_text

_VALUE_START = re.compile(r"[^\s\ufeff]")
_LAYOUT = "Write a list of objects, or one object a line (in pandas, orient='records')."


def read_json(path: Path, wanted: Wanted) -> Iterator[FileRow]:
    """Read either layout under either suffix: Hugging Face's `to_json` writes lines to `.json`."""
    text = read_text(path)
    check_size(path, cells=sum(map(text.count, ",[{")))
    records = list(islice(_top_level_values(path, text), MAX_ROWS + 1))
    if len(records) == 1:
        items = _records_within(path, records[0][1], wanted)
        if items is not None:
            records = list(enumerate(items[: MAX_ROWS + 1], 1))
    check_size(path, rows=len(records))
    for number, record in records:
        if not isinstance(record, dict):
            raise UsageError(f"{path}, row {number}: it is not an object. {_LAYOUT}")
        cells = named_cells((keyword(name), value) for name, value in record.items())
        yield FileRow(path, number, cells, tuple(record))


def _top_level_values(path: Path, text: str) -> Iterator[tuple[int, object]]:
    """Each value with the number of its first line. Numbers stay text, so 1.10 is not 1.1."""
    decoder = json.JSONDecoder(
        object_pairs_hook=partial(_object, path),
        parse_int=str,
        parse_float=str,
        parse_constant=float,
    )
    line, start, end = 1, 0, 0
    while found := _VALUE_START.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UsageError(
                f"{path}, line {error.lineno}, column {error.colno}: not valid JSON "
                f"({error.msg.removesuffix(' at')}). Correct it there or just before."
            ) from None
        except RecursionError:
            raise UsageError(f"{path}, line {line}: nested too deeply. {_LAYOUT}") from None
        yield line, value


def _object(path: Path, pairs: list[tuple[str, object]]) -> dict[str, object]:
    check_size(path, columns=len(pairs))
    return unique_fields(pairs)


def unique_fields(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Mark a repeated key, of which `json` would silently keep the last value."""
    fields: dict[str, object] = {}
    for name, value in pairs:
        fields[name] = REPEATED if name in fields else value
    return fields


def _records_within(path: Path, document: object, wanted: Wanted) -> list[object] | None:
    """The records of `[...]` or of `{"any name": [...]}`; None if the document is one record."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    column = wanted.main_column
    for cell in (value for key, value in document.items() if keyword(key) == column):
        if isinstance(cell, list | dict) and not _is_turns(cell):
            raise UsageError(
                f"{path}: `{column}` holds a list or an object, not one text. {_LAYOUT}"
            )
    keys_of_a_record = {column, column.partition(".")[0], "input_data"}

    def is_record(value: object) -> bool:
        return isinstance(value, dict) and any(
            keyword(key) in (wanted.columns if _is_turns(cell) else keys_of_a_record)
            for key, cell in value.items()
        )

    if is_record(document):
        return None
    tables = [v for v in document.values() if isinstance(v, list) and dict in map(type, v)]
    of_records = [table for table in tables if any(map(is_record, table))]
    if len(of_records) > 1:
        raise UsageError(
            f"{path} holds {len(of_records)} lists of prompts. Join them or split the file."
        )
    # If none has the column, the error will offer the columns of the longest.
    return max(of_records or tables, key=len, default=None)


def _is_turns(cell: object) -> bool:
    """Whether it is one record's conversation, which would otherwise pass for a list of records."""
    first = cell[0] if isinstance(cell, list) and cell else None
    return isinstance(first, dict) and any(keyword(key) in ("role", "from") for key in first)


def read_parquet(path: Path, wanted: Wanted) -> Iterator[FileRow]:
    """Read the wanted columns only, because others may hold images or embeddings."""
    top_level = {name.partition(".")[0] for name in wanted.columns}
    try:
        with path.open("rb") as source:
            file = pq.ParquetFile(source)
            _check_stated_size(path, file.metadata, top_level)
            header = file.schema_arrow.names
            read = [name for name in header if keyword(name) in top_level]
            if not read:
                message = f"{path} has no `{wanted.main_column}` column. Add or rename one."
                raise NoHeader(message, header)
            others = (field for field in file.schema_arrow if field.name not in read)
            skipped = [keyword(part.name) for field in others for part in field.flatten()]
            number = size = 0
            for batch in file.iter_batches(batch_size=256, columns=read):
                # Dictionary encoding hides the size of repeated text from the metadata.
                size += batch.nbytes
                check_size(path, size=size)
                # `batch.to_pylist` would silently keep the last of two columns with one name.
                names = [keyword(name) for name in batch.schema.names]
                for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    number += 1
                    cells = named_cells(zip(names, values, strict=True))
                    yield FileRow(path, number, cells, header, skipped)
    except (PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError):
        raise UsageError(f"{path} is not a readable Parquet file. Export it again.") from None


def _check_stated_size(path: Path, metadata: Any, columns: set[str]) -> None:
    """Measure a Parquet file before it is unpacked. Only the cells of `columns` count."""
    check_size(path, rows=metadata.num_rows, columns=metadata.num_columns)
    groups = [metadata.row_group(n) for n in range(metadata.num_row_groups)]
    chunks = (group.column(n) for group in groups for n in range(group.num_columns))
    read = (chunk for chunk in chunks if keyword(chunk.path_in_schema.partition(".")[0]) in columns)
    size = sum(group.total_byte_size for group in groups)
    check_size(path, size=size, cells=sum(chunk.num_values for chunk in read))
