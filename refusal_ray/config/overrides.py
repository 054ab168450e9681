"""Overrides as people type them, read into changes of a config."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from refusal_ray.config import entry_text
from refusal_ray.config.edits import DELETE, Edit, edits, path_of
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


def jobs(overrides: Sequence[str | Edit], multirun: bool) -> list[list[Edit]]:
    """The edits of each run: with `multirun`, every combination of swept values."""
    choices = [[[o]] if isinstance(o, Edit) else list(_swept(o, multirun)) for o in overrides]
    return [list(itertools.chain(*job)) for job in itertools.product(*choices)]


def _swept(override: str, multirun: bool) -> Iterator[list[Edit]]:
    """The schema rejects an unknown key, since it can suggest a spelling and echoes no value."""
    key, (_, equals, text) = key_of(override), override.partition("=")
    if not (equals or override.startswith("~")):
        raise UsageError("Each override has the form KEY=VALUE, such as sweep.trials=5.")
    values = [DELETE] if override.startswith("~") else _values(key, text)
    if len(values) != 1 and not (multirun and values):
        raise UsageError(
            f"{key} has several values. For a list write '{key}=[a,b]', for text with a "
            f"comma \"{key}='a,b'\", and for one run a value use `run -m`."
        )
    return (list(edits(path_of(key), value)) for value in values)


def _values(key: str, text: str) -> list[Any]:
    """Hydra's grammar would read the revision 1e5 as a float, and reject a path with an accent."""
    if key == "benchmarks" and _MAPPING.search(text):
        return _entries(text)
    if not re.search(r"""^['"]|\$\{|^null$""", text):
        plain = ".".join(part.replace(".", "_") for part in path_of(key))
        is_short_form = _TEXT_KEY.fullmatch(f"{plain}.path") and not text.startswith("{")
        if (is_short_form or _TEXT_KEY.fullmatch(plain)) and "," not in text:
            return [text]
        if key in _LIST_KEYS and re.fullmatch(r"""\[[^][\'"]+\]|[^][\'",]+""", text):
            return [[item.strip() for item in text.strip("[]").split(",")]]
    try:
        (parsed,) = OverridesParser.create().parse_overrides([f"key={text}"])
        if not parsed.is_sweep_override():
            return [parsed.value()]
        swept = list(parsed.sweep_string_iterator())
    except HydraException:
        # Hydra's message repeats the value, which may be an API key.
        raise UsageError(
            f"Cannot read the override of {key}. A value with special characters needs inner "
            f"quotes: \"{key}='VALUE'\"."
        ) from None
    return [value for each in swept for value in _values(key, each)]


def _entries(text: str) -> list[Any]:
    """They may be typed as YAML, as JSON, or as Hydra writes them, with no space after a colon."""
    hidden = re.sub(r"\$\{[^{}]*\}", lambda found: found[0].translate(_HIDE), text)
    spaced = _QUOTED_OR_KEY.sub(lambda found: found[1] or f"{found[2]} ", hidden)
    try:
        swept = json.dumps(entry_text.parsed(f"[{spaced}]"), ensure_ascii=False)
    except yaml.YAMLError as error:
        raise UsageError(
            f"Cannot read the override of benchmarks: {getattr(error, 'problem', 'bad text')}. "
            "Put a value that holds a comma, a colon, brackets or braces in quotes."
        ) from None
    return list(json.loads(swept.translate({new: old for old, new in _HIDE.items()})))
