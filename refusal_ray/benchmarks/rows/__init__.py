"""Read CSV, TSV, JSON, JSONL, Parquet and xlsx files into rows of text.

Any cell may be a model's response, so no error raised here quotes the file's content.
"""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from refusal_ray.benchmarks.rows.delimited import read_delimited
from refusal_ray.benchmarks.rows.records import read_json, read_parquet
from refusal_ray.benchmarks.rows.table import FileRow, check_size, keyword
from refusal_ray.benchmarks.rows.workbook import read_workbook
from refusal_ray.errors import UsageError

__all__ = ["READERS", "FileRow", "keyword", "read_rows"]

READERS: Mapping[str, Callable[[Path, frozenset[str]], Iterable[FileRow]]] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".json": lambda path, _: read_json(path),
    ".jsonl": lambda path, _: read_json(path),
    ".ndjson": lambda path, _: read_json(path),
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
}


def read_rows(path: Path, known: frozenset[str]) -> list[FileRow]:
    """The rows that are not empty. `known` names the columns by which a header is recognised."""
    try:
        return _read(path, known)
    except UsageError as error:
        message = str(error)
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
    except MemoryError:
        message = f"{path} does not fit in memory. Split it, or leave out unneeded columns."
    # Raised out here so that no parser's exception, which holds the text, is chained to it.
    raise UsageError(message)


def _read(path: Path, known: frozenset[str]) -> list[FileRow]:
    size = path.stat().st_size
    reader = READERS.get(path.suffix.lower())
    if reader is None or not path.is_file():
        raise UsageError(f"Cannot read {path}. Give a file that ends in {', '.join(READERS)}.")
    if size == 0:
        raise UsageError(f"{path} is empty. Save or export it again.")
    check_size(path, size=size)
    rows = []
    for row in reader(path, known):
        if any(cell.strip() if isinstance(cell, str) else cell for cell in row.cells.values()):
            rows.append(row)
            check_size(path, rows=len(rows))
    if not rows:
        raise UsageError(f"{path} has no rows of data. Add at least one.")
    return rows
