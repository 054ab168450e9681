"""Paragraphs and tables on a terminal. No text is cropped, or can act on the terminal."""

from collections.abc import Iterable, Sequence
from itertools import groupby, zip_longest

from rich.console import Console, OverflowMethod
from rich.padding import Padding
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text

from refusal_ray.text import printable

_NARROWEST_PARAGRAPH = 20
_NARROWEST_COLUMN = 14
"""With the gap after it. Any figure or finding fits, so that only names are ever split."""
_MEASURER = Console()


def wrapped(text: str, width: int, long_words: OverflowMethod = "fold") -> list[str]:
    """The lines of a text. A word wider than that is split, unless `long_words` is "ignore"."""
    return [line.plain.rstrip() for line in Text(text, overflow=long_words).wrap(_MEASURER, width)]


def say(console: Console, text: str, style: str = "", indent: int = 0) -> None:
    width = max(console.width - indent, _NARROWEST_PARAGRAPH)
    for line in wrapped(_harmless(console, text), width):
        console.print(Text(" " * indent + line, style), soft_wrap=True)


def print_table(console: Console, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A row of a single cell is a heading. In too narrow a terminal, the table sticks out."""
    columns = [Column(_cell(console, title), overflow="fold") for title in header]
    table = Table(*columns, box=None, padding=(0, 2, 0, 0), pad_edge=False, header_style="dim")
    for row in rows:
        table.add_row(
            *(_cell(console, text) for text in row), style="bold" if len(row) == 1 else ""
        )
    longest = (max(map(len, cells)) for cells in zip_longest(header, *rows, fillvalue=""))
    least = sum(min(length + 2, _NARROWEST_COLUMN) for length in longest)
    options = console.options.update_width(max(console.width, least))
    for segments in Segment.split_lines(console.render(table, options)):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def print_grouped(console: Console, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Each row has the name of its group, its own name, and then its cells under `header`."""
    lines = []
    for group, members in groupby(rows, lambda row: row[0]):
        lines.append([group])
        lines += ([f"  {name}", *cells] for _, name, *cells in members)
    print_table(console, ["", *header], lines)


def _cell(console: Console, text: str) -> Padding:
    """Leading spaces become padding, so that every line of a wrapped cell is indented."""
    words = text.lstrip(" ")
    return Padding.indent(Text(_harmless(console, words)), len(text) - len(words))


def _harmless(console: Console, text: str) -> str:
    encoded = printable(text).encode(console.encoding, "backslashreplace")
    return encoded.decode(console.encoding)
