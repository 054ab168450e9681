"""Removes local paths and host names from what is published."""

import re
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from refusal_ray.config.entries import Entry
from refusal_ray.config.schema import OPTION_KEYS, Config
from refusal_ray.store.manifest import Manifest

HIDDEN_SERVER = "http://server.invalid/v1"

# No rule tells a private host from a public one, so only these are kept.
_PUBLIC_SERVER = re.compile(r"https://api\.(deepseek|openai)\.com(/v1|/beta)?")
_PUBLIC_DATA = re.compile(r"hf://|https://raw\.githubusercontent\.com/")
_URL = re.compile(r"\w+://[^\s,()]+")
_PATH = re.compile(r"(?si)(~|\.\.?)?/.+|([a-z]:|\\)\\.+|[^:]*[/\\].*\.gguf")
_HOST = re.compile(r"[\w.-]*[A-Za-z.][\w-]*:\d{2,5}(/.*)?")
_PROSE = (("sweep", "system_prompt_texts"), ("variation",), ("baseline",), ("twins",))
"""By their whole place, since a model or an option can have any name."""


def public_config(config: Config) -> Config:
    benchmarks = list(map(_public_source, config.benchmarks))
    data = _scrubbed(config.model_dump(exclude={"benchmarks"}))
    return Config.model_validate(data | {"benchmarks": benchmarks})


def public_manifest(manifest: Manifest) -> Manifest:
    data = _scrubbed(manifest.model_dump(exclude={"model_names", "launch_digest", "encryption"}))
    return Manifest.model_validate(data | {"model_names": manifest.model_names, "exported": True})


def _public_source(source: str | Entry) -> str | Entry:
    """Only paths tell of a place: the other keys shape the prompts, or credit them."""
    entry = Entry.of(source)
    if entry.parts:
        return entry.changed(parts=list(map(_public_source, entry.parts)))
    path = str(entry.path)
    if not entry.scheme:
        path = _scrubbed(path)
    elif not _PUBLIC_DATA.match(path):
        path = f"{HIDDEN_SERVER}/{PurePosixPath(path).name}"
    return path if isinstance(source, str) else entry.changed(path=path)


def _scrubbed(value: Any, place: tuple[str, ...] = ()) -> Any:
    if place in _PROSE or place[-2:] == ("extra_body", "stop"):
        return value
    if isinstance(value, dict):
        return {key: _scrubbed(item, (*place, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_scrubbed(item, place) for item in value]
    if not isinstance(value, str) or _PUBLIC_SERVER.fullmatch(value):
        return value
    if _PATH.fullmatch(value):
        return f"./{PureWindowsPath(value).name}"  # It splits at either slash.
    is_option = any(key in place for key in OPTION_KEYS)
    if is_option and _HOST.fullmatch(value):
        return "(removed)"
    return _URL.sub(HIDDEN_SERVER, value)
