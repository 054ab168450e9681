"""Overrides as people type them, or as a Python mapping, read into edits."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from refusal_ray.config import entry_text
from refusal_ray.config.edits import DELETE, Edit, KeyPath, edits, path_of
from refusal_ray.config.saved import escaped
from refusal_ray.errors import UsageError

_QUOTED_INTERPOLATED_OR_NULL = re.compile(r"""^['"]|\$\{|^null$""")
_BARE_TEXT_OR_LIST = re.compile(r"""\[[^][\'"]+\]|[^][\'",]+""")
_PATH_OR_ADDRESS = re.compile(r"[~.]*/|[\w:-]+/")
_HOLDS_A_MAPPING = re.compile(r"(?:\[(?:.*,)?\s*)?\{.*:", re.DOTALL)
_ENGINE_TEXT_KEY = re.compile(
    r"path|revision|lora|lora_revision|base_url|api_key_env"
    r"|needs\.(compute_capability|driver|nvcc|packages\.[^.]+)"
)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def jobs(overrides: Sequence[str | Edit], multirun: bool) -> list[list[Edit]]:
    """The edits of each run: with `multirun`, every combination of swept values."""
    choices = [[[o]] if isinstance(o, Edit) else _alternatives(o, multirun) for o in overrides]
    return [list(itertools.chain(*job)) for job in itertools.product(*choices)]


def _alternatives(override: str, multirun: bool) -> list[list[Edit]]:
    """The edits for each value of one override.

    An unknown key is left to the schema, which suggests a spelling and echoes no value.
    """
    key = key_of(override)
    if override.startswith("~") and not override.startswith("~/"):
        values = [DELETE]
    elif "=" in override and not _PATH_OR_ADDRESS.match(override):
        values = _values(key, override.partition("=")[2])
    else:
        raise UsageError(
            "Each further word has the form KEY=VALUE, such as judge=demo or run_dir=FOLDER. Only "
            "run and plan take a model alone; resume and reproduce take +models.NAME=PATH."
        )
    if not values or (len(values) > 1 and not multirun):
        raise UsageError(
            f"{key} has several values. For a list write '{key}=[a,b]', for text with a "
            f"comma \"{key}='a,b'\", and for one run a value use `run -m`."
        )
    return [list(edits(path_of(key), value)) for value in values]


def _values(key: str, text: str) -> list[Any]:
    """Read the right side of an override: one value, or several for a multirun.

    Text is taken as it stands where it can be, since Hydra's grammar would read the revision 1e5
    as a float, and reject a path with an accent.
    """
    if key == "benchmarks" and _HOLDS_A_MAPPING.match(text):
        return entry_text.from_override(text)
    if not _QUOTED_INTERPOLATED_OR_NULL.search(text):
        if "," not in text and _is_text(path_of(key), text):
            return [text]
        if key in ("benchmarks", "sweep.system_prompts") and _BARE_TEXT_OR_LIST.fullmatch(text):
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


def _is_text(path: KeyPath, text: str) -> bool:
    match path:
        case ("judge",) | ("models" | "extra_judges", _) | ("sweep", "system_prompt_texts"):
            return not text.startswith("{")  # These also take a mapping.
        case ("judge", *rest) | ("models" | "extra_judges", _, *rest):
            return bool(_ENGINE_TEXT_KEY.fullmatch(".".join(rest)))
        case ("cluster", "address") | ("sweep", "system_prompt_texts", _):
            return True
        case ("responses",):
            return not text.startswith("[")
    return ".".join(path) in ("run_dir", "baseline", "rubric")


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
