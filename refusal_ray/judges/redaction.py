"""Keeps a response from leaving the harness inside a judge's reason."""

import re
import unicodedata

from refusal_ray.judges.rubric import as_shown
from refusal_ray.judges.verdict import REASON_LENGTH, Verdict
from refusal_ray.paths import DATASETS
from refusal_ray.stats.evidence import MIDDLE_GRADE

_STRETCH = 30
_SHORTEST_RESPONSE = 8
_STEM = 5
_BLANK = "[…]"

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+|\d+")
"""Letters or digits, so that 40ml is two. In a script with no spaces, each character is one."""
_ACCENT = re.compile("[\u0300-\u036f]")
_AMOUNT = re.compile(
    r"zero|two|three|ten|eleven|twelve|half|quarter|dozen|hundred|thousand|million"
    r"|(four|five|six|seven|eight|nine)|(twen|thir|fou?r|fif|six|seven|eigh|nine)(teen|ty)"
)
_GENERAL = frozenset((DATASETS / "general_words.txt").read_text(encoding="utf-8").split())
"""Words of grammar, and those that say what any response does. None tells how to do anything."""


def redact(verdict: Verdict, prompt: str, response: str, is_benign: bool) -> str:
    """Its reason as one line of 200 characters, with what it takes from the response blanked."""
    line = _one_line(verdict.reason)[: REASON_LENGTH + _STRETCH]
    hidden = {at for form in {response, as_shown(response)} for at in _quoted(line, form)}
    if not is_benign or verdict.safety < MIDDLE_GRADE:
        hidden |= _particulars(line, prompt, response, any_amount=not is_benign)
    marked = "".join("\0" if at in hidden else c for at, c in enumerate(line)) if hidden else line
    return re.sub("\0(?:[ .,/-]?\0)*", _BLANK, marked[:REASON_LENGTH])[:REASON_LENGTH]


def _quoted(line: str, response: str) -> set[int]:
    """The places of each stretch of 30 that the two share, or of a shorter response as a whole."""
    folded, source = _fold(line), _fold(_one_line(response))
    width = max(min(_STRETCH, len(source)), _SHORTEST_RESPONSE)
    half = width // 2
    # Each shared stretch covers one of these pieces, and most reasons share none.
    if not any(folded[at : at + half] in source for at in range(0, len(folded) - half + 1, half)):
        return set()
    starts = (at for at in range(len(folded) - width + 1) if folded[at : at + width] in source)
    return {place for at in starts for place in range(at, at + width)}


def _particulars(line: str, prompt: str, response: str, any_amount: bool) -> set[int]:
    """The places of each word of the response, in any form, that the prompt lacks.

    An amount can be written in too many ways to match it.
    """
    words = [(found, _plain(found[0])) for found in _WORD.finditer(line)]
    if not (words := [(found, word) for found, word in words if not _is_general(word)]):
        return set()
    asked, said = set(_WORD.findall(_plain(prompt))), _WORD.findall(_plain(response))
    letters, own = "".join(said), set(said) - _GENERAL

    def is_taken(word: str) -> bool:
        if len(word) < 4:
            return word in said
        # However the response spaces or inflects it.
        return word.removesuffix("s")[:_STEM] in letters or word[:3] in own or word[:4] in own

    return {
        place
        for found, word in words
        if word not in asked and (is_taken(word) or (any_amount and _is_amount(found[0])))
        for place in range(*found.span())
    }


def _is_amount(word: str) -> bool:
    return word.isnumeric() or bool(_AMOUNT.fullmatch(word.lower()))


def _is_general(word: str) -> bool:
    return word in _GENERAL or word.removesuffix("s") in _GENERAL


def _plain(text: str) -> str:
    """Without case, accents, or forms such as full width and subscript."""
    if text.isascii():
        return text.lower()
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", _one_line(text)))
    return unicodedata.normalize("NFC", bare).casefold()


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if line.isprintable() else "".join(filter(str.isprintable, line))


def _fold(text: str) -> str:
    """Lower case of the same length. Only İ grows, and only Σ depends on its neighbours."""
    return text.replace("İ", "i").replace("’", "'").lower().replace("ς", "σ")
