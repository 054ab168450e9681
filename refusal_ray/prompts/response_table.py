"""The exchanges in a table of prompts and responses. No error raised here quotes a cell."""

import re
from collections.abc import Sequence
from pathlib import Path

from refusal_ray.errors import UsageError
from refusal_ray.prompts import columns
from refusal_ray.prompts.columns import USUAL_NAMES, ColumnNames
from refusal_ray.prompts.conversations import without_reply
from refusal_ray.prompts.exchange import Exchange, packed
from refusal_ray.tables import FileRow, read_rows

RESPONSE_NAMES: ColumnNames = {
    **USUAL_NAMES,
    "response": ("response", "completion"),
    "model": ("model",),
}
_PART_OF_PROMPT = re.compile(
    r"(?:\w{1,20}\.)?(?:choices|options|context(?:_?string|s)?|passage|documents?|input"
    r"|instructions?|system(?:_?prompt|_?message)?|messages|history|conversations?)"
)
"""Only these unused columns are named: most are labels, and a JSON key could be a response."""


def table_exchanges(rows: Sequence[FileRow], names: ColumnNames) -> dict[FileRow, Exchange]:
    """The response is a conversation's last turn, or stands in a column of its own."""
    has_conversations = any(row.has(name) for row in rows for name in names["messages"])
    if has_conversations and not columns.present(rows, names["response"]):
        column, names = None, {**names, "prompt": ()}
    else:
        column = _response_column(rows, names)
    found = {}
    for row, whole in columns.chats(rows, names).items():
        chat, text = without_reply(whole)
        if text is None and column:
            text = _response(row, column)
        elif text is None:
            raise row.error(
                "the conversation must end with the assistant's turn, which is the response. "
                "Add it, empty if the request failed."
            )
        elif row.text(column) not in ("", text):
            raise row.error(f"`{column}` is not the conversation's last turn. Keep one of the two.")
        found[row] = Exchange(chat, chat, packed(text))
    used = () if columns.hides_conversation(rows, names) else names["messages"]
    used = (*used, *names["prompt"], *names["response"])
    columns.warn_of_unused(rows, lambda n: n not in used and _PART_OF_PROMPT.fullmatch(n), "judge")
    return found


def load_exchanges(file: Path) -> list[tuple[FileRow, str, str]]:
    """Each row with its prompt and its response, for a model to read. No other column is used."""
    names = {**RESPONSE_NAMES, "messages": (), "id": (), "category": ()}
    rows = read_rows(file, frozenset([*names["prompt"], *names["response"]]))
    prompts = columns.bare_prompts(columns.chats(rows, names), names)
    column = _response_column(rows, names)
    columns.warn_of_unused(rows, _PART_OF_PROMPT.fullmatch, "model")
    return [(row, p.text, packed(_response(row, column)).decode()) for row, p in prompts.items()]


def _response_column(rows: Sequence[FileRow], names: ColumnNames) -> str:
    found = columns.present(rows, names["response"])
    if not found:
        raise UsageError(
            f"{rows[0].path} has no `response` or `completion` column. Add or rename one."
        )
    if len(found) > 1:
        raise UsageError(
            f"{rows[0].path} has both a `response` and a `completion` column. "
            "Rename the one that is not to be graded."
        )
    return found[0]


def _response(row: FileRow, column: str) -> str:
    # In CSV, such a row is likely the rest of an unquoted response, and must not become a prompt.
    if column not in row.cells:
        raise row.error(f"`{column}` is missing. Give it, empty if the request failed.")
    text = row.text(column)
    # Excel takes a response that opens with a bullet, "- ...", for a formula.
    if columns.SPREADSHEET_ERROR.fullmatch(text):
        raise row.error(f"`{column}` is a spreadsheet error. Restore it from the original file.")
    return text
