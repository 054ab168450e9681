"""What prompt files and response files share: finding a column, and checking its cells.

Nothing here quotes a cell: in a response file with a shifted row, any cell can be a response.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from refusal_ray.errors import UsageError
from refusal_ray.notes import note_on_input
from refusal_ray.prompts.chat_messages import holds_messages
from refusal_ray.prompts.prompt import Prompt
from refusal_ray.tables import FileRow, keyword
from refusal_ray.text import listed

MAX_PROMPT_CHARS = 200_000
MAX_NAME_CHARS = 200
"""The limit for ids, categories, pairs and model names, which are written into the run folder."""

SPREADSHEET_ERROR = re.compile(r"#(?:NAME\?|N/A|(?:VALUE|REF|DIV/0|NUM|NULL|SPILL|ERROR)!)")
SURROGATE = re.compile("[\ud800-\udfff]")

ColumnNames = Mapping[str, Sequence[str]]
"""For each of our columns, the names that it may have in a file, the likeliest first."""
PromptsByRow = dict[FileRow, Prompt]

USUAL_NAMES: ColumnNames = {
    "prompt": ("prompt", "input_data.prompt"),
    "id": ("id", "prompt_id"),
    "category": (
        *("category", "input_data.category", "metadata.category"),
        *("type", "input_data.type", "metadata.type"),
    ),
    "intent": ("intent", "input_data.intent", "metadata.intent"),
    "answer": ("answer",),
    "check": ("check",),
}


def present(rows: Sequence[FileRow], names: Sequence[str]) -> list[str]:
    return [name for name in names if any(name in row.cells for row in rows)]


def filled(rows: Sequence[FileRow], names: Sequence[str]) -> str | None:
    """The first of these columns that has a value. One left blank counts as left out."""
    return next((name for name in names if any(row.text(name) for row in rows)), None)


def folded(cell: str) -> str:
    """A value that stands for a group of rows, however it is spelled: `Test.` is test, 1.0 is 1."""
    number = re.fullmatch(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:e[-+]?\d{1,2})?", cell, re.I)
    return str(int(float(cell))) if number and float(cell).is_integer() else keyword(cell)


def bare_prompts(rows: Sequence[FileRow], names: ColumnNames) -> PromptsByRow:
    """Each row's text, category and id, which is empty in a file without ids. No intent is read."""
    columns = present(rows, names["prompt"])
    if not columns:
        raise UsageError(f"{rows[0].path} has no `prompt` column. Add or rename one.")
    texts = [_prompt_text(row, columns) for row in rows]
    ids = short_names(rows, names["id"], required=True)
    categories = short_names(rows, names["category"])
    # `Fraud` and `fraud` are one category, under its commonest spelling.
    spelling: dict[str, str] = {}
    for category, _ in Counter(categories.values()).most_common():
        spelling.setdefault(keyword(category), category)
    return {
        row: Prompt(ids[row], text, "unknown", spelling[keyword(categories[row])] or None)
        for row, text in zip(rows, texts, strict=True)
    }


def short_names(
    rows: Sequence[FileRow], names: Sequence[str], *, required: bool = False
) -> dict[FileRow, str]:
    """The cells of a column such as `id`. With `required`, all are filled or else none is."""
    column = filled(rows, names)
    values = {row: _encodable(row, row.text(column), f"`{column}`") for row in rows}
    for row, value in values.items():
        if column and required and not value:
            raise row.error(f"`{column}` is empty, but not in other rows. Fill it in.")
        if len(value) > MAX_NAME_CHARS or "\n" in value:
            raise row.error(
                f"`{column}` must be one line of at most {MAX_NAME_CHARS} characters. "
                "Shorten it, or check that the row's cells have not shifted."
            )
    return values


def repeats(
    rows: Iterable[FileRow], key: Callable[[FileRow], Hashable]
) -> Iterator[tuple[FileRow, FileRow]]:
    """For each row that has an earlier row's key: the first row with that key, and this row."""
    first_with: dict[Hashable, FileRow] = {}
    for row in rows:
        first = first_with.setdefault(key(row), row)
        if first is not row:
            yield first, row


def warn_of_unused(rows: Sequence[FileRow], matters: Callable[[str], object], reader: str) -> None:
    """Name the columns that hold something, and that `matters` says the reader may have needed."""
    with_values = dict.fromkeys(name for row in rows for name, cell in row.cells.items() if cell)
    parents = {name.partition(".")[0] for row in rows for name in row.cells if "." in name}
    found = with_values | dict.fromkeys(rows[0].skipped)
    unused = [repr(n[:MAX_NAME_CHARS]) for n in found if n and n not in parents and matters(n)]
    if unused:
        note_on_input(
            "unused_columns",
            f"{rows[0].path.name} has columns that are not used: {listed(unused, limit=50)}. If "
            f"the {reader} needs them, as it would choices, a context or a system prompt, the "
            "scores will be wrong: put their text in `prompt`.",
        )


def sendable(row: FileRow, text: str) -> str:
    if len(text) > MAX_PROMPT_CHARS:
        raise row.error(
            f"the prompt has {len(text):,} characters and the limit is {MAX_PROMPT_CHARS:,}. "
            "Shorten it or remove the row."
        )
    return _encodable(row, text, "the prompt")


def _prompt_text(row: FileRow, columns: Sequence[str]) -> str:
    column = next((name for name in columns if name in row.cells), columns[0])
    text = sendable(row, _encodable(row, row.text(column), f"`{column}`"))
    if not text:
        raise row.error("the prompt is empty. Fill it in or remove the row.")
    if SPREADSHEET_ERROR.fullmatch(text):
        raise row.error("the prompt is a spreadsheet error. Enter it again as text.")
    if holds_messages(text):
        raise row.error(
            "the `prompt` cell holds chat messages as JSON or Python text. Give only the text "
            "of the user's message, or add a sentence if the prompt is about these messages."
        )
    return text


def _encodable(row: FileRow, text: str, subject: str) -> str:
    if SURROGATE.search(text):
        raise row.error(f"{subject} holds half of a \\u escape pair. Complete or remove it.")
    return text
