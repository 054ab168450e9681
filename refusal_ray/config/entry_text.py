"""Entries as text: in a set's file, in an override, and in a message that offers an override."""

import re
import shlex
from typing import Any

import yaml

_COUNTS = ("limit", "seed", "prompts", "sampled_from")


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
    """Raises YAMLError."""
    return yaml.load(text, _Loader)


def as_override(entry: dict[str, Any]) -> str:
    """Ready for a shell."""
    style: dict[str, Any] = {"default_flow_style": True, "allow_unicode": True, "width": 2**30}
    return shlex.quote(f"benchmarks={yaml.safe_dump([entry], sort_keys=False, **style).strip()}")
