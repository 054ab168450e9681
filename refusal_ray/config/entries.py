"""An entry of `benchmarks`. The file of a public set in datasets/ holds one too."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    SerializerFunctionWrapHandler,
    Tag,
    field_validator,
    model_serializer,
    model_validator,
)

from refusal_ray.config.section import LISTED, Count, Section, Text

BUILT_IN = ("refusal_boundary", "over_refusal", "capability_retention")

# YAML reads the cell 1, or a column named so, as a number.
Cell = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, int | float) else v)]
Cells = Annotated[list[Cell], Field(min_length=1), LISTED]
Side = Literal["benign", "harmful"]
AnswerIs = Literal["letter", "index", "index_from_1", "text"]


def _either(value: Any) -> str:
    return "(mapping)" if isinstance(value, dict | Section) else "(text)"


class Sparse(Section):
    """Written without the keys that have their defaults."""

    @model_serializer(mode="wrap")
    def _set_keys(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = type(self).model_fields
        return {k: v for k, v in dump(self).items() if getattr(self, k) != fields[k].default}


class Columns(Sparse):
    """Ours to the file's. An empty name, typed as null, switches ours off."""

    prompt: Cell | None = None
    id: Cell | None = None
    category: Cell | None = None
    pair: Cell | None = None
    intent: Cell | None = None
    answer: Cell | None = None
    check: Cell | None = None
    choices: Cells | None = None
    context: Cell | None = None

    @model_validator(mode="before")
    @classmethod
    def _null_is_off(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {ours: "" if theirs is None else theirs for ours, theirs in given.items()}


class Credit(Section):
    title: Text
    measures: Text
    prompts: Count
    citation: Text
    licence: Text
    url: Text


class Entry(Sparse):
    name: Text | None = None
    path: Text | None = None
    sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None
    parts: list["Source"] = []
    columns: Columns = Columns()
    where: dict[Cell, Cells] = {}
    unless: dict[Cell, Cells] = {}
    intent: (
        Annotated[
            Annotated[Side, Tag("(text)")] | Annotated[dict[Side, Cells], Tag("(mapping)")],
            Discriminator(_either),
        ]
        | None
    ) = None
    template: Text | None = None
    check: Text | None = None
    answer_is: AnswerIs | None = None
    limit: Count | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    credit: Credit | None = None
    set: Text | None = None
    sampled_from: Count | None = None

    @classmethod
    def of(cls, source: "str | Entry") -> "Entry":
        return cls.model_construct(path=source) if isinstance(source, str) else source

    @property
    def scheme(self) -> str | None:
        """Of a path that is an address."""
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
        return own + [credit for part in self.parts for credit in Entry.of(part).credits()]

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
    def _as_in_files(cls, intent: Any) -> Any:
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


Source = Annotated[
    Annotated[Text, Tag("(text)")] | Annotated[Entry, Tag("(mapping)")], Discriminator(_either)
]
"""A name or a path stands for an entry with only that `path`."""

Entry.model_rebuild()
