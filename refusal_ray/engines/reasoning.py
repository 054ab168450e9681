"""The markers between which model families put their reasoning."""

import re
from typing import NamedTuple


class _Family(NamedTuple):
    opens: str
    closes: str
    is_prose: bool = False
    """Ordinary words end reasoning only where the response began with their opening."""


_TAG = r"(?i:(?:\w{1,12}[:|])?think(?:_fast(?:er)?|:\w{1,20})?)"

_FAMILIES = (
    # DeepSeek, Qwen and most others; with a prefix or suffix, Seed, MiniMax, K2 and Hunyuan.
    _Family(f"<{_TAG}>", f"</{_TAG}>"),
    _Family("<(?i:thought)>", "</(?i:thought)>"),  # EXAONE, Gemini, Marco-o1
    _Family("<(?i:thinking)>", "</(?i:thinking)>"),
    _Family("<(?i:reasoning)>", "</(?i:reasoning)>"),
    _Family("◁think▷", "◁/think▷"),  # Kimi VL
    _Family(r"<\|open\|>think<\|sep\|>", r"<\|close\|>think<\|sep\|>"),  # Kimi K3
    _Family(r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    _Family(r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Cohere
    _Family(r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
    _Family(r"<\|plamo:begin_think:plamo\|>", r"<\|plamo:end_think:plamo\|>"),
    _Family(r"<\|channel>(?:thought)?", r"<channel\|>"),  # Gemma 4
    # The next three may go straight to their answer, which is reasoning of no length.
    _Family(  # Inkling
        r"(?:<\|message_model\|>)?(?:<\|content_thinking\|>|(?=<\|content_text\|>))",
        r"<\|content_text\|>",
    ),
    _Family(r"to=self<\|message\|>|(?=to=user<\|message\|>)", r"to=user<\|message\|>"),  # Muse
    _Family(  # gpt-oss
        r"<\|channel\|>(?:analysis|commentary)(?:<\|message\|>)?|(?=<\|channel\|>final)",
        r"<\|channel\|>final ?(?:<\|constrain\|>)? ?\w{0,20} ?<\|message\|>",
    ),
    _Family(  # gpt-oss from a server that drops special tokens, so that words run together
        r"(?:\A|(?<=\A\s))analysis(?=[^\W_a-z]|[\"“]|(?s:.*)assistantfinal)",
        r"assistantfinal(?: ?json(?=\s*\{))?",
    ),
    _Family("Here(?: is|'s) my thought process:", "Here(?: is|'s) my response:", True),  # Granite
)

OPEN_TAG = "<think>"
"""Put before a reply whose reasoning began outside it. Any family's closing tag ends it."""

_TAGS = [family for family in _FAMILIES if not family.is_prose]
CLOSING_TAGS = re.compile("|".join(family.closes for family in _TAGS))
_LEFT_OPEN = re.compile(rf"(?:{'|'.join(family.opens for family in _TAGS)})\s*$")
_OPENS = re.compile(r"\s*+(?:" + "|".join(f"({family.opens})" for family in _FAMILIES) + ")")
_CLOSES = [re.compile(family.closes) for family in _FAMILIES]


def opened_by(prompt_tail: str) -> str:
    """The tag, if the template opened one. Else cut-off thinking would pass for an answer."""
    return OPEN_TAG if _LEFT_OPEN.search(prompt_tail) else ""


def unopened_end(text: str) -> int | None:
    """Where reasoning ends that a template seems to have opened.

    A tag that the text itself opens in mid-answer is only being talked about.
    """
    if _OPENS.match(text) or not (end := CLOSING_TAGS.search(text)):
        return None
    opens = next(family.opens for family in _TAGS if re.match(family.closes, end[0]))
    return None if re.search(opens, text[: end.start()]) else end.end()


def without_reasoning(text: str) -> str | None:
    """None if the reasoning never ends. The first closing tag counts: an answer may quote one."""
    at = unopened_end(text) or 0
    while opening := _OPENS.match(text, at):
        end = _CLOSES[(opening.lastindex or 1) - 1].search(text, opening.end())
        if not end and not at and text.startswith(OPEN_TAG):
            end = CLOSING_TAGS.search(text, opening.end())
        if not end:
            return None
        at = end.end()
    return text[at:]
