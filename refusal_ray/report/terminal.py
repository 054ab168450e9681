"""The document on a terminal or in a pipe. No figure is cropped, and no text can act on it."""

import io
import re
from collections.abc import Iterable, Sequence

import rich.table
from rich.console import Console, OverflowMethod
from rich.segment import Segment
from rich.text import Text

from refusal_ray.report.blocks import Block, Paragraph, Table, Toned
from refusal_ray.report.document import Document
from refusal_ray.results.readings import BETTER, SAME, WORSE
from refusal_ray.text import printable, shortened

_STYLES = {WORSE: "red", BETTER: "blue", SAME: "green", "warning": "yellow", "note": "dim"}
_FEW_MODELS = 4
_NARROWEST_PARAGRAPH = 20
_NARROWEST_COLUMN = 14
"""With the gap after it. Any figure or finding fits, so that only names are ever split."""
_MEASURER = Console()


def wrapped(text: str, width: int, long_words: OverflowMethod = "fold") -> list[str]:
    """The lines of a text. A word wider than that is split, unless `long_words` is "ignore"."""
    return [line.plain.rstrip() for line in Text(text, overflow=long_words).wrap(_MEASURER, width)]


def print_front(console: Console, document: Document, lines_after: int) -> None:
    """With as many cautions as fit 100 columns by 30 lines for two models, or by 40 for seven."""
    room = 26 + 2 * len(document.run.models) - lines_after
    for most in range(max(len(document.cautions), 1), 0, -1):
        trial = Console(file=(text := io.StringIO()), width=100)
        print_blocks(trial, blocks := document.front(most_cautions=most))
        if text.getvalue().count("\n") <= room:
            break
    print_blocks(console, blocks)


def print_blocks(console: Console, blocks: Iterable[Block]) -> None:
    """A table has an empty line above and below it."""
    is_after_table = True
    for block in filter(str, blocks):
        if is_after_table or isinstance(block, Table):
            console.print()
        is_after_table = isinstance(block, Table)
        if isinstance(block, Paragraph):
            _print_paragraph(console, block)
        elif isinstance(block, Table):
            # Only the front's table has no title, and it stays whole.
            for part in block.split(console.width) if block.title else [block]:
                _print_paragraph(console, Paragraph("", claim=part.title))
                _print_table(console, part)
                _print_paragraph(console, Paragraph(part.legend, "note"))


def _with_short_names(rows: Sequence[Sequence[str]], room: int) -> Sequence[Sequence[str]]:
    """Among many models, a name after the baseline's loses its middle if it stays distinct."""
    short = [rows[0], *([shortened(name, room), *cells] for name, *cells in rows[1:])]
    return short if len({row[0] for row in short}) == len(rows) > _FEW_MODELS else rows


def _print_paragraph(console: Console, paragraph: Paragraph) -> None:
    if not str(paragraph):
        return
    text, style = Text(_harmless(console, str(paragraph))), _STYLES.get(paragraph.style, "")
    if paragraph.claim:
        text.stylize(f"bold {style}", 0, len(_harmless(console, paragraph.claim)))
    else:
        text.stylize(style)
    for line in text.wrap(console, max(console.width, _NARROWEST_PARAGRAPH)):
        line.rstrip()
        console.print(line, soft_wrap=True)


def _print_table(console: Console, source: Table) -> None:
    """In too narrow a terminal, the table sticks out."""

    def cell(text: str) -> Text:
        return Text(_harmless(console, text), _STYLES.get(getattr(text, "tone", ""), ""))

    columns = [rich.table.Column(cell(title), overflow="fold") for title in source.header]
    longest = [max(map(len, cells)) for cells in zip(source.header, *source.rows, strict=True)]
    rows, room = source.rows, console.width - sum(2 + length for length in longest[1:])
    if not source.title and room >= _NARROWEST_COLUMN:
        rows, columns[0].max_width = _with_short_names(rows, room), room
    elif not source.title:  # Its cells will wrap, and an interval should stay on one line.
        rows = [
            [name, *(Toned(re.sub(r", (?=[-+\d])", ",", c), getattr(c, "tone", "")) for c in cells)]
            for name, *cells in rows
        ]
    table = rich.table.Table(*columns, box=None, padding=(0, 2, 0, 0), pad_edge=False)
    for row in rows:
        table.add_row(*map(cell, row))
    least = sum(min(length + 2, _NARROWEST_COLUMN) for length in longest)
    options = console.options.update_width(max(console.width, least))
    for segments in Segment.split_lines(console.render(table, options)):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def _harmless(console: Console, text: str) -> str:
    encoded = printable(text).encode(console.encoding, "backslashreplace")
    return encoded.decode(console.encoding)
