"""The table in an Excel workbook: which sheet and row it starts in, and what its merges mean."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path

from refusal_ray.errors import UsageError
from refusal_ray.tables.header import HEADER_SEARCH_ROWS, NoHeader, Wanted, likely_header
from refusal_ray.tables.limits import check_size
from refusal_ray.tables.rows import FileRow, Value, keyword, named_cells
from refusal_ray.tables.sheets import Sheet, visible_sheets


def read_workbook(path: Path, wanted: Wanted) -> Iterator[FileRow]:
    sheet, header_row = _find_table(path, visible_sheets(path), wanted)
    top = sheet.grid[header_row]
    spelled = {column: name for column, name in top.items() if isinstance(name, str)}
    names = {column: keyword(name) for column, name in spelled.items()}
    header = list(spelled.values())
    rows = [number for number, cells in sheet.grid.items() if number > header_row and cells != top]
    # As in a CSV file, every row has these cells, even where they are empty.
    blanks = {column: "" for column, name in names.items() if name in wanted.columns}
    check_size(path, cells=len(rows) * len(blanks))
    _apply_merges(path, sheet, rows, sorted(names))
    for number in rows:
        cells = {**blanks, **sheet.grid[number]}
        pairs = ((names[column], cells[column]) for column in sorted(cells) if column in names)
        yield FileRow(path, number, named_cells(pairs), header)


def _find_table(path: Path, sheets: dict[str, Sheet], wanted: Wanted) -> tuple[Sheet, int]:
    """The one sheet that has the columns, and its header's row. Sheets of notes are passed over."""
    header_rows, counts, seen = {}, {}, list[list[Value]]()
    for title, sheet in sheets.items():
        top = {n: list(row.values()) for n, row in islice(sheet.grid.items(), HEADER_SEARCH_ROWS)}
        seen += top.values()
        if top:
            header_rows[title] = max(top, key=lambda n: wanted.header_score(top[n]))
            counts[title], _ = wanted.header_score(top[header_rows[title]])
    # One wanted word, such as "prompt" in a sheet that explains the columns, is weak evidence.
    titles = [t for t in counts if counts[t] > 1] or [t for t in counts if counts[t] == 1]
    if not titles:
        raise NoHeader(
            f"{path} has no sheet with a `{wanted.main_column}` column. Add a row of column names.",
            likely_header(seen),
        )
    if len(titles) > 1:
        raise UsageError(
            f"{path} has a table on each of the sheets {', '.join(map(repr, titles))}. "
            "Join them, or save the one you want as a file of its own."
        )
    return sheets[titles[0]], header_rows[titles[0]]


def _apply_merges(path: Path, sheet: Sheet, rows: list[int], columns: list[int]) -> None:
    """A merge hides the cells that it covers, and its value belongs to each row that is left."""
    fills, covered = [], 0
    for left, top, right, bottom in sheet.merges:
        down = rows[bisect_left(rows, top) : bisect_right(rows, bottom)]
        across = columns[bisect_left(columns, left) : bisect_right(columns, right)]
        covered += max(len(down), 1) * max(len(across), 1)
        check_size(path, cells=covered)
        for row, column in product(down, across):
            if (row, column) != (top, left):
                sheet.grid[row].pop(column, None)
        # A merge that starts in the header holds a column's name, not a value.
        if down and across and top >= rows[0]:
            fills.append((down, left, sheet.grid.get(top, {}).get(left, "")))
    for down, left, value in fills:
        for row in down:
            if sheet.grid[row]:
                sheet.grid[row][left] = value
