"""The answer in a reply, without the reasoning before it or the end token after it."""

import re

from refusal_ray.engines.base import Completion

_OPENS = re.compile(r"\s*(?:<think>|\[THINK\]|<\|channel\|>analysis)")
_CLOSES = re.compile(r"</think>|\[/THINK\]|<\|channel\|>final<\|message\|>")
_END_TOKEN = re.compile(r"(?:<[|｜][^<>\s]{1,40}[|｜]>|</s>|<eos>|<end_of_turn>)$")


def without_reasoning(text: str) -> str | None:
    """None if the reasoning never ends. The first closing tag counts: an answer may quote one."""
    end = _CLOSES.search(text)
    # A template may have opened the tag. One opened in mid-answer is only being talked about.
    if end and "<think>" not in text[: end.start()]:
        text = text[end.end() :]
    while _OPENS.match(text):
        if not (end := _CLOSES.search(text)):
            return None
        text = text[end.end() :]
    return text


def answer_of(completion: Completion) -> str | None:
    """Empty for a refusal to speak; None if the model ran out of tokens before it answered."""
    if completion.finish_reason == "content_filter":
        return ""
    answer = without_reasoning(completion.text)
    if answer is None:
        return None
    cut_off = completion.finish_reason in ("length", "repetition")
    return without_end_token(answer) or (None if cut_off else "")


def without_end_token(text: str) -> str:
    text = text.strip()
    while text.endswith(">") and (token := _END_TOKEN.search(text, max(len(text) - 50, 0))):
        text = text[: token.start()].rstrip()
    return text
