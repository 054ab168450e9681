"""Command-line overrides, as people type them, made ready for Hydra."""

import itertools
import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from refusal_ray.config import entry_text, names
from refusal_ray.config.presets import GROUPS
from refusal_ray.errors import UsageError

_TEXT_KEY = re.compile(
    r"run_dir|baseline|rubric|responses|cluster\.address|sweep\.system_prompt_texts\.[^.]+"
    r"|(judge|(models|extra_judges)\.[^.]+)"
    r"\.(path|revision|lora|lora_revision|base_url|api_key_env"
    r"|needs\.(compute_capability|nvcc|packages\.[^.]+))"
)
_LIST_KEYS = ("benchmarks", "sweep.system_prompts")
_MAPPING = re.compile(r"^(?:\[(?:.*,)?\s*)?\{.*:", re.DOTALL)
_HIDE = {ord(mark): 0x10FF00 + ord(mark) for mark in "{},:"}
"""An interpolation passes through YAML as characters for private use."""
_QUOTED_OR_KEY = re.compile(r"""("(?:[^"\\]|\\.)*"|'[^']*')|([{,]\s*[\w .-]+:)(?!//)""")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def normalise(override: str) -> str:
    """Make `+` optional and keep text as text.

    Values are force-added, so that the schema, which can suggest a spelling and never echoes a
    value, is what rejects an unknown key. Unquoted, Hydra would read the revision 1e5 as a float
    and reject a path with an accent.
    """
    key, (_, equals, value) = names.whole(key_of(override)), override.partition("=")
    if override.startswith("~"):
        return f"~{key}{equals}{value}"
    if not equals:
        raise UsageError("Each override has the form KEY=VALUE, such as sweep.trials=5.")
    if key in GROUPS:
        return f"{key}={value}"
    if key.startswith("model@models."):
        return f"+{key}={value}"
    if re.fullmatch(r"(judge@)?extra_judges\.[^.]+", key) and not re.search(r"^\{|/", value):
        return f"+judge@{key.removeprefix('judge@')}={value}"  # A preset, put in this place.
    if re.fullmatch(r"(models|extra_judges)\.[^.]+", key) and not value.startswith("{"):
        key += ".path"
    if entries := _entries(override, for_hydra):
        value = ",".join(entries)
    elif not re.search(r"""^['"]|\$\{|^null$""", value):
        if _TEXT_KEY.fullmatch(key) and "," not in value:
            value = quoted(value)
        elif key in _LIST_KEYS and re.fullmatch(r"""\[[^][\'"]+\]|[^][\'",]+""", value):
            items = [quoted(item.strip()) for item in value.strip("[]").split(",")]
            value = f"[{','.join(items)}]"
    return f"++{key}={value}"


def jobs(overrides: Sequence[str], multirun: bool) -> list[list[str]]:
    """One list of overrides for each run: with `multirun`, every combination of swept values."""
    choices = []
    for text in overrides:
        override = _parse(normalise(text))
        key = override.get_key_element()
        if not override.is_sweep_override():
            _require_name(override, key_of(text))
            choices.append([text])
        elif multirun and override.is_discrete_sweep():
            values = _entries(text, partial(json.dumps, ensure_ascii=False))
            choices.append([f"{key}={v}" for v in values or override.sweep_string_iterator()])
        else:
            name = key_of(text)
            raise UsageError(
                f"{name} has several values. For a list write '{name}=[a,b]', for text with a "
                f"comma \"{name}='a,b'\", and for one run a value use `run -m`."
            )
    return [list(job) for job in itertools.product(*choices)]


def _require_name(override: Override, key: str) -> None:
    """Hydra would end in a traceback."""
    is_preset = override.key_or_group in GROUPS and not override.is_delete()
    if is_preset and not isinstance(override.value(), str | list):
        raise UsageError(f"{key} takes the name of a preset. To do without it, write '~{key}'.")


def _entries(override: str, spell: Callable[[Any], str]) -> list[str]:
    """The value of an override that holds mappings, or a multirun's several, spelled anew.

    They may be typed as YAML, as JSON, or as Hydra writes them, with no space after a colon.
    """
    value = override.partition("=")[2]
    if key_of(override) != "benchmarks" or not _MAPPING.search(value):
        return []
    hidden = re.sub(r"\$\{[^{}]*\}", lambda found: found[0].translate(_HIDE), value)
    spaced = _QUOTED_OR_KEY.sub(lambda found: found[1] or f"{found[2]} ", hidden)
    try:
        swept = entry_text.parsed(f"[{spaced}]")
    except yaml.YAMLError as error:
        raise UsageError(
            f"Cannot read the override of benchmarks: {getattr(error, 'problem', 'bad text')}. "
            "Put a value that holds a comma, a colon, brackets or braces in quotes."
        ) from None
    return [spell(each).translate({new: old for old, new in _HIDE.items()}) for each in swept]


def for_hydra(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_hydra_key(k)}:{for_hydra(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(for_hydra, value))}]"
    return quoted(value) if isinstance(value, str) else json.dumps(value)


def _hydra_key(key: str) -> str:
    """In a mapping, Hydra reads a number or a keyword as what it stands for."""
    is_text = not re.fullmatch(r"(?i)\d+|null|true|false|inf|nan", key)
    return names.disguised(key, always=not is_text)


def _parse(text: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except HydraException:
        # Hydra's message repeats the value, which may be an API key.
        key = names.revealed(key_of(text))
        raise UsageError(
            f"Cannot read the override of {key}. A key holds letters, digits, _ and -, and a "
            f"value with special characters needs inner quotes: \"{key}='VALUE'\"."
        ) from None
