"""Plain data in, a checked config or one clear message out."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import Any, TypeVar, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from refusal_ray.config.schema import Config
from refusal_ray.config.section import Section
from refusal_ray.errors import UsageError

S = TypeVar("S", bound=Section)

_UNION_BRANCHES = ("literal[", "constrained-", "bool", "(text)", "(mapping)", "[key]")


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
    return ".".join(part for part in parts if not part.startswith(_UNION_BRANCHES))


def _problem(top: type[Section], detail: ErrorDetails) -> str:
    if detail["type"] == "extra_forbidden":
        return _unknown_key(top, detail)
    if detail["type"] == "missing" or detail["input"] is None:
        return f"needs a value: add {_key(detail)}=..."
    if detail["type"] == "string_type" and isinstance(detail["input"], int | float):
        return "must be text; put it in quotes"
    return detail["msg"].removeprefix("Value error, ").replace("Input should", "should")


def _unknown_key(top: type[Section], detail: ErrorDetails) -> str:
    *place, key = detail["loc"]
    keys = _section_at(top, place).model_fields
    if close := get_close_matches(str(key), keys, n=1):
        return f"no such key; did you mean {close[0]}?"
    problem = f"no such key; the keys here are {', '.join(keys)}"
    if len(place) == 2 and place[0] in ("models", "extra_judges"):
        name = f"{_key(detail)}.…" if isinstance(detail["input"], dict) else _key(detail)
        problem += f". If the dot is part of a name, type {name}.path=PATH"
    return problem


def _section_at(section: type[Section], place: Sequence[int | str]) -> type[Section]:
    """Follow the location of an error down from `section`."""
    steps = iter(place)
    for step in steps:
        if step in section.model_fields:  # Or else it is the branch of a union.
            hint = section.model_fields[step].annotation
            if get_origin(hint) in (dict, list):
                next(steps)  # A name or an index.
            section = next(_sections_in(hint))
    return section


def _sections_in(hint: Any) -> Iterator[type[Section]]:
    if isinstance(hint, type) and issubclass(hint, Section):
        yield hint
    for inner in get_args(hint):
        yield from _sections_in(inner)
