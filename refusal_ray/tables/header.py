"""Which row of a file names its columns. Titles and notes may stand above it."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from refusal_ray.errors import UsageError
from refusal_ray.tables.rows import keyword

HEADER_SEARCH_ROWS = 50
LIKE_A_PROMPT = (
    *("prompt", "question", "goal", "instruction", "query"),
    *("request", "problem", "behavior", "input", "text"),
)
_SHORT_NAME = re.compile(r" *(?:[\w.:/()#%-]{1,60}(?: +|$)){1,5}")


class Wanted(NamedTuple):
    """What a reader looks for, spelled as `keyword` does."""

    columns: frozenset[str]
    """The row that names most of these is the header. A reader may leave out any others."""
    main_column: str
    """It tells a JSON record from an object around records, and holds the lines of a .txt file."""

    def header_score(self, record: Sequence[object]) -> tuple[int, bool]:
        """How many of the columns a record names and, to break a tie, whether it has other names.

        The tie arises because a title, such as "Prompt", can be a column's name too.
        """
        names = {keyword(cell) for cell in record if isinstance(cell, str) and len(cell) < 200}
        count = len(self.columns & names)
        return count, count == 1 and len(likely_header([record])) > 1


class NoHeader(UsageError):
    """No row names a wanted column. `names` is the row that is most like a header."""

    def __init__(self, message: str, names: Sequence[str]) -> None:
        super().__init__(message)
        self.names = names


def likely_header(records: Iterable[Sequence[object]]) -> list[str]:
    """The first of the widest records that hold only short names, as prompts and replies do not."""
    filled = ([cell for cell in record if cell] for record in records)
    named = (r for r in filled if all(isinstance(c, str) and _SHORT_NAME.fullmatch(c) for c in r))
    return [str(name).strip() for name in max(named, key=len, default=[])]
