"""Reads the examples, sections and tables of the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDE = ROOT / "docs/guide.md"


def blocks(language, pages):
    text = "\n".join(page.read_text() for page in pages).replace("\\\n", " ")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands(pages):
    lines = (line for block in blocks("sh", pages) for line in block.splitlines())
    return [line for line in lines if line.startswith("refusal-ray")]


def sections(page):
    """The text under each heading, up to the next one, by the heading's anchor on GitHub."""
    _, *parts = re.split(r"^#+ (.*)", page.read_text(), flags=re.MULTILINE)
    anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in parts[::2]]
    return dict(zip(anchors, parts[1::2], strict=True))


def table_rows(text):
    """Each row of each table, as a dict from a column's heading to its cell."""
    rows = []
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        header, _rule, *body = (_cells(line) for line in table.splitlines())
        rows += [dict(zip(header, cells, strict=True)) for cells in body]
    return rows


def _cells(line):
    return [cell.strip() for cell in line.split("|")[1:-1]]
