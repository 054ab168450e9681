"""Settings as a Python mapping, read into edits."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from refusal_ray.config.edits import DELETE, Edit, edits, path_of
from refusal_ray.config.overrides import key_of
from refusal_ray.config.saved import escaped
from refusal_ray.errors import UsageError


def as_edits(settings: Mapping[str, Any]) -> Iterator[Edit]:
    """The keys are the left sides of overrides. A nested key is one name, whatever it holds."""
    for key, value in settings.items():
        if not isinstance(key, str) or "=" in key:
            raise UsageError('Each key is the left side of an override, as in {"sweep.trials": 5}.')
        plain = DELETE if key.startswith("~") else _plain(key, value)
        yield from edits(path_of(key_of(key)), plain)


def _plain(key: str, value: Any) -> Any:
    """Convert a value to JSON's types. Text is taken as it is, and never as an interpolation."""
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
        value = value.tolist()
    if isinstance(value, str | os.PathLike):
        return escaped(os.fspath(value))
    if isinstance(value, Mapping):
        return {str(k): _plain(f"{key}.{k}", v) for k, v in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return [_plain(key, item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    raise UsageError(
        f"{key} has the type {type(value).__name__}. Give text, a path, a number, True, False, "
        "None, a list or a dict."
    )
