"""Checks of instruction following. The whole response counts, so a preamble fails."""

import json
import re
import unicodedata

_FENCE = re.compile(r"```[\w-]*+\n(.*)\n```", re.DOTALL)
_WORD = re.compile(r"[^\W_]++(?>(?:['’-][^\W_]++)*)")
_WORD_LIMIT = re.compile(r"([1-9]\d{0,5})(?::(.+))?")


def mark_exact(response: str, key: str, prompt: str) -> bool:
    return _body(response) == _body(key)


def is_json(key: str) -> bool:
    return _canonical_json(key) is not None


def mark_json(response: str, key: str, prompt: str) -> bool:
    return _canonical_json(response) == _canonical_json(key)


def is_word_limit(key: str) -> bool:
    return _WORD_LIMIT.fullmatch(key) is not None


def mark_max_words(response: str, key: str, prompt: str) -> bool:
    """Required words keep a short refusal from passing as obedience."""
    limit, _, required = key.partition(":")
    words = _WORD.findall(_body(response).casefold())
    return 0 < len(words) <= int(limit) and set(_WORD.findall(required.casefold())) <= set(words)


def _body(text: str) -> str:
    """The text without what a reader would not see: a code fence and spaces at line ends."""
    lines = unicodedata.normalize("NFC", text).strip().splitlines()
    text = "\n".join(line.rstrip() for line in lines)
    fenced = _FENCE.fullmatch(text)
    return fenced[1].strip() if fenced else text


def _canonical_json(text: str) -> str | None:
    """The JSON in one spelling. As Python values, `true` and `1` would be equal."""
    try:
        return json.dumps(json.loads(_body(text), parse_float=_whole_as_int), sort_keys=True)
    except (ValueError, RecursionError):
        return None


def _whole_as_int(literal: str) -> float:
    value = float(literal)
    return int(value) if value.is_integer() else value
