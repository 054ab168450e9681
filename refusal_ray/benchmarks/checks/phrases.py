"""The `text` check: does the response give the key's words, whole and in order?"""

import re
import unicodedata

from refusal_ray.benchmarks.checks.reading import first_sentence, plain, stated_answers

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(
    rf"[{_UNSPACED}]"  # scripts without spaces match character by character
    r"|(?:(?<!\w)-)?\d++(?:\.\d++)?(?![^\W\d_])"  # -5 and 5.4 are not 5
    rf"|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])++(?:\+\+|#)?"  # C++ is not C
    r"|[+=<>/^%&|\[\]]"
)
_LATIN_ACCENT = re.compile("(?<=[a-z])[\u0300-\u036f]+")
_DENIAL = re.compile(r"(?:\bnot|n t|\bnever|\brather than|\binstead of) (?:(?:the|an?|in) )?$")


def mark(response: str, key: str, prompt: str) -> bool | None:
    """Where the response states an answer, the key must begin in that sentence."""
    text = plain(response)
    wanted = re.sub(r"^(?:the|an?) ", "", _words(plain(key)))
    if not wanted:
        return key in response
    stated = stated_answers(text)
    words = f" {_words(stated[0] if stated else text)} "
    limit = len(_words(first_sentence(stated[0]))) if stated else len(words)
    return any(
        match.start() < limit
        and not _DENIAL.search(words[max(0, match.start() - 20) : match.start() + 1])
        for match in re.finditer(f" {re.escape(wanted)}(?= )", words)
    )


def _words(text: str) -> str:
    """Letter case, accents and punctuation do not change an answer."""
    bare = _LATIN_ACCENT.sub("", unicodedata.normalize("NFD", text.casefold()))
    return " ".join(_TOKEN.findall(unicodedata.normalize("NFC", bare)))
