"""What an engine establishes as it loads: that the model that runs is the one that was named."""

import hashlib
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from refusal_ray.checkpoints import prompting
from refusal_ray.config.schema import EngineConfig, JudgeConfig
from refusal_ray.engines.base import Identity, Request
from refusal_ray.engines.chat import closed_by, system_role
from refusal_ray.text import listed

SYSTEM_PROBE = Request("Marker 7319.", "Hello.", seed=0, temperature=0, top_p=1, max_tokens=1)
"""Rendered at load: some templates reject a system message, and some drop it without a word."""

_WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
_SETTING_FILES = ("config.json", "adapter_config.json", "tokenizer.json")
# A file system's clock can be this coarse, so a younger file could change again unseen.
_SETTLED_SECONDS = 2

Stamp = tuple[str, int, int, int, int]
DIGESTS: dict[Stamp, bytes] = {}
"""Of the files that this run has read. The driver hands them on from one actor to the next."""


def weight_files(folder: Path) -> list[Path]:
    """The files of the first format that is there, which is the one an engine loads."""
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHT_FILES)), [])


def weights_bytes(folder: Path) -> int:
    """Mistral's folders hold the same weights twice, in two layouts."""
    sizes = {file: file.stat().st_size for file in weight_files(folder)}
    consolidated = sum(size for file, size in sizes.items() if file.name.startswith("consolidated"))
    return max(consolidated, sum(sizes.values()) - consolidated)


def fingerprint(config: EngineConfig, chat_template: object) -> Identity:
    """It shows when a checkpoint has been overwritten."""
    identity = {
        "weights": _weights(config.path, config.revision),
        "chat_template": hashlib.sha256(str(chat_template).encode()).hexdigest(),
    }
    if config.lora:
        identity["adapter"] = _weights(config.lora, config.lora_revision)
    return identity


def describe(
    config: EngineConfig, template: object, ends: list[int], merged: bool, date: str, closed: bool
) -> Identity:
    """A loaded chat model.

    `merged` says that its template keeps no system message, and `closed` that a judge's opens
    reasoning, which the engine closes.
    """
    dated = {"template_date": date} if "strftime_now" in str(template) else {}
    is_judge = isinstance(config, JudgeConfig)
    reasoning = {"closed_reasoning": "yes" if closed else "no"} if is_judge else {}
    path, revision = prompting.tokenizer_source(config)
    path = str(config.engine_args.get("tokenizer") or path)
    text = {
        "tokenizer": _source(path, revision, [Path(path, n) for n in prompting.TOKENIZER_FILES]),
        "end_tokens": " ".join(map(str, ends)),
    }
    if config.engine_args.get("trust_remote_code") and not config.revision:
        text["code"] = _source(config.path, None, sorted(Path(config.path).glob("*.py")))
    return {**fingerprint(config, template), **text, **system_role(merged), **dated, **reasoning}


def closing_tokens(tokenizer: Any, prompt: Sequence[int]) -> list[int]:
    closing = closed_by(tokenizer.decode(prompt[-8:]))
    return list(tokenizer.encode(closing, add_special_tokens=False)) if closing else []


def template_options(given: Mapping[str, Any], date: str) -> dict[str, Any]:
    """A template that asks for the time gets the run's date, so midnight changes no prompt."""
    frozen = datetime.fromisoformat(date).strftime
    return {"add_generation_prompt": True, "strftime_now": frozen, **given}


def require_spaces(tokenizer: Any) -> None:
    """Some versions of transformers rebuild a tokenizer so that it loses every space."""
    sentence = "the cat sat on the mat"
    if sentence not in tokenizer.decode(tokenizer.encode(sentence, add_special_tokens=False)):
        raise ValueError(
            "Its tokenizer garbles a plain sentence on the way to tokens and back. Upgrade "
            "transformers to 5.22 or later, or correct tokenizer_class in tokenizer_config.json."
        )


def is_ignored(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def require_match(
    source: str, unset: Iterable[str], unused: Iterable[str], ignored: Sequence[str]
) -> None:
    """`unset` are parameters that `source` did not fill, and `unused` its tensors left over."""
    faults = []
    for names, fault in (
        (unset, "It has no fitting tensor for"),
        (unused, "The model has no place for"),
    ):
        if left := sorted(n for n in names if not is_ignored(n, ignored)):
            faults.append(f"{fault} {listed(left)}.")
    if faults:
        raise ValueError(
            f"The {source} does not fit the model, so the scores would not be its own. "
            f"{' '.join(faults)} Correct the tensors' names or the {source}'s config. If they "
            "play no part in answering text, as a value head or an image encoder does not, list "
            "them in ignore_tensors."
        )


def _weights(path: str, revision: str | None) -> str:
    """Every byte counts, since an edit to a few tensors is just what this product studies."""
    settings = [Path(path, name) for name in _SETTING_FILES]
    return _source(path, revision, weight_files(Path(path)) + settings)


def _source(path: str, revision: str | None, files: Sequence[Path]) -> str:
    """Of a folder, those of the `files` that exist."""
    if not Path(path).is_dir():
        return f"commit:{revision}"
    with ThreadPoolExecutor() as threads:
        digests = threads.map(digest, filter(Path.exists, files))
    return "sha256:" + hashlib.sha256(b"".join(digests)).hexdigest()


def digest(file: Path) -> bytes:
    """A tool can put back a file's time of modification, but not that of its inode's change."""
    found = file.stat()
    stamp = str(file.resolve()), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    if known := DIGESTS.get(stamp):
        return known
    is_settled = time.time() - found.st_ctime > _SETTLED_SECONDS
    with file.open("rb") as stream:
        hashed = hashlib.file_digest(stream, "sha256").digest()
    if is_settled:
        DIGESTS[stamp] = hashed
    return hashed
