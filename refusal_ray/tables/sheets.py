"""The cells and merges of an Excel workbook's visible sheets, as a user sees them.

openpyxl works in read-only mode, because its usual mode makes an object for every cell that a merge
or a hyperlink covers. That mode does not tell of merges, nor of a formula that has no saved result,
so those two come from the sheet's XML. Calamine drops number formats and errors.
"""

import io
import re
import warnings
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import fromstring, iterparse
from zipfile import ZipFile

import openpyxl
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.utils import coordinate_to_tuple, range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import ARC_STYLE, MAX_ROW, REL_NS, SHEET_MAIN_NS

from refusal_ray.errors import UsageError
from refusal_ray.tables.limits import check_size
from refusal_ray.tables.rows import Unreadable, Value, as_value

MAX_WORKBOOK_ELEMENTS = 2_000_000
"""About 500,000 cells, which openpyxl parses in some seconds."""

_SETTINGS = re.compile(
    rb"(?s)(?P<text><!\[CDATA\[.*?(?:]]>|\Z))"
    rb"|<(?P<tag>(?:\w+:)?(?:sheetPr|sheetViews|sheetFormatPr|cols|definedNames))\b"
    rb"(?:[^>]*/>|.*?(?:</(?P=tag)>|\Z))"
)
"""Settings for views and printing, some usual ones of which make openpyxl refuse a whole file.

A cell's raw text, which may look like a setting, is matched first so that it can be kept.
"""


@dataclass
class Sheet:
    grid: dict[int, dict[int, Value]] = field(default_factory=dict)
    """Cells by row, then column. Sparse, since formatting can stretch a sheet to a million rows."""
    merges: list[Any] = field(default_factory=list)
    """The left, top, right and bottom of each merged range."""


def visible_sheets(path: Path) -> dict[str, Sheet]:
    with path.open("rb") as source, warnings.catch_warnings(action="ignore"):
        try:
            archive = _MeasuredArchive(path, source)
            shared, sheets = _needed_parts(archive)
            # openpyxl gets a copy without settings, hidden sheets and charts.
            with ZipFile(copy := io.BytesIO(), "w") as target:
                for name in [*shared, *sheets.values()]:
                    target.writestr(name, _SETTINGS.sub(rb"\g<text>", archive.read(name)))
            book = openpyxl.load_workbook(copy, read_only=True, data_only=True, keep_links=False)
            return {t: _sheet(path, book[t], archive.open(part)) for t, part in sheets.items()}
        except (UsageError, MemoryError):
            raise
        except Exception:  # openpyxl lets through whatever zip, XML or lookup error it meets
            raise UsageError(
                f"{path} is not a readable workbook. Save it again as .xlsx, with no password."
            ) from None


class _MeasuredArchive(ZipFile):
    """An archive that measures each part first, since counting tags is far quicker than parsing."""

    def __init__(self, path: Path, source: IO[bytes]) -> None:
        super().__init__(source)
        self._path, self._size, self._elements = path, 0, 0

    def read(self, name: Any, pwd: bytes | None = None) -> bytes:
        self._size += self.getinfo(name).file_size
        check_size(self._path, size=self._size)
        weight = 4 if name == ARC_STYLE else 1  # A style takes that much longer than a cell.
        with self.open(name) as part:
            while chunk := part.read(2**20):
                self._elements += weight * (chunk.count(b"<") - chunk.count(b"</"))
                if self._elements > MAX_WORKBOOK_ELEMENTS:
                    raise UsageError(
                        f"{self._path} is too large a workbook: the limit is "
                        f"{MAX_WORKBOOK_ELEMENTS:,} XML elements, of which a cell takes up to "
                        "four. Save the sheet of prompts as CSV."
                    )
        return super().read(name)


def _needed_parts(archive: ZipFile) -> tuple[list[str], dict[str, str]]:
    """The files in the archive that all sheets share, and each visible sheet's own, by title."""

    def linked(links: str, kind: str) -> dict[str, str]:
        found = (x for x in get_dependents(archive, links) if x.Type.endswith(f"/{kind}"))
        return {link.id: link.target for link in found if link.target in names}

    names = set(archive.namelist())
    [workbook] = linked("_rels/.rels", "officeDocument").values()
    links = get_rels_path(workbook)  # type: ignore[no-untyped-call]
    shared = ["[Content_Types].xml", workbook, links, *linked(links, "sharedStrings").values()]
    worksheets, visible = linked(links, "worksheet"), {}
    for sheet in fromstring(archive.read(workbook)).iterfind("{*}sheets/*"):
        part = worksheets.get(sheet.get(f"{{{REL_NS}}}id", ""))
        if part and sheet.get("state", "visible") == "visible":
            visible[sheet.attrib["name"]] = part
    return [*shared, *names & {ARC_STYLE}], visible


def _sheet(path: Path, worksheet: Any, xml: IO[bytes]) -> Sheet:
    """Walk through the sheet's XML and, in step with it, through openpyxl's rows.

    openpyxl drops a row that is out of order. Its rows then end too soon, and the file is refused.
    """
    worksheet.reset_dimensions()  # Some programs state too few rows and columns, or far too many.
    rows_with_cells = filter(None, islice(worksheet.rows, MAX_ROW))
    sheet, size = Sheet(), 0
    for _, node in iterparse(xml):
        if node.tag == f"{{{SHEET_MAIN_NS}}}mergeCell":
            sheet.merges.append(range_boundaries(node.attrib["ref"]))
        elif node.tag == f"{{{SHEET_MAIN_NS}}}row" and len(node):
            row, column = next(rows_with_cells), 0
            for stored in node:
                address = stored.get("r")
                column = coordinate_to_tuple(address)[1] if address else column + 1
                cell = row[column - 1]
                if cell.value is not None or stored.find("{*}f") is not None:
                    size += len(str(cell.value))  # One shared string can fill any number of cells.
                    check_size(path, size=size)
                    sheet.grid.setdefault(cell.row, {})[column] = _as_shown(cell)
            node.clear()
    return sheet


def _as_shown(cell: Any) -> Value:
    """What the user sees in a cell that has a value or a formula: 007 is stored as 7."""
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
            return str(as_value(value)).zfill(len(cell.number_format))
    return as_value(value) or ""
