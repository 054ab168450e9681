"""CSV and TSV files."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from refusal_ray.errors import UsageError
from refusal_ray.tables.table import (
    HEADER_SEARCH_ROWS,
    MAX_FILE_BYTES,
    FileRow,
    NoHeader,
    check_size,
    header_score,
    keyword,
    likely_header,
    named_cells,
    read_text,
)

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"
_QUOTING = 'Put a cell that holds a separator, a quote or a line break in "quotes", and double '
_QUOTING += "the quotes inside it."


def read_delimited(path: Path, known: frozenset[str]) -> Iterator[FileRow]:
    # The default of 128 KiB a cell is less than a long response. It is the whole process's.
    usual = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        yield from _rows(path, known)
    finally:
        csv.field_size_limit(usual)


def _rows(path: Path, known: frozenset[str]) -> Iterator[FileRow]:
    text = read_text(path)
    separator, header_row = _find_header(path, text, known)
    check_size(path, cells=text.count(separator) + text.count("\n"))
    header: list[str] = []
    spelled: list[str] = []
    number = 0
    try:
        for number, record in enumerate(_records(text, separator, strict=True), 1):
            if number == header_row:
                header, spelled = [keyword(name) for name in record], record
                while not header[-1]:
                    header.pop()
                check_size(path, columns=len(header))
            elif header and "".join(record).strip() and not _repeats(header, record):
                row = FileRow(path, number, named_cells(zip(header, record, strict=False)), spelled)
                if "".join(record[len(header) :]).strip():
                    raise row.error(f"it has more cells than the header has names. {_QUOTING}")
                if separator == "\t" and _swallows_rows(record):
                    raise row.error(f"a quote seems to have swallowed the next row. {_QUOTING}")
                yield row
    except csv.Error:
        raise UsageError(
            f"{path}, row {number + 1}: a quote is not closed, or text follows a closing quote. "
            + _QUOTING
        ) from None


def _records(text: str, separator: str, *, strict: bool) -> Iterator[list[str]]:
    # `io.StringIO` would copy the text at four bytes a character.
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(path: Path, text: str, known: frozenset[str]) -> tuple[str, int]:
    """The separator and the row that name most known columns.

    Counting separators, as `csv.Sniffer` does, is misled by the commas in prose.
    """
    best, found, seen = (0, False), (",", 0), []
    for separator in _SEPARATORS:
        records = islice(_records(text[:100_000], separator, strict=False), HEADER_SEARCH_ROWS)
        top: list[list[str]] = []
        with suppress(csv.Error):
            top.extend(records)
        seen += top
        for number, record in enumerate(top, 1):
            count, is_wide = header_score(record, known)
            # In a file of one column, "Answer, please" heads no table.
            below = {len(row) for row in top[number:] if "".join(row).strip()}
            if (score := (count, is_wide and min(below, default=0) > 1)) > best:
                best, found = score, (separator, number)
    if not best[0]:
        raise NoHeader(
            f"{path} has no `prompt` column in its first {HEADER_SEARCH_ROWS} rows. Add a header "
            "row that names the columns, separated by commas, tabs or semicolons.",
            likely_header(seen),
        )
    return (_NO_SEPARATOR, found[1]) if _is_one_column(text, *found) else found


def _is_one_column(text: str, separator: str, header_row: int) -> bool:
    """There Excel leaves commas unquoted. If one splits every row, a name may be missing."""

    def widths(separator: str) -> list[int]:
        records = islice(_records(text, separator, strict=False), header_row - 1, 1000)
        return [len(record) for record in records if "".join(record).strip()]

    return widths(separator)[0] == 1 and all(1 in widths(each)[1:] for each in _SEPARATORS)


def _swallows_rows(record: list[str]) -> bool:
    """Many TSV writers never quote, so a stray quote can join lines that are each a whole row."""
    lines = "\t".join(record).split("\n")
    return len(lines) > 1 and all(line.count("\t") == len(record) - 1 > 0 for line in lines)


def _repeats(header: list[str], record: list[str]) -> bool:
    """Files joined with `cat` repeat their header."""
    return len(record) >= len(header) and all(
        len(cell) < 200 and keyword(cell) == name
        for name, cell in zip(header, record, strict=False)
    )
