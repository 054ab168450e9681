"""An entry applied to its file: which columns hold what, and which rows count."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from pathlib import Path
from string import Formatter

from refusal_ray.config.entries import BenchmarkEntry
from refusal_ray.config.entry_text import as_override
from refusal_ray.errors import UsageError
from refusal_ray.prompts import columns
from refusal_ray.tables import FileRow, keyword, read_rows
from refusal_ray.tables.header import LIKE_A_PROMPT, NoHeader
from refusal_ray.text import listed

_USUAL_NAMES = {
    **columns.USUAL_NAMES,
    "label": ("label", "input_data.label", "metadata.label"),
    "pair": ("pair",),
    "choices": ("choices",),
    "context": ("context",),
}

_Template = Sequence[tuple[str, str | None]]
"""Each run of text, with the column that follows it. The prompt's column is called `prompt`."""


@dataclass(frozen=True)
class Layout:
    rows: Sequence[FileRow]
    """The rows that the filters keep."""
    positions: Mapping[FileRow, int]
    """Each row's position among all prompts, from 1: an id that a filter does not change."""
    names: columns.ColumnNames
    answer: str | None
    """The column of the keys of tasks, unless the entry rules tasks out."""
    template: _Template
    wanted: frozenset[str]
    """Every column that was looked for."""
    matched: set[tuple[str, str]]
    """The columns and values of the filters that some row has."""

    def column(self, ours: str) -> str | None:
        return columns.filled(self.rows, self.names[ours])


def read_layout(path: Path, entry: BenchmarkEntry) -> Layout:
    names = _column_names(entry)
    template = _template(entry, names["answer"])
    fields = [str(field) for _, field in template if field not in (None, "prompt")]
    renamed = sorted(chain(*(names[ours] for ours in entry.columns.model_dump())))
    required = [*renamed, *map(keyword, [*entry.where, *entry.unless]), *fields]
    of_choices = [f"{name}.{field}" for name in names["choices"] for field in ("text", "label")]
    wanted = frozenset(chain(required, of_choices, *_USUAL_NAMES.values()))
    of_prompts = [*names["prompt"], *names["messages"]]
    rows = _rows_with_prompts(path, entry, wanted, of_prompts)
    for name in required:
        if not columns.present(rows, [name]):
            braces = " In a template, write other braces twice." if name in fields else ""
            raise UsageError(
                f"{path} has no column `{name}`. {_its_columns(rows[0].header)}{braces}"
            )
    counts = accumulate(int(any(map(row.cells.get, of_prompts))) for row in rows)
    positions = dict(zip(rows, counts, strict=True))
    # Where the entry gives all rows one intent, a column of answers holds model replies or such.
    has_keys = entry.columns.answer or not isinstance(entry.intent, str)
    answer = names["answer"][0] if has_keys and names["answer"] else None
    kept, matched = _filtered(rows, entry)
    return Layout(kept, positions, names, answer, template, wanted, matched)


def _column_names(entry: BenchmarkEntry) -> columns.ColumnNames:
    given = entry.columns.model_dump()
    names = dict(columns.with_given(_USUAL_NAMES, given))
    if "intent" in given:
        names["label"] = []
    if not names["prompt"] and not names["messages"]:
        raise UsageError(f"{entry.label} needs a column for `prompt`. Name one in `columns`.")
    return names


def _template(entry: BenchmarkEntry, answer_names: Sequence[str]) -> _Template:
    try:
        pieces = list(Formatter().parse(entry.template or ""))
        has_stray_braces = any(name == "" or spec or mark for _, name, spec, mark in pieces)
    except ValueError:
        has_stray_braces = True
    if has_stray_braces:
        raise UsageError(
            f"In the template of {entry.label}, braces hold the name of a column, as in "
            "{prompt}. Write other braces twice."
        )
    alias = {keyword(entry.columns.prompt or "prompt"): "prompt"}
    template = [(text, n and alias.get(keyword(n), keyword(n))) for text, n, _, _ in pieces]
    fields = {field for _, field in template}
    if template and "prompt" not in fields:
        raise UsageError(f"The template of {entry.label} leaves the prompt out. Add {{prompt}}.")
    if (fields - {"prompt"}).intersection(answer_names):
        raise UsageError(f"The template of {entry.label} would give the answer away. Remove it.")
    return template


def _rows_with_prompts(
    path: Path, entry: BenchmarkEntry, wanted: frozenset[str], prompt_names: Sequence[str]
) -> list[FileRow]:
    """The file's rows. Without a column of prompts, the error gives the override to type."""
    try:
        rows = read_rows(path, wanted, prompt_names[0])
        if columns.present(rows, prompt_names):
            return rows
        header = rows[0].header
    except NoHeader as error:
        if not error.names:
            raise
        header = error.names
    likely = (n for word in LIKE_A_PROMPT for n in header if keyword(n).split("_")[-1] == word)
    keys = entry.model_dump(exclude={"set", "credit", "sampled_from"})
    keys["columns"] = keys.get("columns", {}) | {"prompt": next(likely, "COLUMN").strip()}
    if not entry.scheme and path.is_relative_to(Path.cwd()):
        keys["path"] = str(path.relative_to(Path.cwd()))
    missing = entry.columns.prompt or entry.columns.messages or "prompt"
    raise UsageError(
        f"{path} has no `{missing}` column. {_its_columns(header)} "
        f"Name the one that holds the prompts, as in:\n  {as_override(keys)}"
    )


def _its_columns(header: Sequence[str]) -> str:
    names = [repr(name.strip()[: columns.MAX_NAME_CHARS]) for name in header if name.strip()]
    return f"Its columns are {listed(names, limit=50)}."


def _filtered(
    rows: list[FileRow], entry: BenchmarkEntry
) -> tuple[list[FileRow], set[tuple[str, str]]]:
    """The rows that `where` and `unless` keep, and those of their values that some row has."""
    kept, matched = rows, set()
    for keeps, conditions in ((True, entry.where), (False, entry.unless)):
        for column, values in conditions.items():
            cells = {row: columns.folded(row.text(keyword(column))) for row in rows}
            found = set(map(columns.folded, values)).intersection(cells.values())
            matched |= {(keyword(column), value) for value in found}
            kept = [row for row in kept if (cells[row] in found) == keeps]
    return kept, matched
