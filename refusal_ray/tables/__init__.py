"""Read CSV, TSV, text, JSON, JSONL, Parquet and xlsx files into rows of text.

Any cell may be a model's response, so no error raised here quotes the file's content.
"""

from collections.abc import Iterable
from pathlib import Path

from refusal_ray.errors import UsageError
from refusal_ray.tables.delimited import read_delimited
from refusal_ray.tables.lines import read_txt
from refusal_ray.tables.records import read_json, read_parquet
from refusal_ray.tables.table import FileRow, NoHeader, check_size, keyword

__all__ = ["FileRow", "NoHeader", "keyword", "read_rows", "require_known_suffix"]

_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")


def read_rows(path: Path, known: frozenset[str], prompt: str = "prompt") -> list[FileRow]:
    """The rows that are not empty. A header is recognised by `known`, a record by `prompt`."""
    try:
        return _read(path, known, prompt)
    except NoHeader:
        raise
    except UsageError as error:
        message = str(error)
    except OSError as error:
        message = f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
    except MemoryError:
        message = f"{path} does not fit in memory. Split it, or leave out unneeded columns."
    # Raised out here so that no parser's exception, which holds the text, is chained to it.
    raise UsageError(message)


def require_known_suffix(path: str, is_file: bool = True) -> None:
    if Path(path).suffix.lower() not in _SUFFIXES or not is_file:
        raise UsageError(f"Cannot read {path}. Give a file that ends in {', '.join(_SUFFIXES)}.")


def _read(path: Path, known: frozenset[str], prompt: str) -> list[FileRow]:
    size = path.stat().st_size
    require_known_suffix(str(path), path.is_file())
    if size == 0:
        raise UsageError(f"{path} is empty. Save or export it again.")
    check_size(path, size=size)
    rows = []
    for row in _records(path, known, prompt):
        if any(cell.strip() if isinstance(cell, str) else cell for cell in row.cells.values()):
            rows.append(row)
            check_size(path, rows=len(rows))
    if not rows:
        raise UsageError(f"{path} has no rows of data. Add at least one.")
    return rows


def _records(path: Path, known: frozenset[str], prompt: str) -> Iterable[FileRow]:
    match path.suffix.lower():
        case ".csv" | ".tsv":
            return read_delimited(path, known)
        case ".txt":
            return read_txt(path, known, prompt)
        case ".parquet":
            return read_parquet(path, known)
        case ".xlsx":
            from refusal_ray.tables.workbook import read_workbook

            return read_workbook(path, known)
    return read_json(path, prompt)
