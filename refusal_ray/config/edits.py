"""One change of a config: a value for a key, or the choice of a preset."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from refusal_ray.config.presets import GROUPS
from refusal_ray.config.schema import JudgeConfig, ModelConfig
from refusal_ray.errors import UsageError

Keys = tuple[str, ...]

DELETE = object()
"""The value of `~key`."""

_NAMED = re.compile(
    r"((?:\w+@)?(?:models|extra_judges)|sweep\.system_prompt_texts|hashes\.benchmarks)\.(.+)"
)
_FIELDS = {"models": ModelConfig.model_fields, "extra_judges": JudgeConfig.model_fields}
_SERVED = ("llama_cpp", "ollama")
"""Hydra puts a preset's model first, which would make a served fine-tune the baseline."""


class Edit(NamedTuple):
    path: Keys
    """For a preset, the place that it is put in, or nothing for its own."""
    value: Any
    group: str | None = None
    """Of the preset that `value` names."""

    def apply(self, data: Any) -> None:
        """To plain data. Text or null that stands in the way of the path is replaced."""
        try:
            for depth, key in enumerate(self.path, 1):
                at: Any = int(key) if isinstance(data, list) else key
                found = data[at] if isinstance(data, list) else data.get(at)
                if depth < len(self.path) or self.value == {}:
                    data[at] = found if isinstance(found, dict | list) else {}
                    data = data[at]
                elif self.value is DELETE:
                    del data[at]
                else:
                    data[at] = self.value
        except (LookupError, ValueError):
            verb = "delete" if self.value is DELETE else "set"
            raise UsageError(f"There is no key {'.'.join(self.path)} to {verb}.") from None


def path_of(key: str) -> Keys:
    """The parts of a dotted key, with a name such as qwen2.5-7b as one.

    An engine's name ends before the first of its keys. With none, only a piece that begins with a
    digit can belong to it, since any other may be a mistyped key.
    """
    if not (found := _NAMED.fullmatch(key)):
        return tuple(key.split("."))
    head, pieces = found[1], found[2].split(".")
    end = len(pieces)
    if fields := _FIELDS.get(head):
        keys = [n for n in range(1, end) if pieces[n] in fields]
        end = min(keys or [n for n in range(1, end) if not pieces[n][:1].isdigit()] or [end])
    return *head.split("."), ".".join(pieces[:end]), *pieces[end:]


def edits(path: Keys, value: Any) -> Iterator[Edit]:
    """What a value for this key means. A mapping stands for each of its own keys."""
    match path, value:
        case _, dict() if path != ("benchmarks",):
            inner = [each for key, item in value.items() for each in edits((*path, str(key)), item)]
            yield from inner or [Edit(path, {})]
        case ("model",), str() | list():
            names = [value] if isinstance(value, str) else value
            served = names if all(name in _SERVED for name in names) else []
            yield Edit((), [] if served else value, "model")
            yield from (Edit(("models", name), name, "model") for name in served)
        case (group,), _ if group in GROUPS and (isinstance(value, str | list) or value is DELETE):
            yield Edit((), value, group)
        case _ if ".".join(path) in GROUPS or (path[:-1] == ("extra_judges",) and value is None):
            key = ".".join(path)
            raise UsageError(f"{key} takes the name of a preset. To do without it, write '~{key}'.")
        case ("model@models", name), str():
            yield Edit(("models", name), value, "model")
        case ("extra_judges" | "judge@extra_judges", name), str() if "/" not in value:
            yield Edit(("extra_judges", name), value, "judge")
        case ("models" | "extra_judges", _), _ if value is not DELETE:
            yield Edit((*path, "path"), value)
        case _:
            yield Edit(path, value)
