"""An edit is one change of a config: a value for a key, or the choice of a preset."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from refusal_ray.config.presets import GROUPS
from refusal_ray.config.schema import JudgeConfig, ModelConfig
from refusal_ray.errors import UsageError

KeyPath = tuple[str, ...]

DELETE = object()
"""The value of `~key`."""

_HAS_OWN_NAME = re.compile(
    r"((?:\w+@)?(?:models|extra_judges)|sweep\.system_prompt_texts|hashes\.benchmarks)\.(.+)"
)
_ENGINE_KEYS = {"models": ModelConfig.model_fields, "extra_judges": JudgeConfig.model_fields}
_SERVED_MODELS = ("llama_cpp", "ollama")


class Edit(NamedTuple):
    path: KeyPath
    """The key to change. It is () for a model with no name yet, or a preset in its own place."""
    value: Any
    group: str | None = None
    """If this is set, `value` names a preset of this group."""

    def apply(self, data: Any) -> None:
        """Change plain data in place.

        OmegaConf's merge cannot delete a key or reach into a list, and it skips the text ???.
        """
        *parents, last = self.path
        try:
            for key in parents:
                data = _container_at(data, key)
            if self.value is DELETE:
                del data[_index(data, last)]
            elif self.value == {}:
                _container_at(data, last)
            else:
                data[_index(data, last)] = self.value
        except (LookupError, ValueError):
            verb = "delete" if self.value is DELETE else "set"
            raise UsageError(f"There is no key {'.'.join(self.path)} to {verb}.") from None


def path_of(key: str) -> KeyPath:
    """Split a dotted key, keeping a name such as qwen2.5-7b whole.

    An engine's name ends before the first of its keys. With none, only a piece that begins with a
    digit can belong to it, since any other may be a mistyped key.
    """
    found = _HAS_OWN_NAME.fullmatch(key)
    if not found:
        return tuple(key.split("."))
    head, pieces = found[1], found[2].split(".")
    end = len(pieces)
    if head in _ENGINE_KEYS:
        known_keys = [n for n in range(1, end) if pieces[n] in _ENGINE_KEYS[head]]
        possible_keys = [n for n in range(1, end) if not pieces[n][:1].isdigit()]
        end = min(known_keys or possible_keys, default=end)
    return *head.split("."), ".".join(pieces[:end]), *pieces[end:]


def edits(path: KeyPath, value: Any) -> Iterator[Edit]:
    """Say what this value for this key means, whether it was typed or came in a dict."""
    match path, value:
        # A mapping stands for each of its keys, so it merges. An entry is one value.
        case _, dict() if path != ("benchmarks",):
            inner = [each for key, item in value.items() for each in edits((*path, str(key)), item)]
            yield from inner or [Edit(path, {})]
        case ("model",), str() | list():
            names = [value] if isinstance(value, str) else value
            # Hydra puts a preset's model first, which would make a served fine-tune the baseline.
            served = names if all(name in _SERVED_MODELS for name in names) else []
            yield Edit((), [] if served else value, "model")
            yield from (Edit(("models", name), name, "model") for name in served)
        case (group,), _ if group in GROUPS and (isinstance(value, str | list) or value is DELETE):
            yield Edit((), value, group)
        case _ if ".".join(path) in GROUPS or (path[:-1] == ("extra_judges",) and value is None):
            key = ".".join(path)
            raise UsageError(f"{key} takes the name of a preset. To do without it, write '~{key}'.")
        # A preset under a name of the user's.
        case ("model@models", name), str():
            yield Edit(("models", name), value, "model")
        case ("extra_judges" | "judge@extra_judges", name), str() if "/" not in value:
            yield Edit(("extra_judges", name), value, "judge")
        # The short form: `models.mine=PATH`.
        case ("models" | "extra_judges", _), _ if value is not DELETE:
            yield Edit((*path, "path"), value)
        case _:
            yield Edit(path, value)


def _index(data: Any, key: str) -> Any:
    return int(key) if isinstance(data, list) else key


def _container_at(data: Any, key: str) -> Any:
    """The mapping or list under `key`. An empty mapping takes the place of anything else."""
    index = _index(data, key)
    found = data[index] if isinstance(data, list) else data.get(index)
    if not isinstance(found, dict | list):
        data[index] = {}
    return data[index]
