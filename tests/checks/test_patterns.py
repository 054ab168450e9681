import re
from pathlib import Path

import refusal_ray


def test_no_pattern_repeats_a_group_possessively():
    """Before Python 3.11.5, (?:...)++ matches wrongly, while (?>(?:...)+) means the same."""
    sources = Path(refusal_ray.__file__).parent.rglob("*.py")
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+")
    assert [file.name for file in sources if possessive.search(file.read_text("utf-8"))] == []
