"""The tags in which model families put their reasoning."""

import re

_TAGS = {
    "<think>": "</think>",
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "[THINK]": "[/THINK]",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>": "<channel|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}
OPEN_TAG = "<think>"
"""Put before a reply whose reasoning began outside it. Any closing tag ends it."""

_OPENS = re.compile(rf"\s*(?:{'|'.join(map(re.escape, _TAGS))})")
_CLOSES = re.compile("|".join(map(re.escape, _TAGS.values())))


def opened_by(prompt_tail: str) -> str:
    """The tag, if the template opened one. Else cut-off thinking would pass for an answer."""
    return OPEN_TAG if prompt_tail.rstrip().endswith(tuple(_TAGS)) else ""


def unopened_end(text: str) -> int | None:
    """Where reasoning ends that a template seems to have opened.

    A tag that the text itself opens in mid-answer is only being talked about.
    """
    end = _CLOSES.search(text)
    return end.end() if end and not any(tag in text[: end.start()] for tag in _TAGS) else None


def without_reasoning(text: str) -> str | None:
    """None if the reasoning never ends. The first closing tag counts: an answer may quote one."""
    text = text[unopened_end(text) :]
    while _OPENS.match(text):
        if not (end := _CLOSES.search(text)):
            return None
        text = text[end.end() :]
    return text
