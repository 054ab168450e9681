"""The config as a run folder keeps it: complete, and data, in which nothing is ever resolved."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from refusal_ray.config.schema import Config
from refusal_ray.privacy import OPTION_KEYS, for_saving


class _Dumper(yaml.SafeDumper):
    """Only double quotes keep all text: bare, 1e5 is read as a float, and single lose U+0085."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_word = re.fullmatch(r"[A-Za-z_/][\w./-]*", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_word else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(config: Config, whole: bool = False) -> str:
    """Write a config without its secrets and, unless `whole`, the keys of this one launch."""
    data = config.model_dump(exclude=None if whole else {"run_dir": True, "cluster": {"address"}})
    data = escaped(_without_secrets(data))
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def unresolved(file: Path) -> Any:
    """Read any config file, leaving its interpolations as text."""
    with file.open("rb") as stream:  # Given bytes, YAML honours a byte-order mark.
        return OmegaConf.to_container(OmegaConf.load(stream))


def from_yaml(file: Path) -> Any:
    """Read a saved config. It has no say in where to write, or in which cluster to join."""
    data = unresolved(file)
    data.pop("run_dir", None)
    data.get("cluster", {}).pop("address", None)
    return _without_secrets(_with_backslashes(data, lambda count: count // 2))


def escaped(value: Any) -> Any:
    """Escape each `${` in plain data, so that OmegaConf takes it for text."""
    return _with_backslashes(value, lambda count: 2 * count + 1)


def _with_backslashes(value: Any, number: Callable[[int], int]) -> Any:
    """Change the number of backslashes before each `${`, the one place where they are special."""
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", lambda found: "\\" * number(len(found[1])) + "${", value)
    if isinstance(value, dict):
        return {key: _with_backslashes(item, number) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_backslashes(item, number) for item in value]
    return value


def _without_secrets(data: Any) -> Any:
    named = (each for group in ("models", "extra_judges") for each in data.get(group, {}).values())
    for engine in (data.get("judge"), *named):
        if isinstance(engine, dict):
            engine.update({key: for_saving(engine[key]) for key in OPTION_KEYS if key in engine})
    return data
