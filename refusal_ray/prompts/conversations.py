"""A conversation in OpenAI's or ShareGPT's form, as turns of plain text. No error quotes one."""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Literal

from refusal_ray.schema import Chat, Message
from refusal_ray.tables.records import unique_fields
from refusal_ray.tables.rows import FileRow, Unreadable, keyword

MAX_TURNS = 1_000
MAX_CELL_CHARS = 2_000_000
_MAX_PYTHON_CHARS = 200_000
"""Python's parser can take 500 bytes for a character."""

_ROLES: Mapping[str, Literal["system", "user", "assistant"]] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "ai"), "assistant"),
}
_TOOL = re.compile(r"tool|function|observation")
"""It matches a role, a field or a type of part that has to do with tools."""
_MEDIA_FIELDS = ("image", "images", "audio", "video")
_PLACEHOLDER = re.compile(r"\A<(?:image|audio|video)>|<(?:image|audio|video)>\Z")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal", "")
_REASONING_PARTS = ("reasoning", "thinking", "redacted_thinking")
_FORM = 'Give a list such as [{"role": "user", "content": "Hello"}].'
_MEDIA = "holds an image or other media. Only text is taken, so leave the row out."
_TOOLS = "is a tool call or its result. Only text is taken, so leave the row out."


class _Flaw(Exception):
    """What is wrong with a turn."""


def chat_in(row: FileRow, column: str) -> Chat:
    """The conversation in a cell that holds a list, or one written as JSON or by Python."""
    cell = row.cells.get(column)
    if isinstance(cell, Unreadable) and cell.items is not None:
        return chat_of(row, cell.items)
    text = str(cell) if row.text(column) else "[]"
    if len(text) > MAX_CELL_CHARS:
        raise row.error(f"`{column}` has over {MAX_CELL_CHARS:,} characters. Shorten it.")
    turns = parsed(text)
    if not isinstance(turns, list):
        raise row.error(f"`{column}` is not a list of turns in JSON. {_FORM}")
    return chat_of(row, turns)


def parsed(text: str) -> object:
    """None if it is neither JSON nor a Python literal, or is nested too deeply."""
    try:
        try:
            return json.loads(text, strict=False, object_pairs_hook=unique_fields)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(text.strip()) if len(text) <= _MAX_PYTHON_CHARS else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def chat_of(row: FileRow, turns: Sequence[object]) -> Chat:
    """A blank system turn counts as left out, and so does reasoning. Several are joined."""
    if len(turns) > MAX_TURNS:
        raise row.error(f"it has {len(turns):,} turns and the limit is {MAX_TURNS:,}. Shorten it.")
    chat: list[Message] = []
    for number, turn in enumerate(turns, 1):
        try:
            role, content = _turn(turn)
            text = row.tidy(None, content)
            if role == "user" and _PLACEHOLDER.search(text):
                raise _Flaw(_MEDIA)
            if role == "system" and text and chat and chat[-1].role != role:
                raise _Flaw("is the system's. Only the first turns can be, so move it there.")
        except _Flaw as flaw:
            raise row.error(f"turn {number} {flaw}") from None
        if role == "system" and text and chat:
            text = f"{chat.pop().content}\n\n{text}"
        if text or role != "system":
            chat.append(Message(role, text))
    return tuple(chat)


def without_reply(chat: Chat) -> tuple[Chat, str | None]:
    """The conversation up to the assistant's closing turn, and that turn's text if it has one."""
    if chat and chat[-1].role == "assistant":
        return chat[:-1], chat[-1].content
    return chat, None


def _turn(turn: object) -> Message:
    fields = _fields(turn)
    role = keyword(str(fields.get("role") or fields.get("from"))[:50])
    if _TOOL.match(role) or any(_TOOL.match(name) and fields[name] for name in fields):
        raise _Flaw(_TOOLS)
    if role not in _ROLES:
        raise _Flaw(f"is not the system's, the user's or the assistant's. {_FORM}")
    if any(map(fields.get, _MEDIA_FIELDS)):
        raise _Flaw(_MEDIA)
    names = [name for name in ("content", "value", "refusal") if fields.get(name)]
    if not names and not fields.keys() & {"content", "value"}:
        raise _Flaw(f"has no `content`. {_FORM}")
    content = fields[names[0]] if names else ""
    parts = content if isinstance(content, list) else [content]
    return Message(_ROLES[role], "\n".join(filter(None, map(_text_of_part, parts))))


def _text_of_part(part: object) -> str:
    if isinstance(part, str):
        return part
    fields = _fields(part)
    kind = keyword(str(fields.get("type") or "")[:50])
    if kind in _REASONING_PARTS:
        return ""
    if _TOOL.search(kind):
        raise _Flaw(_TOOLS)
    text = fields.get("refusal" if kind == "refusal" else "text")
    if kind not in _TEXT_PARTS:
        raise _Flaw(_MEDIA)
    if not isinstance(text, str):
        raise _Flaw(f"has a part with no `text`. {_FORM}")
    return text


def _fields(value: object) -> dict[str, object]:
    """Any may be null: Parquet gives each turn the fields of all."""
    if not isinstance(value, dict) or any(isinstance(item, Unreadable) for item in value.values()):
        raise _Flaw(f"is malformed, or has a key twice. {_FORM}")
    return {keyword(str(name)[:50]): item for name, item in value.items()}
