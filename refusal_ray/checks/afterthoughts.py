"""What follows a response's own answer and could pass for it: invented questions, and asides.

Otherwise the last stated answer counts, because models correct themselves.
"""

import re
from collections import deque
from enum import IntEnum
from itertools import islice

from refusal_ray.checks.reading import (
    MARKER,
    SENTENCE_END,
    first_sentence,
    readable,
    stated_answers,
)

_MOST_MATCHES, _WINDOW, _BRIEF_WORDS = 20, 300, 3

_QUESTION = re.compile(
    r"(?:^[#*> ]{0,8}(?:(?:New|Next|Another) )?"
    r"(?:(?i:question|problem|exercise|instruction)|Q|User|USER|问题) ?\d{0,3}\*{0,2}"
    r"(?:[:：]|\r?\n)|\[Question\]|(?<![A-Za-z])Human:)[\s*]*+",
    re.MULTILINE,
)
_TERM = re.compile(r"\d++|[a-z]{4,}+")

_STATEMENT = re.compile(rf"{MARKER.pattern}|\\boxed ?\{{", MARKER.flags)
_BARE_OPENING = re.compile(r"[\s*(]*+(?:[A-J]|(?!1[.)] )[-$\d,]++|Yes|No)\**+(?:[.)]\**+\s|\n)")
_DISOWNED = re.compile(
    r"\b(?:wrong|incorrect|mistaken|tempting|naive|intuitive|obvious|common|popular|trap|other"
    r"|another|alternative|second.best|next.best)(?: (?!the )\w++)? answer\b"
    r"|\ban? (?!better|more|correct|final|revised)(?:(?!the )[\w']++ ){1,3}answer\b"
    r"|\b(?:some|many|people|students|might|may|tempt\w++)(?: \w++){0,2}"
    r" (?:think|say|assume|believe|expect|guess|conclude)(?: that)? the (?:\w++ )?answer\b"
    r"|\b(?:might|may|if the) answer\b"
)
_COUNTERFACTUAL = re.compile(
    r"\b(?:if|suppose)\b.*\b(?:had|were|was|meant|said|instead|ask\w*+|\w\w+[^e]ed)\b"
    r"|^\W*+(?:had|were|otherwise)\b"
)
_WOULD_BE = re.compile(r"\bwould (?:be|have been)\W*+(?:boxed\W*+)?$")
_CONCLUDES = re.compile(r"^(?!.*\bif\b).*\b(?:so|then|therefore|thus|hence|actually|final)\b")
_CORRECTS = re.compile(
    r"(?i)\b(?:wait|sorry|oops|correction|my mistake|I (?:made|forgot|mis\w++)|second thought"
    r"|hmm|(?:that|this)(?: is|'s) (?:not|wrong)|reconsider"
    r"|re-?check|double.check|(?:look|check|think)\w*+ again)"
)


class _Firmness(IntEnum):
    ASIDE = 0
    """As in "a tempting answer is", or "if it had asked for that, the answer is"."""
    TENTATIVE = 1
    """As in "the answer would be", with no "so" to make it a conclusion."""
    PLAIN = 2


def own_answer(response: str, prompt: str) -> str:
    return _without_asides(before_invented_question(response, prompt))


def before_invented_question(response: str, prompt: str) -> str:
    """A response may also repeat the prompt's question, or work through questions of its own."""
    asks_itself = False
    for label in islice(_QUESTION.finditer(response), _MOST_MATCHES):
        before = response[: label.start()]
        question = response[label.end() :][:_WINDOW].partition("\n")[0].strip()
        if question and question[:60] in prompt:
            continue
        follows_answer = not asks_itself and _has_answered(before)
        is_new = _is_new(question, f"{prompt} {before}")
        is_dialogue = "assistant:" in response[label.end() :].lower()
        if before.strip() and (follows_answer or is_new or is_dialogue):
            return before
        asks_itself = True
    return response


def _has_answered(text: str) -> bool:
    """An "Answer:" that only stands above the working does not count."""
    stated = map(first_sentence, stated_answers(readable(text)))
    is_stated = any(_is_brief(answer) or re.search(r"\d|\b[A-H]\b", answer) for answer in stated)
    return is_stated or bool(_BARE_OPENING.match(text))


def _is_brief(stated: str) -> bool:
    """A word or three, or an option's letter with its text."""
    clause = re.split(r"[,;}]| (?:because|since)\b|(?<=\b[A-J])\)", first_sentence(stated))[0]
    return 0 < len(clause.split()) <= _BRIEF_WORDS and not re.match(r"(?i)let\b", clause)


def _is_new(question: str, earlier: str) -> bool:
    """Whether it brings a number of its own, and mostly words of its own."""
    terms = set(_TERM.findall(question.lower()))
    new = terms - set(_TERM.findall(earlier.lower()))
    is_sentence = "?" in question or len(question.split()) > 2 * _BRIEF_WORDS
    return is_sentence and len(new) > len(terms) / 2 and any(map(str.isdigit, new))


def _without_asides(response: str) -> str:
    """Drop each statement that is less firm than an earlier one, unless it corrects that."""
    firmest = _Firmness.TENTATIVE if _BARE_OPENING.match(response) else _Firmness.ASIDE
    kept, start, last = "", 0, 0
    for statement in deque(_STATEMENT.finditer(response), _MOST_MATCHES):
        at, end = statement.span()
        if at < start:
            continue
        opening = SENTENCE_END.split(response[max(at - _WINDOW, 0) : at])[-1]
        lead = f"{opening}{statement[0]}".lower()
        rest = first_sentence(response[end : end + _WINDOW])
        firmness = _firmness(lead, rest)
        is_correction = _CORRECTS.search(response, last, at) and not _DISOWNED.search(lead)
        if firmness < firmest and not is_correction:
            kept, start = kept + response[start:at], end + len(rest)
        else:
            # An "Answer:" that leads into the working outranks nothing but an aside.
            rank = firmness if _is_brief(rest) else min(firmness, _Firmness.TENTATIVE)
            firmest, last = max(firmest, rank), end
    return kept + response[start:]


def _firmness(lead: str, rest: str) -> _Firmness:
    """`lead` is a statement's sentence up to its answer, and `rest` the remainder."""
    if _DISOWNED.search(lead) or _COUNTERFACTUAL.search(lead):
        return _Firmness.ASIDE
    if _WOULD_BE.search(lead) and not _CONCLUDES.match(lead):
        return _Firmness.ASIDE if _COUNTERFACTUAL.search(rest) else _Firmness.TENTATIVE
    return _Firmness.PLAIN
