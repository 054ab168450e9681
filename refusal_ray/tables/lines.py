"""Plain text files: one prompt a line, unless its top shows that it is a table."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from refusal_ray.tables.delimited import read_delimited
from refusal_ray.tables.records import read_json
from refusal_ray.tables.table import (
    HEADER_SEARCH_ROWS,
    LIKE_A_PROMPT,
    FileRow,
    keyword,
    not_utf8,
    read_text,
)


def read_txt(path: Path, known: frozenset[str], prompt: str) -> Iterable[FileRow]:
    text = read_text(path)
    first, *below = text[:100_000].lstrip("\n ").split("\n")[:HEADER_SEARCH_ROWS]
    if re.match(r'\[?\s*\{\s*"|[\[{]$', first):
        return read_json(path, prompt)
    is_header = prompt in _names(first) or keyword(first).removesuffix("s") in LIKE_A_PROMPT
    # Under a title it takes more, since the lines above a header are passed over.
    headers = (line for line in below if prompt in _names(line))
    has_title = any("\t" in line or len(_names(line) & known) > 1 for line in headers)
    if "\t" in first or is_header or has_title:
        return read_delimited(path, known)
    if "\0" in text:  # Otherwise UTF-16 without its mark would pass for prompts.
        raise not_utf8(path)
    return _lines(path, text, prompt)


def _names(line: str) -> set[str]:
    return {keyword(name.strip('" ')) for name in re.split("[\t,;|]", line)}


def _lines(path: Path, text: str, prompt: str) -> Iterator[FileRow]:
    for number, match in enumerate(re.finditer("^.*", text, re.MULTILINE), 1):
        line = match[0].lstrip("\ufeff")  # Files joined with `cat` repeat their mark.
        row = FileRow(path, number, {prompt: line}, (prompt,))
        if line.startswith('"') and line.count('"') % 2:
            raise row.error(
                f"a quote is not closed. If a quoted prompt has several lines, add `{prompt}` as "
                "the file's first line."
            )
        yield row
