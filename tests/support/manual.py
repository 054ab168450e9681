"""The examples in the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, pages):
    text = "\n".join(page.read_text() for page in pages).replace("\\\n", " ")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands(pages):
    lines = (line for block in blocks("sh", pages) for line in block.splitlines())
    return [line for line in lines if line.startswith("refusal-ray")]
