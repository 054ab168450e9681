"""Command-line overrides, as people type them, made ready for Hydra."""

import itertools
import re
import shlex
from collections.abc import Sequence
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from refusal_ray.config.presets import GROUPS
from refusal_ray.errors import UsageError

_TEXT_KEY = re.compile(
    r"run_dir|baseline|rubric|responses|cluster\.address|sweep\.system_prompt_texts\.[^.]+"
    r"|(judge|models\.[^.]+)\.(path|revision|lora|lora_revision|base_url|api_key_env)"
)
_LIST_KEYS = ("benchmarks", "sweep.system_prompts")
_COUNTS = ("limit", "seed", "prompts", "sampled_from")
_MAPPING = re.compile(r"^(?:\[(?:.*,)?\s*)?\{.*:", re.DOTALL)
_QUOTED_OR_KEY = re.compile(r"""("(?:[^"\\]|\\.)*"|'[^']*')|([{,]\s*[\w .-]+:)(?!//)""")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def as_typed(key: str, value: Any) -> str:
    """An override of entries, ready for a shell."""
    text = yaml.safe_dump(
        value, default_flow_style=True, sort_keys=False, width=2**30, allow_unicode=True
    )
    return shlex.quote(f"{key}={text.strip()}")


def normalise(override: str) -> str:
    """Make `+` optional and keep text as text.

    Values are force-added, so that the schema, which can suggest a spelling and never echoes a
    value, is what rejects an unknown key. Unquoted, Hydra would read the revision 1e5 as a float
    and reject a path with an accent.
    """
    if override.startswith("~"):
        return override
    key, (_, equals, value) = key_of(override), override.partition("=")
    if not equals:
        raise UsageError("Each override has the form KEY=VALUE, such as sweep.trials=5.")
    if key in GROUPS:
        return f"{key}={value}"
    if re.fullmatch(r"models\.[^.]+", key) and not value.startswith("{"):
        key += ".path"
    if key == "benchmarks" and _MAPPING.search(value) and "${" not in value:
        value = _from_yaml(value)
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
            choices.append([text])
        elif multirun and override.is_discrete_sweep():
            choices.append([f"{key}={value}" for value in override.sweep_string_iterator()])
        else:
            name = key_of(text)
            raise UsageError(
                f"{name} has several values. For a list write '{name}=[a,b]', for text with a "
                f"comma \"{name}='a,b'\", and for one run a value use `run -m`."
            )
    return [list(job) for job in itertools.product(*choices)]


def _from_yaml(value: str) -> str:
    """Entries as a config file or JSON spells them, or as Hydra does, with no space after a colon.

    Every value is text, so that the category `no` and the id `007` stay what they are.
    """
    spaced = _QUOTED_OR_KEY.sub(lambda found: found[1] or f"{found[2]} ", value)
    try:
        return _for_hydra(yaml.load(spaced, yaml.BaseLoader))
    except yaml.YAMLError:
        return value  # A multirun's several lists, or a mistake that Hydra will name.


def _for_hydra(value: Any, key: str = "") -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{k}:{_for_hydra(item, k)}" for k, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    is_typed = value == "null" or (key in _COUNTS and re.fullmatch(r"-?\d+", value))
    return str(value) if is_typed else quoted(value)


def _parse(text: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except HydraException:
        # Hydra's message repeats the value, which may be an API key.
        key = key_of(text)
        raise UsageError(
            f"Cannot read the override of {key}. A key holds letters, digits, _ and -, and a "
            f"value with special characters needs inner quotes: \"{key}='VALUE'\"."
        ) from None
