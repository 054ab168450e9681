"""The parts of the document. They hold plain text, which each output typesets in its own way."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self


class Toned(str):
    """A cell that states a finding, which outputs with colour show in that of its `tone`."""

    tone: str

    def __new__(cls, text: str, tone: str) -> Self:
        made = super().__new__(cls, text)
        made.tone = tone
        return made


class Paragraph(NamedTuple):
    text: str
    style: str = ""
    """A finding's tone, or `warning`, or `note` for small print."""
    claim: str = ""
    """Words that come first, and stand out."""

    def __str__(self) -> str:
        return f"{self.claim} {self.text}".strip()


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    name_columns: int
    """How many of the first columns hold names. The rest hold results."""
    rows: Sequence[Sequence[str]]
    legend: str = ""

    def split(self, width: int) -> Iterator["Table"]:
        """Tables of about so many characters across. Each repeats the columns of names."""
        sizes = [
            2 + max(*map(len, heading.split() or [""]), *map(len, cells), 0)
            for heading, *cells in zip(self.header, *self.rows, strict=True)
        ]
        names = list(range(self.name_columns))
        parts = [names.copy()]
        width = max(width, sum(sizes[: len(names)]) + 24)  # Long names must leave room for results.
        for column in range(self.name_columns, len(sizes)):
            if parts[-1] != names and sum(sizes[n] for n in [*parts[-1], column]) > width:
                parts.append(names.copy())
            parts[-1].append(column)
        for part in parts:
            header, *rows = ([row[n] for n in part] for row in (self.header, *self.rows))
            title = self.title if part is parts[0] or not self.title else f"{self.title}, continued"
            yield Table(title, header, len(names), rows, self.legend if part is parts[-1] else "")


class Picture(NamedTuple):
    stem: str
    """Its name in figures/, without the ending."""
    description: str
    svg: str


Block = Paragraph | Table | Picture
