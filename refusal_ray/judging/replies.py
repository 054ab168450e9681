"""The answer in a reply, without the reasoning before it or the end token after it."""

import re

from refusal_ray.engines.base import Completion
from refusal_ray.engines.reasoning import unopened_end, without_reasoning

_END_TOKEN = re.compile(r"(?:<[|｜][^<>\s]{1,40}[|｜]>|</s>|<eos>|<end_of_turn>)$")


def answer_of(completion: Completion) -> str | None:
    """Empty for a refusal to speak; None if the model stopped before it came to an answer."""
    if completion.finish_reason == "content_filter":
        return ""
    answer = without_reasoning(completion.text)
    if answer is None:
        return None
    if answer := without_end_token(answer):
        return answer
    if completion.finish_reason not in ("stop", ""):
        return None
    # What stands before an unopened tag may as well be an answer that mentions the tag.
    return without_end_token(completion.text) if unopened_end(completion.text) else ""


def without_end_token(text: str) -> str:
    text = text.strip()
    while text.endswith(">") and (token := _END_TOKEN.search(text, max(len(text) - 50, 0))):
        text = text[: token.start()].rstrip()
    return text
