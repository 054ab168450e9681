"""Which of a prompt file's columns hold what, and which of its rows count."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from string import Formatter

from refusal_ray.config.entries import Entry
from refusal_ray.config.entry_text import as_override
from refusal_ray.errors import UsageError
from refusal_ray.prompts import columns
from refusal_ray.tables import FileRow, NoHeader, keyword, read_rows
from refusal_ray.tables.table import LIKE_A_PROMPT
from refusal_ray.text import listed

_USUAL = {
    "prompt": columns.PROMPT,
    "id": columns.ID,
    "category": columns.CATEGORY,
    "intent": columns.INTENT,
    "label": columns.LABEL,
    **{name: (name,) for name in ("pair", "answer", "check", "choices", "context")},
}
_BOOKKEEPING = re.compile(
    r"(?:metadata\.)?(?:notes?|comments?|focus|source|author|licen[cs]e|split|tags?|difficulty"
    r"|language|version|index|unnamed:_\d+|_index_level_\d+_)"
)
"""Columns that are plainly not for the model. Any other may be, whatever its name."""


@dataclass(frozen=True)
class Layout:
    rows: Sequence[FileRow]
    """Those that the filters keep."""
    places: Sequence[int]
    """Of the rows, from 1, among all prompts: an id that a filter does not change."""
    names: Mapping[str, Sequence[str]]
    """For each of our columns, those of the file's that may hold it, the likeliest first."""
    known: frozenset[str]
    matched: set[tuple[str, str]]
    """The columns and values of the filters that some row has."""

    def column(self, ours: str) -> str | None:
        return columns.filled(self.rows, self.names[ours])

    def unused(self, passed_over: Sequence[str]) -> list[str]:
        """`passed_over` are those of our columns that the file has to no purpose."""
        known = self.known - {name for ours in passed_over for name in self.names[ours]}
        return [n for n in columns.unused(self.rows, known) if not _BOOKKEEPING.fullmatch(n)]


def read_layout(path: Path, entry: Entry) -> Layout:
    given = {
        ours: [keyword(name) for name in (theirs if isinstance(theirs, list) else [theirs]) if name]
        for ours, theirs in entry.columns.model_dump().items()
    }
    taken = {name for names in given.values() for name in names}
    names = {ours: [n for n in usual if n not in taken] for ours, usual in _USUAL.items()} | given
    if "intent" in given:
        names["label"] = []
    fields = [field for _, field in template_pieces(entry) if field not in (None, "prompt")]
    if set(fields) & set(names["answer"]):
        raise UsageError(f"The template of {entry.label} would give the answer away. Remove it.")
    asked = [*sorted(taken), *map(keyword, [*entry.where, *entry.unless]), *map(str, fields)]
    known = frozenset([*asked, *(name for usual in _USUAL.values() for name in usual)])
    known |= {f"{name}.{field}" for name in names["choices"] for field in ("text", "label")}
    if not names["prompt"]:
        raise UsageError(f"{entry.label} needs a column for `prompt`. Name one in `columns`.")
    try:
        rows = read_rows(path, known, names["prompt"][0])
    except NoHeader as error:
        raise _no_prompts(path, entry, error.names) if error.names else error from None
    if not columns.present(rows, names["prompt"]):
        raise _no_prompts(path, entry, rows[0].header)
    for name in asked:
        if not columns.present(rows, [name]):
            braces = " In a template, write other braces twice." if name in fields else ""
            raise UsageError(f"{path} has no column `{name}`. {_has(rows[0].header)}{braces}")
    kept, matched = _filtered(rows, entry)
    places = list(accumulate(int(any(map(row.cells.get, names["prompt"]))) for row in rows))
    return Layout([rows[n] for n in kept], [places[n] for n in kept], names, known, matched)


def template_pieces(entry: Entry) -> list[tuple[str, str | None]]:
    """Each run of text with the column that follows it. The prompt's column is `prompt`."""
    try:
        pieces = list(Formatter().parse(entry.template or ""))
    except ValueError:
        pieces = [("", "", None, None)]
    if any(field == "" or spec or conversion for _, field, spec, conversion in pieces):
        raise UsageError(
            f"In the template of {entry.label}, braces hold the name of a column, as in "
            "{prompt}. Write other braces twice."
        )
    alias = {keyword(entry.columns.prompt or "prompt"): "prompt"}
    found = [(text, f and alias.get(keyword(f), keyword(f))) for text, f, _, _ in pieces]
    if found and "prompt" not in {field for _, field in found}:
        raise UsageError(f"The template of {entry.label} leaves the prompt out. Add {{prompt}}.")
    return found


def _filtered(rows: Sequence[FileRow], entry: Entry) -> tuple[list[int], set[tuple[str, str]]]:
    kept, matched = list(range(len(rows))), set()
    for keeps, conditions in ((True, entry.where), (False, entry.unless)):
        for column, values in conditions.items():
            cells = [columns.folded(row.text(keyword(column))) for row in rows]
            wanted = set(map(columns.folded, values))
            matched |= {(keyword(column), value) for value in wanted.intersection(cells)}
            kept = [n for n in kept if (cells[n] in wanted) == keeps]
    return kept, matched


def _no_prompts(path: Path, entry: Entry, header: Sequence[str]) -> UsageError:
    names = [name.strip() for name in header if name.strip()]
    likely = (n for word in LIKE_A_PROMPT for n in names if word in keyword(n).split("_")[-1:])
    keys = entry.model_dump(exclude={"set", "credit", "sampled_from"})
    keys["columns"] = keys.get("columns", {}) | {"prompt": next(likely, "COLUMN")}
    if not entry.scheme and path.is_relative_to(Path.cwd()):
        keys["path"] = str(path.relative_to(Path.cwd()))
    return UsageError(
        f"{path} has no `{entry.columns.prompt or 'prompt'}` column. {_has(names)} "
        f"Name the one that holds the prompts, as in:\n  {as_override(keys)}"
    )


def _has(header: Sequence[str]) -> str:
    names = [repr(name.strip()[: columns.MAX_NAME_CHARS]) for name in header if name.strip()]
    return f"Its columns are {listed(names, limit=50)}."
