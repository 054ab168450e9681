"""The presets in conf/, read as plain files."""

from contextlib import suppress

import yaml
from pydantic import ValidationError

from refusal_ray.config.schema import JudgeConfig
from refusal_ray.paths import CONF

GROUPS = ("model", "judge", "sweep", "cluster", "experiment", "suite")


def presets() -> dict[str, dict[str, str]]:
    """Group to preset to the first line of its comment."""
    return {
        group: {name: _summary(text) for name, text in _texts(group).items()} for group in GROUPS
    }


def ready_judges() -> dict[str, JudgeConfig]:
    """The judge presets that need no further key."""
    judges = {}
    for name, text in _texts("judge").items():
        with suppress(ValidationError):
            judges[name] = JudgeConfig.model_validate(yaml.safe_load(text))
    return judges


def _texts(group: str) -> dict[str, str]:
    files = sorted((CONF / group).glob("*.yaml"))
    return {file.stem: file.read_text(encoding="utf-8") for file in files}


def _summary(text: str) -> str:
    lines = (line for line in text.splitlines() if not line.startswith("# @package"))
    return next(lines).removeprefix("# ")
