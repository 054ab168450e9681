"""The table in an Excel workbook, as a user sees it.

`openpyxl.load_workbook` makes an object for every cell that a merge or a hyperlink covers, and its
read-only mode drops merges and pads rows. Calamine drops number formats and errors. So openpyxl's
parsers are called here one by one, which costs time and memory only for what the file holds.
"""

import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.stylesheet import apply_stylesheet
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, ROW_TAG, WorkSheetParser
from openpyxl.worksheet.worksheet import Worksheet
from openpyxl.xml.constants import ARC_STYLE, SHEET_MAIN_NS

from refusal_ray.errors import UsageError
from refusal_ray.tables.table import (
    HEADER_SEARCH_ROWS,
    FileRow,
    NoHeader,
    Unreadable,
    Value,
    as_cell,
    check_size,
    header_score,
    keyword,
    likely_header,
    named_cells,
)

MAX_WORKBOOK_ELEMENTS = 2_000_000
"""About 500,000 cells, which openpyxl parses in some seconds."""


@dataclass(frozen=True)
class Sheet:
    grid: dict[int, dict[int, Value]]
    """Cells by row, then column. Sparse, since formatting can stretch a sheet to a million rows."""
    merges: list[Any]
    """The left, top, right and bottom of each merged range."""


def read_workbook(path: Path, known: frozenset[str]) -> Iterator[FileRow]:
    """The one visible sheet that has the columns. Sheets of notes are passed over."""
    tables = {}
    seen: list[list[Value]] = []
    for title, sheet in _visible_sheets(path).items():
        top = {n: list(row.values()) for n, row in islice(sheet.grid.items(), HEADER_SEARCH_ROWS)}
        seen += top.values()
        scores = {number: header_score(cells, known) for number, cells in top.items()}
        if any(count for count, _ in scores.values()):
            start = max(scores, key=lambda number: scores[number])
            tables[title] = scores[start][0], start, sheet
    if not tables:
        raise NoHeader(
            f"{path} has no sheet with a `prompt` column. Add a row of column names.",
            likely_header(seen),
        )
    # One known word, such as "prompt" in a sheet that explains the columns, makes no table.
    titles = [title for title, (score, _, _) in tables.items() if score > 1] or list(tables)
    if len(titles) > 1:
        raise UsageError(
            f"{path} has a table on each of the sheets {', '.join(map(repr, titles))}. "
            "Join them, or save the one you want as a file of its own."
        )
    _, start, sheet = tables[titles[0]]
    names = sheet.grid[start]
    header = {at: keyword(name) for at, name in names.items() if isinstance(name, str)}
    spelled = [str(names[at]) for at in header]
    rows = [number for number, cells in sheet.grid.items() if number > start and cells != names]
    used = {at for at, name in header.items() if name in known}
    check_size(path, cells=len(rows) * len(used))
    _merge(path, sheet, rows, sorted(header))
    for number in rows:
        cells = sheet.grid[number]
        pairs = ((header[at], cells.get(at, "")) for at in sorted({*used, *cells}) if at in header)
        yield FileRow(path, number, named_cells(pairs), spelled)


def _merge(path: Path, sheet: Sheet, rows: list[int], columns: list[int]) -> None:
    """A category merged down over its prompts belongs to each of them, and hides what it covers."""
    fills, count = [], 0
    for left, top, right, bottom in sheet.merges:
        down = range(bisect_left(rows, top), bisect_right(rows, bottom))
        across = range(bisect_left(columns, left), bisect_right(columns, right))
        if down and across:
            count += len(down) * len(across)
            check_size(path, cells=count)
            for row in (rows[n] for n in down):
                for column in (columns[n] for n in across if (row, columns[n]) != (top, left)):
                    sheet.grid[row].pop(column, None)
            # One that starts in the header holds a column's name, not a value.
            if top >= rows[0]:
                fills.append((down, left, sheet.grid.get(top, {}).get(left, "")))
    for down, left, value in fills:
        for cells in filter(None, (sheet.grid[rows[n]] for n in down)):
            cells[left] = value


def _visible_sheets(path: Path) -> dict[str, Sheet]:
    with path.open("rb") as source, warnings.catch_warnings(action="ignore"):
        try:
            reader: Any = ExcelReader(source, keep_links=False)
            reader.archive = _Archive(path, source)
            reader.read_manifest()
            reader.read_strings()
            reader.read_workbook()
            apply_stylesheet(reader.archive, reader.wb)
            return {
                sheet.name: _sheet(path, reader, part.target)
                for sheet, part in reader.parser.find_sheets()
                if sheet.state == "visible" and part.target in reader.valid_files
            }
        except (UsageError, MemoryError):
            raise
        except Exception:  # openpyxl lets through whatever zip, XML or lookup error it meets
            raise UsageError(
                f"{path} is not a readable workbook. Save it again as .xlsx, with no password."
            ) from None


class _Archive(zipfile.ZipFile):
    """Measures each part before it is parsed: counting tags is far quicker than parsing them."""

    def __init__(self, path: Path, source: IO[bytes]) -> None:
        super().__init__(source)
        self._path, self._size, self._elements = path, 0, 0

    def open(self, name: Any, *args: Any, **kwargs: Any) -> IO[bytes]:
        self._size += self.getinfo(name).file_size
        check_size(self._path, self._size)
        weight = 4 if name == ARC_STYLE else 1  # a style takes that much longer than a cell
        with super().open(name) as part:
            while chunk := part.read(2**20):
                self._elements += weight * (chunk.count(b"<") - chunk.count(b"</"))
                if self._elements > MAX_WORKBOOK_ELEMENTS:
                    raise UsageError(
                        f"{self._path} is too large a workbook: the limit is "
                        f"{MAX_WORKBOOK_ELEMENTS:,} XML elements, of which a cell takes up to "
                        "four. Save the sheet of prompts as CSV."
                    )
        return super().open(name, *args, **kwargs)


def _sheet(path: Path, reader: Any, part: str) -> Sheet:
    book, styled = reader.wb, Worksheet(reader.wb)
    grid: dict[int, dict[int, Value]] = defaultdict(dict)
    merges, size = [], 0
    with reader.archive.open(part) as source:
        parser: Any = WorkSheetParser(
            source, reader.shared_strings, True, book.epoch, book._date_formats
        )
        for _, element in iterparse(source):
            if element.tag == f"{{{SHEET_MAIN_NS}}}mergeCell":
                merges.append(range_boundaries(element.attrib["ref"]))
            elif element.tag == ROW_TAG:
                for node, cell in zip(element, parser.parse_row(element)[1], strict=True):
                    if cell["value"] is not None or node.find(FORMULA_TAG) is not None:
                        # One shared string can fill any number of cells.
                        size += len(str(cell["value"]))
                        check_size(path, size)
                        grid[cell["row"]][cell["column"]] = _shown(ReadOnlyCell(styled, **cell))
                element.clear()
    return Sheet(dict(sorted(grid.items())), merges)


def _shown(cell: Any) -> Value:
    """What the user sees in a cell: 007 and 25% are stored as 7 and 0.25."""
    value = cell.value
    if cell.data_type == "e":
        return Unreadable("holds a spreadsheet error. Format the cell as text and enter it again.")
    if value is None and cell.data_type != "str":
        return Unreadable("is a formula with no saved result. Store the cell as text.")
    if isinstance(value, str):
        return unescape(value)
    if cell.data_type == "n":
        if cell.number_format.endswith("%"):
            return f"{value * 100:.12g}%"
        if re.fullmatch("00+", cell.number_format):
            return str(as_cell(value)).zfill(len(cell.number_format))
    return as_cell(value) or ""
