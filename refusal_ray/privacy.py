"""The one rule for secrets and places: what a saved config may hold, and what may be published.

Both report and export are made from allow-lists, since no pattern knows every private thing.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import PureWindowsPath
from typing import Any

import yaml

from refusal_ray.paths import CONF

REMOVED = "(removed)"
"""Stands for a value that was not written down. To run, the user must give that value again."""
HIDDEN_SERVER = "http://server.invalid/v1"

OPTION_KEYS = ("engine_args", "chat_template_kwargs", "extra_body")
"""The keys of an engine that hold options of the user's choosing."""

# Matched against a name's words in lower case, with a space between them.
_SECRET_NAME = re.compile(
    r"(token|\bkeys?|\bpass)( value| v)?$|(api|access|private|refresh) ?(key|token)"
    r"|\b(auth|authentication|authorization|bearer|jwt|pwd|headers|connection string)\b"
    r"|secret|passw(or)?d|passphrase|credential|cookie"
)
_SECRET_TEXT = re.compile(
    r"(?i:(^|: ?)bearer \S+$|\b(bearer|basic|token) (?=\S*[\d=])\S{8}|(key|password|secret)=\S)"
    r"|\b(sk-|xox[a-z]-|AIza|AKIA)[\w-]{6}|\b(hf|ghp)_[^\W_]{20}|PRIVATE KEY"
    r"|://[^/\s]*@|://\S*\?"  # An address with a password or a query.
    r"|\b(?![0-9a-f]{40}\b)(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z0-9]{24}"  # Random, but no commit.
)
_USUAL_WORDS = {
    *("auto", "none", "minimal", "low", "medium", "high", "xhigh", "max"),
    *("enabled", "disabled", "default", "flex", "priority", "deepseek_r1", "qwen3"),
    *("half", "float16", "bfloat16", "float32", "fp8", "awq", "gptq", "bitsandbytes"),
}
_PUBLIC_SERVER = re.compile(r"https://api\.(deepseek|openai)\.com(/v1|/beta)?")
_PUBLIC_DATA = re.compile(r"hf://|https://raw\.githubusercontent\.com/")
_HUB_NAME = re.compile(r"\w[\w-]*/\w[\w.:-]*(?<!\.gguf)", re.IGNORECASE)

Place = tuple[str, ...]
"""The keys that lead to a value in nested settings."""


def leaves(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Each plain value in nested dicts and lists, with its place."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*place, key))
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, place)
    else:
        yield place, value


def is_removed(value: Any) -> bool:
    return any(leaf == REMOVED for _, leaf in leaves(value))


def is_secret(name: str, value: Any) -> bool:
    """Whether an option is named as one, in any style: api_key, accessToken, X-Auth."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    has_value = any(not isinstance(leaf, bool | None) for _, leaf in leaves(value))
    return has_value and bool(_SECRET_NAME.search(" ".join(words).lower()))


def looks_secret(text: str) -> bool:
    return bool(_SECRET_TEXT.search(text))


def for_saving(options: Any) -> Any:
    """Drop the options that are named as secrets, and put REMOVED for text that looks like one."""
    if isinstance(options, dict):
        return {k: for_saving(v) for k, v in options.items() if not is_secret(k, v)}
    if isinstance(options, list):
        return list(map(for_saving, options))
    return REMOVED if isinstance(options, str) and looks_secret(options) else options


def for_publishing(options: Any) -> Any:
    """Numbers, switches and the presets' own words stay. All other text becomes REMOVED."""
    if isinstance(options, dict):
        named = {k: for_publishing(v) for k, v in options.items() if re.fullmatch(r"\w+", k)}
        return named if len(named) == len(options) else named | {REMOVED: REMOVED}
    if isinstance(options, list):
        return list(map(for_publishing, options))
    return REMOVED if isinstance(options, str) and options not in _public_words() else options


def public_name(name: str) -> str:
    """Cut the path of a model or a file to its last part. A name such as ORG/NAME stays whole."""
    if _HUB_NAME.fullmatch(name) or not re.search(r"[/\\]", name):
        return name
    return f"./{PureWindowsPath(name).name}"  # A Windows path splits at either slash.


def public_data(address: str) -> str:
    """Hide the host in a prompt file's address, unless it is the Hub or GitHub."""
    is_public = _PUBLIC_DATA.match(address)
    return address if is_public else f"{HIDDEN_SERVER}/{address.rpartition('/')[2]}"


def public_server(url: str) -> str:
    return url if _PUBLIC_SERVER.fullmatch(url) else HIDDEN_SERVER


@cache
def _public_words() -> set[str]:
    presets = [yaml.safe_load(file.read_bytes()) for file in CONF.glob("*/*.yaml")]
    found = (value for place, value in leaves(presets) if set(place) & set(OPTION_KEYS))
    return _USUAL_WORDS | {value for value in found if isinstance(value, str)}
