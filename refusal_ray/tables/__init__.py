"""Read a file in any supported format into rows of text.

Any cell may be a model's response, so no error raised here quotes the file's content.
To add a format, write one reader and list it in `_READERS`.
"""

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import TypeVar

from refusal_ray.errors import UsageError
from refusal_ray.tables.delimited import read_delimited
from refusal_ray.tables.header import NoHeader, Wanted
from refusal_ray.tables.limits import MAX_ROWS, check_size
from refusal_ray.tables.plain_text import read_txt
from refusal_ray.tables.records import read_json, read_parquet
from refusal_ray.tables.rows import FileRow, keyword

__all__ = ["FileRow", "keyword", "read_rows", "require_known_suffix", "safely"]

T = TypeVar("T")


def _read_workbook(path: Path, wanted: Wanted) -> Iterable[FileRow]:
    from refusal_ray.tables.workbook import read_workbook  # openpyxl is slow to import.

    return read_workbook(path, wanted)


_READERS: Mapping[str, Callable[[Path, Wanted], Iterable[FileRow]]] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_txt,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".parquet": read_parquet,
    ".xlsx": _read_workbook,
}


def read_rows(path: Path, columns: frozenset[str], main_column: str = "prompt") -> list[FileRow]:
    """The rows that are not empty. `Wanted` says how the columns are used to find the table."""
    return safely(path, lambda: _filled_rows(path, Wanted(columns, main_column)))


def safely(path: Path, read: Callable[[], T]) -> T:
    """Whatever keeps the file from being read is a UsageError that holds none of its text."""
    try:
        return read()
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
    if Path(path).suffix.lower() not in _READERS or not is_file:
        raise UsageError(f"Cannot read {path}. Give a file that ends in {', '.join(_READERS)}.")


def _filled_rows(path: Path, wanted: Wanted) -> list[FileRow]:
    size = path.stat().st_size
    require_known_suffix(str(path), path.is_file())
    if size == 0:
        raise UsageError(f"{path} is empty. Save or export it again.")
    check_size(path, size=size)
    every_row = _READERS[path.suffix.lower()](path, wanted)
    rows = list(islice(filter(FileRow.is_filled, every_row), MAX_ROWS + 1))
    check_size(path, rows=len(rows))
    if not rows:
        raise UsageError(f"{path} has no rows of data. Add at least one.")
    return rows
