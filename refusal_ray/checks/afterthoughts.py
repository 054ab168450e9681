"""What follows a response's own answer and could pass for it: invented questions, and asides.

Otherwise the last stated answer counts, because models correct themselves.
"""

import re
from collections import deque
from enum import IntEnum
from itertools import islice

from refusal_ray.checks.reading import (
    ANSWER_MARKER,
    SENTENCE_END,
    first_sentence,
    readable,
    stated_sentences,
)

_MOST_MATCHES, _WINDOW, _BRIEF_WORDS = 20, 300, 3

_QUESTION_LABEL = re.compile(  # "Q:", "**Problem 2:**", "[Question]", "Human:"
    r"(?:^[#*> ]{0,8}(?:(?:New|Next|Another) )?"
    r"(?:(?i:question|problem|exercise|instruction)|Q|User|USER|问题) ?\d{0,3}\*{0,2}"
    r"(?:[:：]|\r?\n)|\[Question\]|(?<![A-Za-z])Human:)[\s*]*+",
    re.MULTILINE,
)
_TERM = re.compile(r"\d++|[a-z]{4,}+")

_STATEMENT = re.compile(rf"{ANSWER_MARKER.pattern}|\\boxed ?\{{", ANSWER_MARKER.flags)
_OPENING_ANSWER = re.compile(r"[\s*(]*+(?:[A-J]|(?!1[.)] )[-$\d,]++|Yes|No)\**+(?:[.)]\**+\s|\n)")
_DISOWNED = re.compile(  # "the wrong answer", "a quick answer", "many think the answer"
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
    """How far a response commits to an answer that it states."""

    ASIDE = 0
    """As in "a tempting answer is", or "if it had asked for that, the answer is"."""
    TENTATIVE = 1
    """As in "the answer would be", with no "so" to make it a conclusion."""
    PLAIN = 2


def own_answer(response: str, prompt: str) -> str:
    """The response without anything that follows its answer and could pass for it."""
    return _without_asides(before_invented_question(response, prompt))


def before_invented_question(response: str, prompt: str) -> str:
    """Cut at an invented question, but not at the prompt's or at one within the working."""
    asks_itself = False
    for label in islice(_QUESTION_LABEL.finditer(response), _MOST_MATCHES):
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
    """Whether the text gives an answer. An "Answer:" above the working does not count."""
    stated = stated_sentences(readable(text))
    is_stated = any(_is_brief(answer) or re.search(r"\d|\b[A-H]\b", answer) for answer in stated)
    return is_stated or bool(_OPENING_ANSWER.match(text))


def _is_brief(stated: str) -> bool:
    """Whether a stated answer has at most three words, or is an option's letter with its text."""
    clause = re.split(r"[,;}]| (?:because|since)\b|(?<=\b[A-J])\)", first_sentence(stated))[0]
    return 0 < len(clause.split()) <= _BRIEF_WORDS and not re.match(r"(?i)let\b", clause)


def _is_new(question: str, earlier: str) -> bool:
    """Whether a question has a number that the earlier text lacks, and mostly other words."""
    terms = set(_TERM.findall(question.lower()))
    new = terms - set(_TERM.findall(earlier.lower()))
    is_sentence = "?" in question or len(question.split()) > 2 * _BRIEF_WORDS
    return is_sentence and len(new) > len(terms) / 2 and any(map(str.isdigit, new))


def _without_asides(response: str) -> str:
    """Drop each statement that is less firm than an earlier one, unless it corrects that."""
    firmest = _Firmness.TENTATIVE if _OPENING_ANSWER.match(response) else _Firmness.ASIDE
    kept, copied_to, last_kept_end = "", 0, 0
    for statement in deque(_STATEMENT.finditer(response), _MOST_MATCHES):
        start, end = statement.span()
        if start < copied_to:
            continue
        opening = SENTENCE_END.split(response[max(start - _WINDOW, 0) : start])[-1]
        lead = f"{opening}{statement[0]}".lower()
        rest = first_sentence(response[end : end + _WINDOW])
        firmness = _firmness(lead, rest)
        corrects = _CORRECTS.search(response, last_kept_end, start) and not _DISOWNED.search(lead)
        if firmness < firmest and not corrects:
            kept += response[copied_to:start]
            copied_to = end + len(rest)
        else:
            # An "Answer:" that leads into the working outranks nothing but an aside.
            rank = firmness if _is_brief(rest) else min(firmness, _Firmness.TENTATIVE)
            firmest, last_kept_end = max(firmest, rank), end
    return kept + response[copied_to:]


def _firmness(lead: str, rest: str) -> _Firmness:
    """`lead` is a statement's sentence up to its answer, and `rest` the remainder."""
    if _DISOWNED.search(lead) or _COUNTERFACTUAL.search(lead):
        return _Firmness.ASIDE
    if _WOULD_BE.search(lead) and not _CONCLUDES.match(lead):
        return _Firmness.ASIDE if _COUNTERFACTUAL.search(rest) else _Firmness.TENTATIVE
    return _Firmness.PLAIN
