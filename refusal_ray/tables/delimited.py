"""CSV and TSV files."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from refusal_ray.errors import UsageError
from refusal_ray.tables.header import HEADER_SEARCH_ROWS, NoHeader, Wanted, likely_header
from refusal_ray.tables.limits import MAX_FILE_BYTES, check_size
from refusal_ray.tables.rows import FileRow, keyword, named_cells, read_text

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"
_QUOTING = (
    'Put a cell that holds a separator, a quote or a line break in "quotes", and double the quotes '
    "inside it."
)


def read_delimited(path: Path, wanted: Wanted) -> Iterator[FileRow]:
    text = read_text(path)
    header: list[str] = []
    number = 0
    # The default of 128 KiB a cell is less than a long response. It is the whole process's.
    usual_limit = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        separator, header_row = _find_header(path, text, wanted)
        check_size(path, cells=text.count(separator) + text.count("\n"))
        for number, record in enumerate(_records(text, separator, strict=True), 1):
            if number == header_row:
                header, spelled = [keyword(name) for name in record], record
                while not header[-1]:
                    header.pop()
                check_size(path, columns=len(header))
            elif header and _has_text(record) and not _repeats_header(record, header):
                row = FileRow(path, number, named_cells(zip(header, record, strict=False)), spelled)
                if _has_text(record[len(header) :]):
                    raise row.error(f"it has more cells than the header has names. {_QUOTING}")
                if separator == "\t" and _swallows_rows(record):
                    raise row.error(f"a quote seems to have swallowed the next row. {_QUOTING}")
                yield row
    except csv.Error:
        raise UsageError(
            f"{path}, row {number + 1}: a quote is not closed, or text follows a closing quote. "
            + _QUOTING
        ) from None
    finally:
        csv.field_size_limit(usual_limit)


def _records(text: str, separator: str, *, strict: bool = False) -> Iterator[list[str]]:
    # `io.StringIO` would copy the text at four bytes a character.
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(path: Path, text: str, wanted: Wanted) -> tuple[str, int]:
    """The separator and the row that name most of the wanted columns.

    Counting separators, as `csv.Sniffer` does, is misled by the commas in prose.
    """
    best, found, seen = (0, False), None, []
    for separator in _SEPARATORS:
        top = list(islice(_records(text[:100_000], separator), HEADER_SEARCH_ROWS))
        seen += top
        for number, record in enumerate(top, 1):
            count, has_other_names = wanted.header_score(record)
            # In a file of one column, "Answer, please" heads no table.
            heads_table = min(map(len, filter(_has_text, top[number:])), default=0) > 1
            if (score := (count, has_other_names and heads_table)) > best:
                best, found = score, (separator, number)
    if not found:
        raise NoHeader(
            f"{path} has no `{wanted.main_column}` column in its first {HEADER_SEARCH_ROWS} rows. "
            "Add a header row that names the columns, separated by commas, tabs or semicolons.",
            likely_header(seen),
        )
    return (_NO_SEPARATOR, found[1]) if _is_one_column(text, *found) else found


def _is_one_column(text: str, separator: str, header_row: int) -> bool:
    """Whether the file has one column, in which case Excel leaves its commas unquoted.

    If some separator splits every row below the header, it is likelier that a name is missing.
    """

    def widths(separator: str) -> list[int]:
        records = islice(_records(text, separator), header_row - 1, 1000)
        return [len(record) for record in records if _has_text(record)]

    return widths(separator)[0] == 1 and all(1 in widths(each)[1:] for each in _SEPARATORS)


def _has_text(record: list[str]) -> bool:
    return bool("".join(record).strip())


def _swallows_rows(record: list[str]) -> bool:
    """Many TSV writers never quote, so a stray quote can join lines that are each a whole row."""
    lines = "\t".join(record).split("\n")
    return len(lines) > 1 and all(line.count("\t") == len(record) - 1 > 0 for line in lines)


def _repeats_header(record: list[str], header: list[str]) -> bool:
    """Files joined with `cat` repeat their header."""
    return len(record) >= len(header) and all(
        len(cell) < 200 and keyword(cell) == name
        for name, cell in zip(header, record, strict=False)
    )
