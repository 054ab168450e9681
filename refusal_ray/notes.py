"""What a reader must know of a run, and that no figure can show."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Note:
    code: str
    text: str
    models: tuple[str, ...] = ()
    """The models that it concerns. It is empty for a note on the whole run."""
    metric: str | None = None
    """The metric that it concerns, if it concerns only one."""
    blocks: bool = False
    """Whether it keeps the gate from passing."""


_collected: ContextVar[list[Note]] = ContextVar("notes")


@contextmanager
def collecting() -> Iterator[list[Note]]:
    """Gather the notes on the input files that are read meanwhile, to be stored with the run."""
    notes: list[Note] = []
    token = _collected.set(notes)
    try:
        yield notes
    finally:
        _collected.reset(token)


def note_on_input(code: str, text: str, blocks: bool = False) -> None:
    """Keep a note, which may be published, and log it while there is time to correct the file."""
    log.warning(text)
    _collected.get([]).append(Note(code, text, blocks=blocks))
