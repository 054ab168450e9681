"""Names that Hydra would split or could not read, such as qwen2.5-7b. They cross it in disguise."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from refusal_ray.config.schema import JudgeConfig, ModelConfig
from refusal_ray.errors import UsageError

_READABLE = re.compile(r"[A-Za-z_$][\w$-]*|0|[1-9]\d*", re.ASCII)
_DISGUISE = re.compile(r"_in_hex_((?:[0-9a-f]{2})*)_")
_NAMED = re.compile(
    r"((?:\w+@)?(?:models|extra_judges)|sweep\.system_prompt_texts|hashes\.benchmarks)\.(.+)"
)
_FIELDS = {"models": ModelConfig.model_fields, "extra_judges": JudgeConfig.model_fields}


def disguised(name: str, always: bool = False) -> str:
    if _READABLE.fullmatch(name) and not always:
        return name
    return f"_in_hex_{name.encode(errors='replace').hex()}_"


def revealed(text: str) -> str:
    return _DISGUISE.sub(lambda found: bytes.fromhex(found[1]).decode(errors="replace"), text)


def whole(key: str) -> str:
    """The dotted key, with the name in it as one piece.

    An engine's name ends before the first of its keys. With none, only a piece that begins with a
    digit can belong to it, since any other may be a mistyped key.
    """
    if not (found := _NAMED.fullmatch(key)):
        return key
    head, pieces = found[1], found[2].split(".")
    end = len(pieces)
    if fields := _FIELDS.get(head):
        keys = [n for n in range(1, end) if pieces[n] in fields]
        end = min(keys or [n for n in range(1, end) if not pieces[n][:1].isdigit()] or [end])
    return ".".join([head, disguised(".".join(pieces[:end])), *pieces[end:]])


def restored(data: Any) -> Any:
    """A composed config with its true names. What was typed in disguise joins what a file has."""
    if isinstance(data, list):
        return [restored(item) for item in data]
    if not isinstance(data, dict):
        return data
    tree: dict[Any, Any] = {}
    for key, value in data.items():
        name = revealed(key) if isinstance(key, str) else key
        tree[name] = _merged(tree.get(name), restored(value))
    return tree


def is_within(key: str, parent: str) -> bool:
    return f"{key}.".startswith(f"{parent}.")


def delete(data: Any, key: str, later: Iterable[str]) -> None:
    """For a key in disguise, which Hydra would not find among a file's names.

    What the `later` keys have typed anew is in disguise too, and stays.
    """
    typed = [] if any(is_within(each, key) for each in later) else [key.split(".")]
    found = False
    for *parents, last in ([revealed(piece) for piece in key.split(".")], *typed):
        with suppress(KeyError, TypeError):
            del reduce(getitem, parents, data)[last]
            found = True
    if not found:
        raise UsageError(f"There is no key {revealed(key)} to delete.")


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}
