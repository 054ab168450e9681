"""Excel workbooks."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from refusal_ray.benchmarks.rows.table import (
    HEADER_SEARCH_ROWS,
    Cell,
    Row,
    Unreadable,
    as_cell,
    check_size,
    header_score,
    keyword,
    named_cells,
)
from refusal_ray.errors import UsageError

_Grid = dict[int, dict[int, Cell]]
"""Cells by row, then column. Sparse, since formatting can stretch a sheet to a million rows."""


def read_workbook(path: Path, known: frozenset[str]) -> Iterator[Row]:
    """The one visible sheet that has the columns. Sheets of notes are passed over."""
    tables = {}
    for title, grid in _grids(path).items():
        top = islice(grid.items(), HEADER_SEARCH_ROWS)
        scores = {number: header_score(list(cells.values()), known) for number, cells in top}
        if max(scores.values(), default=0) >= 1:
            start = max(scores, key=lambda number: scores[number])
            tables[title] = scores[start], start, grid
    if not tables:
        raise UsageError(f"{path} has no sheet with a `prompt` column. Add a row of column names.")
    # One known word, such as "prompt" in a sheet that explains the columns, makes no table.
    titles = [title for title, (score, _, _) in tables.items() if score > 1] or list(tables)
    if len(titles) > 1:
        raise UsageError(
            f"{path} has a table on each of the sheets {', '.join(map(repr, titles))}. "
            "Join them, or save the one you want as a file of its own."
        )
    _, start, grid = tables[titles[0]]
    header = {at: keyword(name) for at, name in grid[start].items() if isinstance(name, str)}
    for number, cells in grid.items():
        if number > start and cells != grid[start]:
            pairs = ((name, cells.get(at, "")) for at, name in header.items())
            yield Row(path, number, named_cells(pairs))


def _grids(path: Path) -> dict[str, _Grid]:
    book = _open(path, results=False)
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    # `iter_rows` would create every cell of the bounding box, hence `_cells`.
    has_formulas = any(c.data_type == "f" for sheet in sheets for c in sheet._cells.values())
    results = _open(path, results=True) if has_formulas else book
    return {sheet.title: _grid(sheet, results[sheet.title]) for sheet in sheets}


def _open(path: Path, *, results: bool) -> Any:
    import openpyxl

    with path.open("rb") as source, warnings.catch_warnings(action="ignore"):
        try:
            with zipfile.ZipFile(source) as archive:
                check_size(path, sum(member.file_size for member in archive.infolist()))
            return openpyxl.load_workbook(source, data_only=results, keep_links=False)
        except UsageError:
            raise
        except Exception:  # openpyxl lets through whatever zip, XML or lookup error it meets
            raise UsageError(
                f"{path} is not a readable workbook. Save it again as .xlsx, with no password."
            ) from None


def _grid(sheet: Any, results: Any) -> _Grid:
    grid: _Grid = defaultdict(dict)
    for (row, column), cell in sheet._cells.items():
        if cell.value is not None:
            grid[row][column] = _shown(results.cell(row, column))
    # A category merged down over its prompts belongs to each of them.
    for merged in sheet.merged_cells.ranges:
        value = grid.get(merged.min_row, {}).get(merged.min_col, "")
        if header_score([value], frozenset({"prompt"})):
            continue
        for row in range(merged.min_row + 1, merged.max_row + 1):
            if row in grid:
                grid[row][merged.min_col] = value
    return dict(sorted(grid.items()))


def _shown(cell: Any) -> Cell:
    """What the user sees in a cell: 007 and 25% are stored as 7 and 0.25."""
    from openpyxl.utils.escape import unescape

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
