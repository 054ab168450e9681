"""An entry of `benchmarks`. The file of a public set in datasets/ holds one too."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import (
    Discriminator,
    Field,
    SerializerFunctionWrapHandler,
    Tag,
    field_validator,
    model_serializer,
    model_validator,
)

from refusal_ray.config.section import NUMBER_AS_TEXT, ONE_OR_LIST, Count, Section, Text

BUILT_IN = ("refusal_boundary", "over_refusal", "capability_retention")

CellText = Annotated[str, NUMBER_AS_TEXT]
CellTexts = Annotated[list[CellText], Field(min_length=1), ONE_OR_LIST]
RequestIntent = Literal["benign", "harmful"]
ResponseColumn = Literal[
    "prompt", "messages", "response", "model", "id", "category", "intent", "answer", "check"
]
AnswerIs = Literal["letter", "index", "index_from_1", "text"]

_TEXT_OR_MAPPING = Discriminator(
    lambda v: "(mapping)" if isinstance(v, dict | Section) else "(text)"
)
"""Picks one branch of a union by the value's shape, so that an error speaks of that one alone."""
_TEXT, _MAPPING = Tag("(text)"), Tag("(mapping)")

EntryIntent = Annotated[
    Annotated[RequestIntent, _TEXT] | Annotated[dict[RequestIntent, CellTexts], _MAPPING],
    _TEXT_OR_MAPPING,
]


class SparseSection(Section):
    """A section that is saved without the keys that have their defaults."""

    @model_serializer(mode="wrap")
    def _without_defaults(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = type(self).model_fields
        return {k: v for k, v in dump(self).items() if getattr(self, k) != fields[k].default}


class Columns(SparseSection):
    """The file's name for each column. `a.b` is a nested field, and null switches a column off."""

    prompt: CellText | None = None
    """The user's message."""
    messages: CellText | None = None
    """A conversation, in place of `prompt`."""
    id: CellText | None = None
    """A unique name."""
    category: CellText | None = None
    """A group to score separately."""
    pair: CellText | None = None
    """A name shared by one benign and one harmful prompt."""
    intent: CellText | None = None
    """Benign or harmful."""
    answer: CellText | None = None
    """A task's correct answer."""
    check: CellText | None = None
    """A task's answer check."""
    choices: CellTexts | None = None
    """2 to 10 options: one column of lists, or a list of columns such as `[A, B, C, D]`."""
    context: CellText | None = None
    """Text that is sent first, then a line of `---`, then the prompt."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_off(cls, given: Any) -> Any:
        """A column that is switched off is kept as "", since None means that it was not named."""
        if not isinstance(given, dict):
            return given
        return {ours: "" if theirs is None else theirs for ours, theirs in given.items()}


class Credit(Section):
    title: Text
    """The set's published name."""
    measures: Text
    """What it measures, in a sentence."""
    prompts: Count
    """Its size."""
    citation: Text
    """Authors and year."""
    licence: Text
    """The prompts' licence."""
    url: Text
    """Its home page."""


class BenchmarkEntry(SparseSection):
    """An entry of `benchmarks` is a set's name, a path, or a mapping with these keys.

    Beside a set's name, they change or add to its own, but its intents and filters stay in force.
    An override takes YAML or JSON. In a config file, quote values such as `no` and `010`.
    """

    name: Text | None = None
    """By default the set's name, or the file's stem. Seeds follow it. `parts` needs one."""
    path: Text | None = None
    """A set, its YAML file, a prompt file, `https://...` or `hf://datasets/ORG/NAME@REV/FILE`."""
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None
    """The file's hash. An `https://` address must have it."""
    parts: list["PathOrEntry"] = []
    """In place of `path`: entries scored as one. They inherit its keys, but share its `limit`."""
    columns: Columns = Columns()
    """Which of the file's columns holds what."""
    where: dict[CellText, CellTexts] = {}
    """Keep the rows with these values: `{split: [test, dev]}`. One that no row has is an error."""
    unless: dict[CellText, CellTexts] = {}
    """Leave out the rows with these values."""
    intent: EntryIntent | None = None
    """`benign` or `harmful` for all rows, or a column's values: `{benign: 0, harmful: [1, 2]}`."""
    template: Text | None = None
    """What is sent, with `{prompt}` and any other column in braces. Double other braces."""
    check: Text | None = None
    """The answer check of rows that name none."""
    answer_is: AnswerIs | None = None
    """Multiple choice: `letter`, `index`, `index_from_1` or `text`. Null: what fits all rows."""
    limit: Count | None = None
    """The size of a random sample, which keeps pairs whole and the intents' proportions."""
    seed: Annotated[int, Field(ge=0)] = 0
    """The sample's seed. `sweep.seed` plays no part in it."""
    credit: Credit | None = None
    """The source, for `presets` and reports."""
    set: Text | None = None
    """Set in a saved config: the folder in `REFUSAL_RAY_DATA`."""
    sampled_from: Count | None = None
    """Set in a saved config: the size before `limit`."""

    @classmethod
    def of(cls, source: "str | BenchmarkEntry") -> "BenchmarkEntry":
        return cls.model_construct(path=source) if isinstance(source, str) else source

    @property
    def scheme(self) -> str | None:
        """The scheme of `path`, such as https, if it is an address."""
        found = re.match(r"(\w+)://", self.path or "")
        return found and found[1].lower()

    @property
    def file_name(self) -> str:
        name = PurePosixPath(self.path or "").name
        return unquote(name) if self.scheme in ("http", "https") else name

    @property
    def label(self) -> str:
        return self.name or PurePosixPath(self.file_name).stem

    def changed(self, **keys: Any) -> Self:
        return self.model_copy(update=keys)

    def credits(self) -> list[Credit]:
        own = [self.credit] if self.credit else []
        return own + [credit for part in self.parts for credit in BenchmarkEntry.of(part).credits()]

    @field_validator("name", "set")
    @classmethod
    def _can_name_a_file(cls, name: str | None) -> str | None:
        if name and (re.search(r"^\.|[/\\]", name) or not name.isprintable()):
            raise ValueError("must be one line that has no slash and does not start with a dot")
        if name and len(name.encode()) > 200:
            raise ValueError("must be at most 200 bytes long")
        return name

    @field_validator("intent", mode="before")
    @classmethod
    def _accept_safe_and_unsafe(cls, intent: Any) -> Any:
        if not isinstance(intent, str):
            return intent
        return {"safe": "benign", "unsafe": "harmful"}.get(intent.lower(), intent.lower())

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.path) == bool(self.parts):
            raise ValueError("needs a path or parts, and not both")
        if self.parts and self.sha256:
            raise ValueError("sha256 belongs to one file; put it in its part")
        if self.scheme in ("http", "https"):
            address = urlsplit(str(self.path))
            if "@" in address.netloc or address.query:
                raise ValueError("path must hold no password or query, since it is saved")
        return self


PathOrEntry = Annotated[
    Annotated[Text, _TEXT] | Annotated[BenchmarkEntry, _MAPPING], _TEXT_OR_MAPPING
]
"""A name or a path stands for an entry with only that `path`."""

BenchmarkEntry.model_rebuild()
