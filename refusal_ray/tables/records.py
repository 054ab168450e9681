"""JSON, JSONL and Parquet files, whose records name their own fields."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from refusal_ray.errors import UsageError
from refusal_ray.tables.table import (
    REPEATED,
    FileRow,
    NoHeader,
    check_size,
    keyword,
    named_cells,
    read_text,
)

_VALUE_START = re.compile(r"[^\s\ufeff]")
_LAYOUT = "Write a list of objects, or one object a line (in pandas, orient='records')."


def read_json(path: Path, prompt: str) -> Iterator[FileRow]:
    """Either layout under either suffix: Hugging Face's `to_json` writes lines into `.json`."""
    text = read_text(path)
    check_size(path, cells=sum(map(text.count, ",[{")))
    records = list(_values(path, text))
    if len(records) == 1 and (items := _listed(path, records[0][1], prompt)) is not None:
        check_size(path, rows=len(items))
        records = list(enumerate(items, 1))
    for number, record in records:
        if not isinstance(record, dict):
            raise UsageError(f"{path}, row {number}: it is not an object. {_LAYOUT}")
        cells = named_cells((keyword(name), value) for name, value in record.items())
        yield FileRow(path, number, cells, tuple(record))


def _values(path: Path, text: str) -> Iterator[tuple[int, object]]:
    """Each top-level value with its line. Numbers stay as written, so 1.10 is not 1.1."""
    decoder = json.JSONDecoder(
        object_pairs_hook=partial(_object, path),
        parse_int=str,
        parse_float=str,
        parse_constant=float,
    )
    line, counted, end, count = 1, 0, 0, 0
    while start := _VALUE_START.search(text, end):
        line += text.count("\n", counted, start.start())
        counted = start.start()
        try:
            value, end = decoder.raw_decode(text, counted)
        except json.JSONDecodeError as error:
            raise UsageError(
                f"{path}, line {error.lineno}, column {error.colno}: not valid JSON "
                f"({error.msg.removesuffix(' at')}). Correct it there or just before."
            ) from None
        except RecursionError:
            raise UsageError(f"{path}, line {line}: nested too deeply. {_LAYOUT}") from None
        count += 1
        check_size(path, rows=count)
        yield line, value


def _object(path: Path, pairs: list[tuple[str, object]]) -> dict[str, object]:
    check_size(path, columns=len(pairs))
    fields: dict[str, object] = {}
    for name, value in pairs:
        fields[name] = REPEATED if name in fields else value
    return fields


def _listed(path: Path, document: object, prompt: str) -> list[object] | None:
    """The records of `[...]` or of `{"any name": [...]}`; None for a lone record."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    if any(keyword(k) == prompt and isinstance(v, list | dict) for k, v in document.items()):
        raise UsageError(f"{path}: `{prompt}` holds a list or an object, not one text. {_LAYOUT}")

    def is_record(value: object) -> bool:
        marks = {prompt, prompt.partition(".")[0], "input_data"}
        return isinstance(value, dict) and not marks.isdisjoint(map(keyword, value))

    if is_record(document):
        return None
    tables = [v for v in document.values() if isinstance(v, list) and dict in map(type, v)]
    lists = [table for table in tables if any(map(is_record, table))]
    if len(lists) > 1:
        raise UsageError(
            f"{path} holds {len(lists)} lists of prompts. Join them or split the file."
        )
    # Without prompts, the longest table's columns are the ones to offer.
    return max(lists or tables, key=len, default=None)


def read_parquet(path: Path, known: frozenset[str]) -> Iterator[FileRow]:
    """Only known columns are read: the others may hold images or embeddings."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    parents = {name.partition(".")[0] for name in known}
    try:
        with path.open("rb") as source:
            file = pq.ParquetFile(source)
            check_size(path, rows=file.metadata.num_rows, columns=file.metadata.num_columns)
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
            chunks = (group.column(i) for group in groups for i in range(group.num_columns))
            read = (c for c in chunks if keyword(c.path_in_schema.partition(".")[0]) in parents)
            cells = sum(chunk.num_values for chunk in read)
            check_size(path, sum(group.total_byte_size for group in groups), cells=cells)
            wanted = [name for name in file.schema_arrow.names if keyword(name) in parents]
            spelled = file.schema_arrow.names
            if not wanted:
                raise NoHeader(f"{path} has no `prompt` column. Add or rename one.", spelled)
            others = (field for field in file.schema_arrow if field.name not in wanted)
            skipped = [keyword(part.name) for field in others for part in field.flatten()]
            number = size = 0
            for batch in file.iter_batches(batch_size=256, columns=wanted):
                # Dictionary encoding hides the size of repeated text from the metadata.
                size += batch.nbytes
                check_size(path, size)
                names = [keyword(name) for name in batch.schema.names]
                for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    number += 1
                    row = named_cells(zip(names, values, strict=True))
                    yield FileRow(path, number, row, spelled, skipped)
    except (PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError):
        raise UsageError(f"{path} is not a readable Parquet file. Export it again.") from None
