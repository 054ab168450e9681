"""The config as a run folder keeps it: complete, and with nothing left to resolve."""

import re
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from refusal_ray.config.schema import Config


class _Dumper(yaml.SafeDumper):
    """Only double quotes keep all text: bare, 1e5 is read as a float, and single lose U+0085."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_word = re.fullmatch(r"[A-Za-z_/][\w./-]*", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_word else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(config: Config, whole: bool = False) -> str:
    """Unless `whole`, without the keys that belong to one launch."""
    data = config.model_dump(exclude=None if whole else {"run_dir": True, "cluster": {"address"}})
    return yaml.dump(escaped(data), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def from_yaml(file: Path) -> Any:
    return OmegaConf.to_container(OmegaConf.load(file), resolve=True)


def escaped(value: Any) -> Any:
    """Keep `${` literal. Backslashes are special only where they lead up to one."""
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    return value
