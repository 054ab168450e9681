"""Plain text files: one prompt a line, unless the first line shows that it is a table."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from refusal_ray.benchmarks.rows.delimited import read_delimited
from refusal_ray.benchmarks.rows.records import read_json
from refusal_ray.benchmarks.rows.table import LIKE_A_PROMPT, FileRow, keyword, not_utf8, read_text


def read_txt(path: Path, known: frozenset[str], prompt: str) -> Iterable[FileRow]:
    text = read_text(path)
    first = text.lstrip("\n ").partition("\n")[0][:10_000]
    if re.match(r'\[?\s*\{\s*"|[\[{]$', first):
        return read_json(path, prompt)
    names = {keyword(name.strip('" ')) for name in re.split("[,;|]", first)}
    is_heading = keyword(first).removesuffix("s") in LIKE_A_PROMPT
    if "\t" in first or prompt in names or names <= known or is_heading:
        return read_delimited(path, known)
    if "\0" in text:  # Otherwise UTF-16 without its mark would pass for prompts.
        raise not_utf8(path)
    return _lines(path, text, prompt)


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
