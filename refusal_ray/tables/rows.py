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


@dataclass(frozen=True)
class Unreadable:
    """A cell that holds no text. It is an error only in a column that is used."""

    problem: str
    items: Sequence[object] | None = field(default=None, repr=False)
    """The members of a list, which a column of options may hold."""


REPEATED = Unreadable("is there twice. Remove or rename one of the two.")

Value = str | Unreadable | None
"""What a cell holds. None stands for a value that is absent."""


@dataclass(frozen=True, eq=False, slots=True)
class FileRow:
    """One record. It equals only itself, so it can be the key to what is read from it."""

    path: Path
    number: int
    """Its spreadsheet row, its JSONL line, or its position in a list."""
    cells: Mapping[str, Value] = field(repr=False)
    header: Sequence[str] = field(repr=False)
    """The file's own spelling of the columns."""
    skipped: Sequence[str] = ()
    """Columns that the file has, but that were not read."""
    name: str = ""
    """What to call it in a file that has no order of rows."""

    @property
    def place(self) -> str:
        return self.name or f"row {self.number}"

    def is_filled(self) -> bool:
        return any(cell.strip() if isinstance(cell, str) else cell for cell in self.cells.values())

    def has(self, column: str) -> bool:
        """Whether the cell holds something. An empty list is nothing."""
        cell = self.cells.get(column)
        return cell.items != [] if isinstance(cell, Unreadable) else bool(cell and cell.strip())

    def text(self, column: str | None) -> str:
        """The text of a cell, which is empty if the row has no such column."""
        return self.tidy(column, self.cells.get(column) if column else None)

    def tidy(self, column: str | None, value: Value) -> str:
        """A value as text that is the same whichever system saved it. An error names `column`."""
        if isinstance(value, Unreadable):
            raise self.error(f"`{column}` {value.problem}")
        text = (value or "").replace("\r\n", "\n").replace("\r", "\n")
        return unicodedata.normalize("NFC", text).strip()

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.path}, {self.place}: {problem}")

    def conflict(self, earlier: "FileRow", problem: str) -> UsageError:
        if earlier.path != self.path or self.name:
            return UsageError(f"{earlier.path}, {earlier.place}, and {self.error(problem)}")
        return UsageError(f"{self.path}, rows {earlier.number} and {self.number}: {problem}")


@lru_cache(maxsize=1024)
def keyword(text: str) -> str:
    """A column name or a keyword without its letter case, spacing and final punctuation."""
    folded = unicodedata.normalize("NFKC", text).replace("\ufeff", "").casefold()
    return re.sub(r"[\s_-]+", "_", folded.strip().rstrip(".:"))


def as_value(typed: object) -> Value:
    """A number or the like as its author would have written it: 7 for 7.0, 0.3 for 0.1 + 0.2."""
    if typed is None or isinstance(typed, str | Unreadable):
        return typed
    if isinstance(typed, bool):
        return str(typed).lower()
    if isinstance(typed, float):
        if math.isnan(typed):
            return None
        return str(int(typed)) if typed.is_integer() else f"{typed:.15g}"
    if isinstance(typed, int | Decimal):
        return str(typed)
    if isinstance(typed, list | dict | tuple):
        items = typed if isinstance(typed, list) else None
        return Unreadable("holds a list or an object. Give it one plain text.", items)
    return Unreadable("holds a date, a time or binary data. Store it as text and enter it again.")


def named_cells(pairs: Iterable[tuple[str, object]]) -> dict[str, Value]:
    """Cells by column. The fields of a nested object become columns named `parent.field`."""
    cells: dict[str, Value] = {}
    for name, value in pairs:
        nested = value.items() if isinstance(value, dict) else ()
        for column, item in [(name, value), *((f"{name}.{keyword(k)}", v) for k, v in nested)]:
            cells[column] = REPEATED if column in cells else as_value(item)
    return cells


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
