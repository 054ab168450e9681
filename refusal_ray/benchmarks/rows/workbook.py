"""Find the table in an Excel workbook."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from refusal_ray.benchmarks.rows.table import (
    HEADER_SEARCH_ROWS,
    FileRow,
    check_size,
    header_score,
    keyword,
    named_cells,
)
from refusal_ray.errors import UsageError

if TYPE_CHECKING:
    from refusal_ray.benchmarks.rows.sheets import Sheet


def read_workbook(path: Path, known: frozenset[str]) -> Iterator[FileRow]:
    """The one visible sheet that has the columns. Sheets of notes are passed over."""
    from refusal_ray.benchmarks.rows.sheets import visible_sheets  # openpyxl is slow to import

    tables = {}
    for title, sheet in visible_sheets(path).items():
        top = islice(sheet.grid.items(), HEADER_SEARCH_ROWS)
        scores = {number: header_score(list(cells.values()), known) for number, cells in top}
        if max(scores.values(), default=0) >= 1:
            start = max(scores, key=lambda number: scores[number])
            tables[title] = scores[start], start, sheet
    if not tables:
        raise UsageError(f"{path} has no sheet with a `prompt` column. Add a row of column names.")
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
    rows = [number for number, cells in sheet.grid.items() if number > start and cells != names]
    used = {at for at, name in header.items() if name in known}
    check_size(path, cells=len(rows) * len(used))
    _merge(path, sheet, rows, sorted(header))
    for number in rows:
        cells = sheet.grid[number]
        pairs = ((header[at], cells.get(at, "")) for at in sorted({*used, *cells}) if at in header)
        yield FileRow(path, number, named_cells(pairs))


def _merge(path: Path, sheet: "Sheet", rows: list[int], columns: list[int]) -> None:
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
