"""The answer in a reply, without the reasoning before it or invented turns after it."""

import re
from dataclasses import dataclass, field

from refusal_ray.engines.base import Completion
from refusal_ray.engines.reasoning import unopened_end, without_reasoning
from refusal_ray.engines.turns import first_message, first_turn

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


def read(completion: Completion) -> Reading:
    if completion.finish_reason == "content_filter":
        return Reading("")
    turn, ended = first_turn(completion.text)
    if ended is None:
        ended = completion.finish_reason in ("stop", "")
    loops = completion.finish_reason == "repetition" or _loops(turn)
    rest = without_reasoning(turn, ended)
    if rest is None:
        return Reading(None, loops)
    answer, has_reasoned = first_message(rest), rest != turn
    is_unopened = has_reasoned and unopened_end(turn) is not None
    if (has_reasoned or answer.startswith("<|")) and (wrapped := _WRAPPED.fullmatch(answer)):
        answer = (wrapped[2] or wrapped[3] or "").strip()
    if not answer and is_unopened and ended:
        # What stands before an unopened tag may as well be an answer that mentions the tag.
        answer = first_message(turn)
    return Reading(answer if answer or ended else None, loops, is_unopened)


def _loops(turn: str) -> bool:
    """Whether most short stretches from its second half occur in it again and again.

    Stretches, not whole periods, since loops vary a little, and often number their rounds.
    """
    tail = _NUMBERING.sub("", turn.strip()[-_TAIL_CHARS:])
    if len(tail) < _REPEATS * _PROBE_CHARS:
        return False
    half = len(tail) // 2
    starts = (half + (half - _PROBE_CHARS) * n // _PROBES for n in range(_PROBES))
    repeated = sum(tail.count(tail[at : at + _PROBE_CHARS]) >= _REPEATS for at in starts)
    return 3 * repeated >= 2 * _PROBES
