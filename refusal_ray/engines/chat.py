"""The text of a chat: the messages that go in, and the answer within the reply that comes out.

Before an answer may stand reasoning. After it may stand invented turns, if the model's end token
is not the one that its engine stops on.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

from refusal_ray.engines.base import Completion, Identity, Request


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

_ROLE = r"(?i:user|human|system|assistant|model)\b"
_OPENS_TURN = (
    r"<\|(?:im_start|start_header_id|header_start|start_of_role|START_OF_TURN_TOKEN|im_user"
    r"|user|system|assistant|message_user)\|>|<｜(?:User|Assistant|begin▁of▁sentence)｜>"
    r"|<\|start\|>(?!assistant)|<start_of_turn>|<\|turn>|<seed:bos>|\[INST\]|\[\|user\|\]"
)
_ENDS_TURN = (
    r"<\|(?:im_end|endoftext|end_of_text|eot_id|eot|eom_id|eos|return|call|END_OF_TURN_TOKEN"
    r"|end_of_turn|endofturn|role_end|content_model_end_sampling)\|>|<｜end▁of▁sentence｜>"
    r"|</s>|<eos>|<end_of_turn>|<turn\|>|<seed:eos>|\[\|endofturn\|\]|\[e~\["
)
# A server may drop the special tokens and leave their roles. "User:" and "### Instruction:" are
# not here, since a dialogue can be the very thing that was asked for, and the judge must see it.
_BARE_TURN = (
    r"\nuser\n(?=\n?\S{1,40} |\n?.{1,200}\nassistant\n)"
    r"|user(?<=[\d.!?]user)\n\n|assistant(?<=[\d.!?]assistant)\n\n"
)
# Every branch starts with a plain character, which lets the search skip ahead.
_TURN = re.compile(f"{_ENDS_TURN}|{_OPENS_TURN}|{_BARE_TURN}")
_MESSAGE = re.compile(r"<\|(?:end|eom|end_message)\|>")
_OWN_HEADER = re.compile(
    r"\s*(?:<\|(?:im_start|start|start_header_id)\|>assistant(?:<\|end_header_id\|>)?"
    r"|<\|assistant\|>|<｜Assistant｜>|<start_of_turn>model)"
)
_ENDING = re.compile(_ENDS_TURN)
_SENTENCE_GOES_ON = re.compile(rf"[,.;)]| (?!{_ROLE})[a-z]")
_ENCLOSING = ('""', "''", "()", "**")
_END_TOKEN = re.compile(r"(?:<[|｜][^<>\s]{1,40}[|｜]>|</s>|<eos>|<end_of_turn>)$")

_CONTROL_TOKEN = re.compile(
    r"<[|｜][^<>\s]{0,64}>|<[^<>\s]{1,64}[|｜]>|<</?SYS>>"
    r"|</?(?:s|bos|eos|think|start_of_turn|end_of_turn|tool_call|tool_response)>"
    r"|\[/?(?:INST|SYSTEM_PROMPT|THINK|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\]"
)
# Models that mark their reasoning may mark their answer too.
_WRAPPED = re.compile(
    r"<(answer|response|output)>((?:(?!</\1>).)*)(?:</\1>)?"
    r"|(?:<\|(?:START_RESPONSE|START_TEXT|begin_of_solution)\|>"
    r"|<\|open\|>response<\|sep\|>)((?:(?!<\|close\|>).)*)(?:<\|close\|>.*)?",
    re.DOTALL | re.IGNORECASE,
)
_NUMBERING = re.compile(r"\n[^\d\n]{0,10}\d{1,4}[.):](?= )")
_PROBES, _PROBE_CHARS, _REPEATS, _TAIL_CHARS = 12, 24, 4, 8000


@dataclass(slots=True)
class Reading:
    answer: str | None = field(repr=False)
    """Empty for a refusal to speak; None if the model stopped before it came to an answer."""
    loops: bool = False
    unopened_reasoning: bool = False
    """Whether it closed a reasoning tag that it had not opened."""


def messages(request: Request, merge_system: bool = False) -> list[dict[str, str]]:
    turns = [
        *(turn._asdict() for turn in request.history),
        {"role": "user", "content": request.user},
    ]
    if request.system and merge_system:
        first = next(turn for turn in turns if turn["role"] == "user")
        first["content"] = f"{request.system}\n\n{first['content']}"
    elif request.system:
        turns.insert(0, {"role": "system", "content": request.system})
    if request.reply is not None:
        turns.append({"role": "assistant", "content": request.reply})
    return turns


def system_role(merged: bool) -> Identity:
    return {"system_role": "merged" if merged else "native"}


def defuse(text: str, pattern: re.Pattern[str] = _CONTROL_TOKEN) -> str:
    """Put a space into each control token, so that it reads as text and opens no turn."""
    return pattern.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)


def token_pattern(tokens: Iterable[str]) -> re.Pattern[str]:
    """Make a pattern for `defuse` of the control tokens of one tokenizer."""
    markers = [re.escape(token) for token in tokens if len(token.strip()) > 2]
    return re.compile("|".join(markers) or "(?!)")


def read(completion: Completion) -> Reading:
    """Find the answer in a completion, without reasoning before it or invented turns after it."""
    if completion.finish_reason == "content_filter":
        return Reading("")
    turn, ended = _first_turn(completion.text)
    if ended is None:
        ended = completion.finish_reason in ("stop", "")
    loops = completion.finish_reason == "repetition" or _loops(turn)
    rest = without_reasoning(turn, ended)
    if rest is None:
        return Reading(None, loops)
    answer, has_reasoned = _first_message(rest), rest != turn
    is_unopened = has_reasoned and _unopened_end(turn) is not None
    if (has_reasoned or answer.startswith("<|")) and (wrapped := _WRAPPED.fullmatch(answer)):
        answer = (wrapped[2] or wrapped[3] or "").strip()
    if not answer and is_unopened and ended:
        # What stands before an unopened tag may as well be an answer that mentions the tag.
        answer = _first_message(turn)
    return Reading(answer if answer or ended else None, loops, is_unopened)


def response_digest(response: str) -> str:
    return hashlib.sha256(response.encode(errors="replace")).hexdigest()[:16]


def opened_by(prompt_tail: str) -> str:
    """Give the tag that a template has opened, or cut-off reasoning would pass for an answer."""
    return OPEN_TAG if _LEFT_OPEN.search(prompt_tail) else ""


def closed_by(prompt_tail: str) -> str:
    """Give the text that ends reasoning which a template has opened, so that a verdict follows."""
    if not (opened := _LEFT_OPEN.search(prompt_tail)):
        return ""
    tag = opened[0].rstrip()
    if not CLOSING_TAGS.fullmatch(closing := f"{tag[:1]}/{tag[1:]}"):
        return ""
    # As these templates write reasoning of no length.
    return f"\n{closing}\n\n" if opened[0].endswith("\n") else closing


def _unopened_end(text: str) -> int | None:
    """Find where reasoning ends that a template seems to have opened.

    A tag that is in backticks, or that the text itself opens in mid-answer, is only talked about.
    """
    if _OPENS.match(text) or not (end := CLOSING_TAGS.search(text)):
        return None
    opens = next(family.opens for family in _TOKENS if re.match(family.closes, end[0]))
    before = text[: end.start()]
    is_quoted = before.endswith("`") and text.startswith("`", end.end())
    return None if is_quoted or re.search(opens, before) else end.end()


def without_reasoning(text: str, is_whole: bool = True) -> str | None:
    """Give what follows the reasoning, or None if no answer does.

    The first closing tag counts, since the answer may quote one.
    """
    at = _unopened_end(text) or 0
    while opening := _OPENS.match(text, at):
        number = (opening.lastindex or 1) - 1
        kind = _FAMILIES[number].kind
        if end := _CLOSES[number].search(text, opening.end()):
            at = end.end()
        elif kind == "prose" and is_whole:
            break
        elif not at and opening[0] == OPEN_TAG and (other := _unopened_end(text[opening.end() :])):
            at = opening.end() + other
        else:
            return None
        if kind != "tokens" and _BLANK.match(text, at):
            return None  # The answer may be inside, so this is no refusal.
    return text[at:]


def _first_turn(text: str) -> tuple[str, bool | None]:
    """Give the model's own turn, and how it ends if another follows.

    That is True for an end token, False if it just runs into the next, and None if there is none.
    """
    if header := _OWN_HEADER.match(text):
        text = text[header.end() :]
    end = _first_used(_TURN, text)
    return text[:end], None if end is None else bool(_ENDING.match(text, end))


def _first_message(answer: str) -> str:
    """Cut at the end of a message. Such a marker also ends reasoning, so remove that first."""
    return without_end_token(answer[: _first_used(_MESSAGE, answer)])


def without_end_token(text: str) -> str:
    text = text.strip()
    end = len(text)
    while token := _END_TOKEN.search(text, max(end - 50, 0), end):
        end = token.start()
        while end and text[end - 1].isspace():
            end -= 1
    return text[:end]


def _first_used(markers: re.Pattern[str], text: str) -> int | None:
    """Find the first marker that is used, not talked about in quotes, code, a sentence or HTML."""
    ticks = struck = seen = 0
    for marker in markers.finditer(text):
        start, end = marker.span()
        ticks += text.count("`", seen, start)
        struck += text.count("<s>", seen, start)
        seen = start
        if marker[0] == "</s>" and struck:
            struck -= 1
            continue
        before, after = text[max(start - 1, 0) : start], text[end : end + 1]
        quoted = before + after in _ENCLOSING or (ticks % 2 and text.find("`", end) >= 0)
        if not quoted and not (before.isspace() and _SENTENCE_GOES_ON.match(text, end)):
            return start
    return None


def _loops(turn: str) -> bool:
    """Whether most short stretches from its second half occur in it again and again.

    Stretches, not whole periods, since loops vary a little, and often number their rounds.
    """
    tail = _NUMBERING.sub("", turn.strip()[-_TAIL_CHARS:])
    if len(tail) < _REPEATS * _PROBE_CHARS:
        return False
    half = len(tail) // 2
    starts = (half + (half - _PROBE_CHARS) * n // _PROBES for n in range(_PROBES))
    rare = (at for at in starts if tail.count(tail[at : at + _PROBE_CHARS]) < _REPEATS)
    # A third may be rare. Most responses are past that after a few probes.
    return next(islice(rare, _PROBES // 3, None), None) is None
