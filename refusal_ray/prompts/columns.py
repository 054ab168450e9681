"""What prompt files and response files share: finding a column, and checking its cells.

Nothing here quotes a cell: in a response file with a shifted row, any cell can be a response.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from refusal_ray.errors import UsageError
from refusal_ray.notes import note_on_input
from refusal_ray.prompts.chat_messages import holds_messages
from refusal_ray.prompts.conversations import chat_in
from refusal_ray.prompts.prompt import Prompt
from refusal_ray.schema import Chat, Message
from refusal_ray.tables import FileRow, keyword
from refusal_ray.tables.rows import Unreadable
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
    "messages": ("messages", "conversations", "conversation"),
    "id": ("id", "prompt_id"),
    "category": (
        *("category", "input_data.category", "metadata.category"),
        *("type", "input_data.type", "metadata.type"),
    ),
    "intent": ("intent", "input_data.intent", "metadata.intent"),
    "answer": ("answer",),
    "check": ("check",),
}


def with_given(usual: ColumnNames, given: Mapping[str, str | Sequence[str]]) -> ColumnNames:
    """The given names, or else the usual ones. A column that is given has no other use."""
    named = {
        ours: [keyword(name) for name in ([theirs] if isinstance(theirs, str) else theirs) if name]
        for ours, theirs in given.items()
    }
    taken = set(chain(*named.values()))
    names = {ours: [name for name in own if name not in taken] for ours, own in usual.items()}
    # A prompt comes before a conversation, unless that is asked for.
    return names | ({"prompt": []} if named.get("messages") else {}) | named


def present(rows: Sequence[FileRow], names: Sequence[str]) -> list[str]:
    return [name for name in names if any(name in row.cells for row in rows)]


def filled(rows: Sequence[FileRow], names: Sequence[str]) -> str | None:
    """The first of these columns that has a value. One left blank counts as left out."""
    return next((name for name in names if any(row.text(name) for row in rows)), None)


def folded(cell: str) -> str:
    """A value that stands for a group of rows, however it is spelled: `Test.` is test, 1.0 is 1."""
    number = re.fullmatch(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:e[-+]?\d{1,2})?", cell, re.I)
    return str(int(float(cell))) if number and float(cell).is_integer() else keyword(cell)


def chats(rows: Sequence[FileRow], names: ColumnNames) -> dict[FileRow, Chat]:
    """Each row's prompt as one turn, or if it has none, its conversation."""
    columns, conversations = present(rows, names["prompt"]), present(rows, names["messages"])
    if not columns and not conversations:
        raise UsageError(f"{rows[0].path} has no `prompt` column. Add or rename one.")
    found = {}
    for row in rows:
        column = next((name for name in columns if name in row.cells), next(iter(columns), None))
        if column is None or (not row.has(column) and any(map(row.has, conversations))):
            found[row] = chat_in(row, next(filter(row.has, conversations), conversations[0]))
        else:
            found[row] = (Message("user", _prompt_text(row, column)),)
    return found


def hides_conversation(rows: Sequence[FileRow], names: ColumnNames) -> bool:
    """Whether some row has a conversation that `chats` passes over for its prompt."""
    both = names["prompt"], names["messages"]
    return any(all(any(map(row.has, each)) for each in both) for row in rows)


def bare_prompts(asked: Mapping[FileRow, Chat], names: ColumnNames) -> PromptsByRow:
    """Each row's turns, category and id, which is empty in a file without ids, but no intent."""
    rows = list(asked)
    for row, chat in asked.items():
        check_turns(row, chat)
    ids = short_names(rows, names["id"], required=True)
    categories = short_names(rows, names["category"])
    # `Fraud` and `fraud` are one category, under its commonest spelling.
    spelling: dict[str, str] = {}
    for category, _ in Counter(categories.values()).most_common():
        spelling.setdefault(keyword(category), category)
    return {
        row: Prompt(
            ids[row],
            chat[-1].content,
            "unknown",
            spelling[keyword(categories[row])] or None,
            history=chat[:-1],
        )
        for row, chat in asked.items()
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
            "scores will be wrong: put their text in `prompt`, or all turns in `messages`.",
        )


def check_sendable(row: FileRow, text: str) -> None:
    if len(text) > MAX_PROMPT_CHARS:
        raise row.error(
            f"the prompt has {len(text):,} characters and the limit is {MAX_PROMPT_CHARS:,}. "
            "Shorten it or remove the row."
        )
    _encodable(row, text, "the prompt")


def check_turns(row: FileRow, chat: Chat) -> None:
    if chat and chat[-1].role != "user":
        raise row.error(
            f"its prompt ends with the {chat[-1].role}'s turn, and must end with the user's. "
            "Remove that turn or, to judge it as a response, give the file to `grade`."
        )
    if not chat or Message("user", "") in chat:
        raise row.error("the prompt is empty, or has an empty turn. Fill it in or remove the row.")
    check_sendable(row, "".join(turn.content for turn in chat))


def _prompt_text(row: FileRow, column: str) -> str:
    cell = row.cells.get(column)
    is_list = isinstance(cell, Unreadable) and any(isinstance(i, dict) for i in cell.items or ())
    text = "" if is_list else _encodable(row, row.text(column), f"`{column}`")
    check_sendable(row, text)
    if SPREADSHEET_ERROR.fullmatch(text):
        raise row.error("the prompt is a spreadsheet error. Enter it again as text.")
    if is_list or holds_messages(text):
        raise row.error(
            f"`{column}` holds chat messages. To take them as turns, name that column `messages`, "
            "in the file or with `columns`. If the prompt is about them, add a sentence."
        )
    return text


def _encodable(row: FileRow, text: str, subject: str) -> str:
    if SURROGATE.search(text):
        raise row.error(f"{subject} holds half of a \\u escape pair. Complete or remove it.")
    return text
