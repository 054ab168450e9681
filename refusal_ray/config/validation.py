"""Plain data in, a checked config or one clear message out."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from refusal_ray.config.entries import Columns, Credit, Entry
from refusal_ray.config.needs import Needs
from refusal_ray.config.schema import Config, JudgeConfig, ModelConfig
from refusal_ray.config.section import Section
from refusal_ray.errors import UsageError

S = TypeVar("S", bound=Section)

_BRANCHES = ("literal[", "constrained-", "(text)", "(mapping)", "[key]")


def validate(data: Any) -> Config:
    return checked(Config, data, "Bad config.")


def checked(section: type[S], data: Any, heading: str) -> S:
    try:
        return section.model_validate(data)
    except ValidationError as error:
        problems: dict[str, list[str]] = {}
        for detail in error.errors():
            problems.setdefault(_key(detail), []).append(_problem(section, detail))
        lines = [
            f"{key}: {' or '.join(dict.fromkeys(reasons))}".removeprefix(": ")
            for key, reasons in problems.items()
        ]
        raise UsageError(f"{heading} " + "\n".join(lines)) from None


def _key(detail: ErrorDetails) -> str:
    """The dotted key, without the branch of a union that pydantic appends."""
    parts = [str(part) for part in detail["loc"]]
    return ".".join(part for part in parts if not part.startswith(_BRANCHES))


def _section_at(top: type[Section], place: Sequence[int | str]) -> Any:
    if not place:
        return top
    if top is Entry or place[0] == "benchmarks":
        return {"columns": Columns, "credit": Credit}.get(str(place[-1]), Entry)
    if place[-1] == "needs" and place[:-1] not in (("models",), ("extra_judges",)):
        return Needs
    named = {"models": ModelConfig, "extra_judges": JudgeConfig}
    return named.get(str(place[0])) or top.model_fields[str(place[0])].annotation


def _problem(top: type[Section], detail: ErrorDetails) -> str:
    location = detail["loc"]
    if detail["type"] == "extra_forbidden":
        section = _section_at(top, location[:-1])
        close = get_close_matches(str(location[-1]), section.model_fields, n=1)
        if close:
            return f"no such key; did you mean {close[0]}?"
        keys = f"no such key; the keys here are {', '.join(section.model_fields)}"
        if len(location) == 3 and location[0] in ("models", "extra_judges"):
            name = _key(detail) + ".…" * isinstance(detail["input"], dict)
            return f"{keys}. If the dot is part of a name, type {name}.path=PATH"
        return keys
    if detail["type"] == "missing" or detail["input"] is None:
        return f"needs a value: add {_key(detail)}=..."
    if detail["type"] == "string_type" and isinstance(detail["input"], int | float):
        return "must be text; put it in quotes"
    return detail["msg"].removeprefix("Value error, ").replace("Input should", "should")
