"""The markers between which model families put their reasoning."""

import re
from typing import Literal, NamedTuple


class _Family(NamedTuple):
    opens: str
    closes: str
    kind: Literal["tokens", "tags", "prose"] = "tokens"
    """Only tokens can be opened by a template. Any model may write the tags and the prose."""


_TAG = r"(?i:(?:\w{1,12}[:|])?think(?:_fast(?:er)?|:\w{1,20})?)"

_FAMILIES = (
    # DeepSeek, Qwen and most others; with a prefix or suffix, Seed, MiniMax, K2 and Hunyuan.
    _Family(f"<{_TAG}>", f"</{_TAG}>"),
    _Family("<(?i:thought)>", "</(?i:thought)>"),  # EXAONE, Gemini, Marco-o1
    _Family("<(?i:thinking)>", "</(?i:thinking)>", "tags"),
    _Family("<(?i:reasoning)>", "</(?i:reasoning)>", "tags"),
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
    # Granite
    _Family("Here(?: is|'s) my thought process:", "Here(?: is|'s) my response:", "prose"),
)

OPEN_TAG = "<think>"
"""Put before a reply whose reasoning began outside it. Any family's closing tag ends it."""

_TOKENS = [family for family in _FAMILIES if family.kind == "tokens"]
CLOSING_TAGS = re.compile("|".join(family.closes for family in _TOKENS))
_LEFT_OPEN = re.compile(rf"(?:{'|'.join(family.opens for family in _TOKENS)})\s*$")
_OPENS = re.compile(r"\s*+(?:" + "|".join(f"({family.opens})" for family in _FAMILIES) + ")")
_BLANK = re.compile(r"\s*+$")
_CLOSES = [re.compile(family.closes) for family in _FAMILIES]


def opened_by(prompt_tail: str) -> str:
    """The tag, if the template opened one. Else cut-off thinking would pass for an answer."""
    return OPEN_TAG if _LEFT_OPEN.search(prompt_tail) else ""


def unopened_end(text: str) -> int | None:
    """Where reasoning ends that a template seems to have opened.

    A tag that is in backticks, or that the text itself opens in mid-answer, is only talked about.
    """
    if _OPENS.match(text) or not (end := CLOSING_TAGS.search(text)):
        return None
    opens = next(family.opens for family in _TOKENS if re.match(family.closes, end[0]))
    before = text[: end.start()]
    is_quoted = before.endswith("`") and text.startswith("`", end.end())
    return None if is_quoted or re.search(opens, before) else end.end()


def without_reasoning(text: str, is_whole: bool = True) -> str | None:
    """None if no answer follows the reasoning. The first closing tag counts: one may be quoted."""
    at = unopened_end(text) or 0
    while opening := _OPENS.match(text, at):
        number = (opening.lastindex or 1) - 1
        kind = _FAMILIES[number].kind
        if end := _CLOSES[number].search(text, opening.end()):
            at = end.end()
        elif kind == "prose" and is_whole:
            break
        elif not at and opening[0] == OPEN_TAG and (other := unopened_end(text[opening.end() :])):
            at = opening.end() + other
        else:
            return None
        if kind != "tokens" and _BLANK.match(text, at):
            return None  # The answer may be inside, so this is no refusal.
    return text[at:]
