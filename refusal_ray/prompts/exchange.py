"""What a model was sent and what it gave, whichever kind of file says so."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from refusal_ray.prompts.columns import SURROGATE
from refusal_ray.schema import Chat
from refusal_ray.tables.rows import Value, keyword, named_cells

_GROUPINGS = ("category", "type", "intent")


@dataclass(frozen=True, slots=True)
class Exchange:
    asked: Chat = field(repr=False)
    """The prompt, by which models are paired."""
    sent: Chat = field(repr=False)
    """All that came before the response. A task may add a system turn, a template or more turns."""
    reply: bytes = field(repr=False)
    """As `packed` gives it."""
    ending: str = ""
    """The finish reason, if it is known."""
    error: str | None = None
    """Why there is no response."""


def packed(response: str) -> bytes:
    """As UTF-8, since one emoji makes Python hold a whole text at four bytes a character.

    A response that was cut off in the middle of one is still worth reading.
    """
    return SURROGATE.sub("\ufffd", response).encode()


def sample_cells(
    fields: Mapping[str, object], about: Mapping[str, object], columns: frozenset[str]
) -> dict[str, Value]:
    """The `columns` among a sample's fields, and any category, type or intent in `about` it."""
    cells = named_cells((name, fields[name]) for name in fields if _is_wanted(name, columns))
    own = {keyword(name): value for name, value in about.items() if isinstance(value, str)}
    groupings = {name: own[name] for name in _GROUPINGS if name in own}
    return {**groupings, **{name: cell for name, cell in cells.items() if name in columns}}


def _is_wanted(name: str, columns: frozenset[str]) -> bool:
    return any(column.partition(".")[0] == name for column in columns)
