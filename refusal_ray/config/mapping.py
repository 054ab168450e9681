"""Settings as a Python mapping, spelled as the overrides that they stand for."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from refusal_ray.config.names import disguised
from refusal_ray.config.overrides import for_hydra, key_of
from refusal_ray.config.saved import escaped
from refusal_ray.errors import UsageError


def as_overrides(settings: Mapping[str, Any]) -> list[str]:
    """Its keys are the left sides. A key of a nested mapping is one name, whatever it holds."""
    for key in settings:
        if not isinstance(key, str) or "=" in key:
            raise UsageError('Each key is the left side of an override, as in {"sweep.trials": 5}.')
    return [o for key, value in settings.items() for o in _spelled(key, _plain(key, value))]


def _spelled(key: str, value: Any) -> Iterator[str]:
    if key.startswith("~"):
        yield key
    elif isinstance(value, dict) and key_of(key) != "benchmarks":
        if not value and "." in key:
            yield f"{key}={{}}"
        for name, inner in value.items():
            yield from _spelled(f"{key}.{name}", inner)
    elif key_of(key) == "benchmarks" and _has_entry(value):
        yield f"{key}={json.dumps(value, ensure_ascii=False)}"
    else:
        yield f"{key}={for_hydra(value)}"


def _has_entry(value: Any) -> bool:
    return any(isinstance(item, dict) for item in (value if isinstance(value, list) else [value]))


def _plain(key: str, value: Any) -> Any:
    """JSON's types alone. Text is taken as it is, and never as an interpolation."""
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
        value = value.tolist()
    if isinstance(value, str | os.PathLike):
        return escaped(os.fspath(value))
    if isinstance(value, Mapping):
        return {disguised(str(k)): _plain(f"{key}.{k}", v) for k, v in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [_plain(key, item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    raise UsageError(
        f"{key} has the type {type(value).__name__}. Give text, a path, a number, True, False, "
        "None, a list or a dict."
    )
