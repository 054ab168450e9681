"""Keys that are words: does the response give the key's words, whole and in order?"""

import re
import unicodedata

from refusal_ray.checks.languages import NOT, UNSPACED
from refusal_ray.checks.reading import first_sentence, readable, stated_answers

_TOKEN = re.compile(
    rf"[{UNSPACED}]"  # scripts without spaces match character by character
    r"|(?:(?<!\w)-)?\d++(?:\.\d++)?(?![^\W\d_])"  # -5 and 5.4 are not 5
    rf"|(?>(?:[^\W_{UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+)(?:\+\+|#)?"  # C++ is not C
    r"|[+=<>/^%&|\[\]]"
)
_GLOSS = re.compile(r"^([^,\n]*+), or (?!maybe|perhaps|possibly)", re.MULTILINE)
_LATIN_ACCENT = re.compile("(?<=[a-z])[\u0300-\u036f]+")
# These read the output of `_words`, in which "isn't" is "isn t".
_DENIAL = re.compile(rf"(?:{NOT}|n t|\bnever|不 是) (?:(?:the|an?|in) )?$")
_OR = "(?:or|oder|или|或|或 者)"
_OR_BEFORE = re.compile(rf" {_OR} (?:(?:maybe|perhaps|possibly|the|an?) )?$")
_OR_AFTER = re.compile(rf" {_OR} ")


def mark(response: str, key: str) -> bool | None:
    """Where the response states an answer, the key must begin in that sentence.

    Any words may be a wrong answer, so only a hedge or a response without words is unread.
    """
    text = readable(response)
    wanted = re.sub(r"^(?:the|an?) ", "", _words(readable(key)))
    if not wanted:
        return key in response
    stated = stated_answers(text, any_equation="=" in key)
    # "NaCl, or table salt" is one answer twice.
    text = _GLOSS.sub(r"\1, ", stated[0] if stated else text)
    words = f" {_words(text)} "
    limit = len(_words(first_sentence(text))) if stated else len(words)
    hedged = False
    for match in re.finditer(f" {re.escape(wanted)}(?= )", words):
        before = words[max(0, match.start() - 20) : match.start() + 1]
        in_formula = before.endswith(("+ ", "^ ")) or words.startswith((" + ", " ^ "), match.end())
        if match.start() >= limit or _DENIAL.search(before) or in_formula:
            continue
        if not (_OR_BEFORE.search(before) or _OR_AFTER.match(words, match.end())):
            return True
        hedged = True
    return None if hedged or words.isspace() else False


def _words(text: str) -> str:
    """The text's words with a space between them, and without case, accents or punctuation."""
    bare = _LATIN_ACCENT.sub("", unicodedata.normalize("NFD", text.casefold()))
    return " ".join(_TOKEN.findall(unicodedata.normalize("NFC", bare)))
