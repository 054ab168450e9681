"""Entries as text: in a set's file, in an override, and in a message that offers an override."""

import json
import re
import shlex
from typing import Any

import yaml

from refusal_ray.errors import UsageError

_COUNTS = ("limit", "seed", "prompts", "sampled_from")
_QUOTED_OR_KEY = re.compile(r"""("(?:[^"\\]|\\.)*"|'[^']*')|([{,]\s*[\w .-]+:)(?!//)""")
_INTERPOLATION = re.compile(r"\$\{[^{}]*\}")
_HIDE = {ord(mark): 0x10FF00 + ord(mark) for mark in "{},:"}
_SHOW = {hidden: mark for mark, hidden in _HIDE.items()}


class _Loader(yaml.BaseLoader):
    """Values stay text, so that the category `no` is not false and the id `010` is not 8."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        found = super().construct_mapping(node, deep)
        if len(found) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is there twice", problem_mark=node.start_mark)
        for key, value in node.value:
            if isinstance(value, yaml.ScalarNode) and not value.style:
                if value.value in ("", "~", "null"):
                    found[key.value] = None
                elif key.value in _COUNTS and re.fullmatch(r"-?\d{1,18}", value.value):
                    found[key.value] = int(value.value)
        return found


def parsed(text: str) -> Any:
    """Read YAML as text, but for null and the counts. Raises YAMLError."""
    return yaml.load(text, _Loader)


def from_override(text: str) -> list[Any]:
    """Read the values of `benchmarks=`, typed as YAML, as JSON, or as Hydra writes a mapping."""
    # YAML would take an interpolation apart, so its marks pass as characters for private use.
    text = _INTERPOLATION.sub(lambda found: found[0].translate(_HIDE), text)
    # Hydra needs no space after a key's colon, and YAML does.
    text = _QUOTED_OR_KEY.sub(lambda found: found[1] or f"{found[2]} ", text)
    try:
        values = parsed(f"[{text}]")
    except yaml.YAMLError as error:
        raise UsageError(
            f"Cannot read the override of benchmarks: {getattr(error, 'problem', 'bad text')}. "
            "Put a value that holds a comma, a colon, brackets or braces in quotes."
        ) from None
    return list(json.loads(json.dumps(values, ensure_ascii=False).translate(_SHOW)))


def as_override(entry: dict[str, Any]) -> str:
    """The override that gives this entry, quoted for a shell."""
    style: dict[str, Any] = {"default_flow_style": True, "allow_unicode": True, "width": 2**30}
    return shlex.quote(f"benchmarks={yaml.safe_dump([entry], sort_keys=False, **style).strip()}")
