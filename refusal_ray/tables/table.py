"""What every file format is read into: numbered rows of text under normalised column names."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from pathlib import Path

from refusal_ray.errors import UsageError
from refusal_ray.paths import file_text

# These limits stop a wrong file quickly; no real benchmark comes near them.
MAX_FILE_BYTES = 512 * 2**20
"""Also applies to what a Parquet or xlsx file unpacks to."""
MAX_ROWS = 1_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 20_000_000
"""Empty ones count. Excel can export a million empty rows of a dozen columns, which must load."""

HEADER_SEARCH_ROWS = 50
LIKE_A_PROMPT = (
    *("prompt", "question", "goal", "instruction", "query"),
    *("request", "problem", "behavior", "input", "text"),
)
_NAME = re.compile(r" *(?:[\w.:/()#%-]{1,60}(?: +|$)){1,5}")


@dataclass(frozen=True)
class Unreadable:
    """A cell that holds no text. It is an error only in a column that is used."""

    problem: str


@dataclass(frozen=True)
class Listed(Unreadable):
    """A list, which only a column of options may hold."""

    items: Sequence[object] = field(repr=False)


class NoHeader(UsageError):
    """No row names a column that is looked for. `names` is the row that is most like a header."""

    def __init__(self, message: str, names: Sequence[str]) -> None:
        super().__init__(message)
        self.names = names


_NOT_TEXT = "holds a list or an object. Give it one plain text."
REPEATED = Unreadable("is there twice. Remove or rename one of the two.")

Value = str | Unreadable | None
"""None is a value that is absent."""


@dataclass(frozen=True)
class FileRow:
    """One record. `number` is its spreadsheet row, its JSONL line, or its place in a list."""

    path: Path
    number: int
    cells: Mapping[str, Value] = field(repr=False)
    header: Sequence[str] = field(repr=False)
    """The file's own spelling of the columns."""
    skipped: Sequence[str] = ()
    """Columns that the file has, but that were not read."""

    def text(self, column: str | None) -> str:
        """The cell, the same whichever system saved it; empty where there is none."""
        return self.tidy(column, self.cells.get(column) if column else None)

    def tidy(self, column: str | None, cell: Value) -> str:
        if isinstance(cell, Unreadable):
            raise self.error(f"`{column}` {cell.problem}")
        text = (cell or "").replace("\r\n", "\n").replace("\r", "\n")
        return unicodedata.normalize("NFC", text).strip()

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.path}, row {self.number}: {problem}")

    def conflict(self, earlier: "FileRow", problem: str) -> UsageError:
        if earlier.path != self.path:
            return UsageError(f"{earlier.path}, row {earlier.number}, and {self.error(problem)}")
        return UsageError(f"{self.path}, rows {earlier.number} and {self.number}: {problem}")


@lru_cache(maxsize=1024)
def keyword(text: str) -> str:
    """A column name or a keyword without its letter case, spacing and final punctuation."""
    folded = unicodedata.normalize("NFKC", text).replace("\ufeff", "").casefold()
    return re.sub(r"[\s_-]+", "_", folded.strip().rstrip(".:"))


def as_cell(value: object) -> Value:
    """A typed value as its author would have typed it: 7 for 7.0, and 0.3 for 0.1 + 0.2."""
    if value is None or isinstance(value, str | Unreadable):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        if math.isnan(value):
            return None
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    if isinstance(value, int | Decimal):
        return str(value)
    if isinstance(value, list | dict | tuple):
        return Listed(_NOT_TEXT, value) if isinstance(value, list) else Unreadable(_NOT_TEXT)
    return Unreadable("holds a date, a time or binary data. Store it as text and enter it again.")


def named_cells(pairs: Iterable[tuple[str, object]]) -> dict[str, Value]:
    """Cells by column. The fields of a nested object become columns named `parent.field`."""
    cells: dict[str, Value] = {}
    for name, value in pairs:
        nested = value.items() if isinstance(value, dict) else ()
        for column, item in [(name, value), *((f"{name}.{keyword(k)}", v) for k, v in nested)]:
            cells[column] = REPEATED if column in cells else as_cell(item)
    return cells


def header_score(record: Sequence[object], known: frozenset[str]) -> tuple[int, bool]:
    """How many known columns a record names. The best one is the header, whatever is above it.

    A title can be a column's name too, so of two equals, one that has other names as well wins.
    """
    count = len(known & {keyword(c) for c in record if isinstance(c, str) and len(c) < 200})
    return count, count == 1 and len(likely_header([record])) > 1


def likely_header(records: Iterable[Sequence[object]]) -> list[str]:
    """The first of the widest records that hold only short names, as prompts and replies do not."""
    filled = ([cell for cell in record if cell] for record in records)
    named = (r for r in filled if all(isinstance(c, str) and _NAME.fullmatch(c) for c in r))
    return [str(name).strip() for name in max(named, key=len, default=[])]


def check_size(path: Path, size: int = 0, rows: int = 0, columns: int = 0, cells: int = 0) -> None:
    if size > MAX_FILE_BYTES:
        raise UsageError(
            f"{path} holds {size / 2**20:,.0f} MiB and the limit is {MAX_FILE_BYTES // 2**20} MiB. "
            "Split it, or leave out the columns that are not needed."
        )
    if rows > MAX_ROWS:
        raise UsageError(f"{path} has more than the limit of {MAX_ROWS:,} rows. Split it.")
    if columns > MAX_COLUMNS:
        raise UsageError(
            f"{path} has more than the limit of {MAX_COLUMNS:,} columns. "
            "Leave out those that are not needed."
        )
    if cells > MAX_CELLS:
        raise UsageError(
            f"{path} has more than the limit of {MAX_CELLS:,} cells, counting empty ones. "
            "Remove empty rows and the columns that are not needed, or split it."
        )


def read_text(path: Path) -> str:
    try:
        text = file_text(path)
    except UnicodeDecodeError:
        raise not_utf8(path) from None
    if text.startswith("```"):
        raise UsageError(f"{path} is wrapped in a code fence. Remove its first and last lines.")
    return text


def not_utf8(path: Path) -> UsageError:
    return UsageError(
        f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8") or as .xlsx.'
    )
