"""Tables as Markdown and LaTeX, with every name kept as text."""

import re
from collections.abc import Iterable, Sequence

from refusal_ray.report.tables import Passage, Table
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


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(lambda match: match["interval"] or "\\" + match[0], printable(text))


def latex_text(text: str) -> str:
    escaped = printable(text).translate(_LATEX)
    escaped = re.sub(r'"([^"]*)"', r"``\1''", escaped).replace('"', "''")
    escaped = re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)
    return re.sub("-(?=-)", "-{}", escaped)


def markdown(tables: Iterable[Table | Passage]) -> str:
    blocks = []
    for table in tables:
        if isinstance(table, Passage):
            if table.title:
                blocks.append(f"**{markdown_text(table.title)}**")
            blocks += (
                _LIST_MARK.sub(r"\1\\\2", markdown_text(p).lstrip()) for p in table.paragraphs
            )
            continue
        rule = [":--" if side == "l" else "--:" for side in _alignment(table)]
        header, *rows = ([markdown_text(c) for c in row] for row in (table.header, *table.rows))
        lines = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        blocks += [f"**{markdown_text(table.title)}**", lines, markdown_text(table.legend)]
    return "\n\n".join(blocks) + "\n"


def latex(tables: Iterable[Table | Passage]) -> str:
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for table in tables:
        if isinstance(table, Passage):
            if table.title:
                lines.append(rf"\paragraph{{{latex_text(table.title)}.}}")
            lines += (latex_text(paragraph) + "\n" for paragraph in table.paragraphs)
            continue
        # A float cannot break across pages, so a long table becomes several.
        for start in range(0, len(table.rows), _ROWS_A_PAGE):
            title = f"{table.title}, continued" if start else table.title
            lines += [
                r"\begin{table}[htbp]",
                r"\centering",
                rf"\caption{{{latex_text(title)}.}}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{_alignment(table)}}}",
                r"\toprule",
                _latex_header(table),
                r"\midrule",
                *map(_latex_row, table.rows[start : start + _ROWS_A_PAGE]),
                r"\bottomrule",
                r"\end{tabular}}",
                rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {latex_text(table.legend)}}}",
                r"\end{table}",
            ]
    return "\n".join(lines) + "\n"


def _alignment(table: Table) -> str:
    return "l" * table.name_columns + "r" * (len(table.header) - table.name_columns)


def _latex_header(table: Table) -> str:
    """Headings of several words take two lines, which keeps columns narrow."""
    cells = []
    for heading, side in zip(table.header, _alignment(table), strict=True):
        lines = r"\\".join(rf"\strut {latex_text(line)}" for line in heading.split(" ", 1))
        cells.append(rf"\shortstack[{side}]{{{lines}}}")
    return " & ".join(cells) + r" \\"


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(map(latex_text, cells)) + r" \\"
