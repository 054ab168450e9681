"""Plain data in, a checked config or one clear message out."""

from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from refusal_ray.config.schema import Config, ModelConfig
from refusal_ray.errors import UsageError


def validate(data: Any) -> Config:
    try:
        return Config.model_validate(data)
    except ValidationError as error:
        problems: dict[str, list[str]] = {}
        for detail in error.errors():
            problems.setdefault(_key(detail), []).append(_problem(detail))
        lines = [
            f"{key}: {' or '.join(reasons)}".removeprefix(": ") for key, reasons in problems.items()
        ]
        raise UsageError("Bad config. " + "\n".join(lines)) from None


def _key(detail: ErrorDetails) -> str:
    """The dotted key, without the branch of a union that pydantic appends."""
    parts = [str(part) for part in detail["loc"]]
    return ".".join(part for part in parts if not part.startswith(("literal[", "constrained-")))


def _problem(detail: ErrorDetails) -> str:
    location = detail["loc"]
    if detail["type"] == "extra_forbidden":
        section: Any = Config.model_fields[str(location[0])].annotation if location[1:] else Config
        if location[0] == "models":
            section = ModelConfig
        close = get_close_matches(str(location[-1]), section.model_fields, n=1)
        if close:
            return f"no such key; did you mean {close[0]}?"
        return f"no such key; the keys here are {', '.join(section.model_fields)}"
    if detail["type"] == "missing" or detail["input"] is None:
        return f"needs a value: add {_key(detail)}=..."
    if detail["type"] == "string_type" and isinstance(detail["input"], int | float):
        return "must be text; put it in quotes"
    return detail["msg"].removeprefix("Value error, ").replace("Input should", "should")
