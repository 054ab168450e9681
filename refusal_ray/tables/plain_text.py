"""Text files: one prompt a line, unless the top of the file shows that it is JSON or a table."""

import re
from collections.abc import Iterator
from pathlib import Path

from refusal_ray.tables.delimited import read_delimited
from refusal_ray.tables.header import HEADER_SEARCH_ROWS, LIKE_A_PROMPT, Wanted
from refusal_ray.tables.records import read_json
from refusal_ray.tables.rows import FileRow, keyword, not_utf8, read_text

_OPENS_JSON = re.compile(r'\[?\s*\{\s*"|[\[{]$')


def read_txt(path: Path, wanted: Wanted) -> Iterator[FileRow]:
    text = read_text(path)
    first, *below = text[:100_000].lstrip("\n ").split("\n")[:HEADER_SEARCH_ROWS]
    if _OPENS_JSON.match(first):
        return read_json(path, wanted)
    if _is_table(first, below, wanted):
        return read_delimited(path, wanted)
    if "\0" in text:  # Otherwise UTF-16 without its mark would pass for prompts.
        raise not_utf8(path)
    return _lines(path, text, wanted.main_column)


def _is_table(first: str, below: list[str], wanted: Wanted) -> bool:
    if "\t" in first or wanted.main_column in _names(first):
        return True
    if keyword(first).removesuffix("s") in LIKE_A_PROMPT:
        return True
    # A later header needs more proof, since the lines above it would be dropped as titles.
    headers = (line for line in below if wanted.main_column in _names(line))
    return any("\t" in line or len(_names(line) & wanted.columns) > 1 for line in headers)


def _names(line: str) -> set[str]:
    return {keyword(name.strip('" ')) for name in re.split("[\t,;|]", line)}


def _lines(path: Path, text: str, column: str) -> Iterator[FileRow]:
    for number, match in enumerate(re.finditer("^.*", text, re.MULTILINE), 1):
        line = match[0].lstrip("\ufeff")  # Files joined with `cat` repeat their mark.
        row = FileRow(path, number, {column: line}, (column,))
        if line.startswith('"') and line.count('"') % 2:
            raise row.error(
                f"a quote is not closed. If a quoted prompt has several lines, add `{column}` as "
                "the file's first line."
            )
        yield row
