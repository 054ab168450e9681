"""The document as Markdown and LaTeX, with every name kept as text."""

import re
from collections.abc import Iterable, Iterator, Sequence

from refusal_ray.report.blocks import Block, Paragraph, Picture, Table
from refusal_ray.text import printable

# An interval keeps its bare brackets unless it could open a link: some renderers read \[ as maths.
_MARKDOWN = re.compile(
    r"(?P<interval>\[[-+\d.]+, [-+\d.]+\](?![(\[:]))|[\\`*_{}\[\]<>#|~&$@^]|:(?=\S)|(?<=www)\."
)
# A paragraph can begin with a model's name.
_LIST_MARK = re.compile(r"^(\d*)([-+.)])(?=\s)")
_LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "{}$&#_%"},
        # After \\ or a rule, a bare [ or * would be read as its argument.
        **{character: "{" + character + "}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)
_ROWS_A_PAGE = 36
_CHARACTERS_A_LINE = 88
"""About what fits 5.5 inches in 8 points."""


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(lambda match: match["interval"] or "\\" + match[0], printable(text))


def latex_text(text: str) -> str:
    escaped = printable(text).translate(_LATEX)
    escaped = re.sub(r'"([^"]*)"', r"``\1''", escaped).replace('"', "''")
    escaped = re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)
    return re.sub("-(?=-)", "-{}", escaped)


def markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Paragraph):
            parts.append(_markdown_paragraph(block))
        elif isinstance(block, Picture):
            parts.append(f"![{markdown_text(block.description)}](figures/{block.stem}.png)")
        else:
            rule = [":--" if side == "l" else "--:" for side in _alignment(block)]
            header, *rows = (list(map(markdown_text, row)) for row in (block.header, *block.rows))
            parts.append(_markdown_paragraph(Paragraph("", claim=block.title)))
            parts.append("\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows)))
            parts.append(markdown_text(block.legend))
    return "\n\n".join(filter(None, parts)) + "\n"


def _markdown_paragraph(paragraph: Paragraph) -> str:
    text = markdown_text(paragraph.text).strip()
    if claim := markdown_text(paragraph.claim).strip():
        return f"**{claim}** {text}".strip()
    return _LIST_MARK.sub(r"\1\\\2", text)


def latex(blocks: Iterable[Block]) -> str:
    """Warnings and small print are for the author, so they become comments."""
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for block in blocks:
        if isinstance(block, Table):
            lines += (line for part in block.split(_CHARACTERS_A_LINE) for line in _floats(part))
        elif isinstance(block, Paragraph) and block.style in ("warning", "note"):
            lines.append(f"% {printable(str(block))}")
        elif isinstance(block, Paragraph):
            lines.append(latex_text(str(block)) + "\n")
    return "\n".join(lines) + "\n"


def _floats(table: Table) -> Iterator[str]:
    """A float cannot break across pages, so a long table becomes several."""
    for start in range(0, len(table.rows), _ROWS_A_PAGE):
        title = (table.title or "Summary").removesuffix(", continued" if start else "")
        yield from (
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{latex_text(title)}{', continued' if start else ''}.}}",
            # Only very long names, or a narrow column, still make it shrink.
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{_alignment(table)}}}",
            r"\toprule",
            _latex_header(table),
            r"\midrule",
            *map(_latex_row, table.rows[start : start + _ROWS_A_PAGE]),
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\par\smallskip\parbox{{\linewidth}}{{{latex_text(table.legend)}}}",
            r"\end{table}",
        )


def _alignment(table: Table) -> str:
    return "l" * table.name_columns + "r" * (len(table.header) - table.name_columns)


def _latex_header(table: Table) -> str:
    """Headings of several words take several lines, which keeps columns narrow."""
    cells = []
    for heading, side in zip(table.header, _alignment(table), strict=True):
        lines = r"\\".join(rf"\strut {latex_text(line)}" for line in heading.split())
        cells.append(rf"\shortstack[{side}]{{{lines}}}")
    return " & ".join(cells) + r" \\"


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(latex_text, cells)) + r" \\"
