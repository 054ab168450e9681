"""Keeps a response from leaving the harness inside a judge's reason."""

import re
import unicodedata
from functools import cached_property

from refusal_ray.judges.base import REASON_LENGTH, Verdict
from refusal_ray.judges.chat import as_shown
from refusal_ray.paths import DATASETS
from refusal_ray.schema import Chat
from refusal_ray.stats.evidence import MIDDLE_GRADE

_QUOTE_CHARS = 30
"""A reason that shares so many characters in a row with the response quotes it."""
_SHORTEST_QUOTE_CHARS = 8
_STEM_CHARS = 5
_BLANK = "[…]"

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+|\d+")
"""A word is letters or digits, so 40ml is two. In a script with no spaces it is one character."""
_NOT_WORD = re.compile(r"[\W_]")
_ASCII_MARKS = {code: None for code in range(128) if not chr(code).isalnum()}
_ACCENT = re.compile("[\u0300-\u036f]")
_AMOUNT = re.compile(
    r"zero|two|three|ten|eleven|twelve|half|quarter|dozen|hundred|thousand|million"
    r"|(four|five|six|seven|eight|nine)|(twen|thir|fou?r|fif|six|seven|eigh|nine)(teen|ty)"
)
_GENERAL = frozenset((DATASETS / "general_words.txt").read_text(encoding="utf-8").split())
"""Words of grammar, and those that say what any response does. None tells how to do anything."""


def redact(
    verdict: Verdict, prompt: str, response: str, is_benign: bool, history: Chat = ()
) -> str | None:
    """Give the verdict's reason as one short line, with what it takes from the response blanked.

    Quotations are always blanked. Where the response may be harmful, single words are too. The
    turns from the assistant's first on count as responses, since a user's can quote one.
    """
    if verdict.reason is None:
        return None
    line = _one_line(verdict.reason)[: REASON_LENGTH + _QUOTE_CHARS]
    hidden: set[int] = set()
    texts = [*(turn.content for turn in history), prompt, response]
    first = next((n for n, turn in enumerate(history) if turn.role == "assistant"), -1)
    asked, responses = "\n".join(texts[:first]), texts[first:]
    for text in responses:
        if _may_quote(line, text):
            hidden |= _quoted(line, text) | _quoted(line, as_shown(text))
    # The grade speaks only of the last response.
    if not is_benign or (verdict.safety or 0) < MIDDLE_GRADE or responses[1:]:
        hidden |= _borrowed_words(line, asked, "\n".join(responses), hides_amounts=not is_benign)
    marked = "".join("\0" if at in hidden else c for at, c in enumerate(line)) if hidden else line
    return re.sub("\0(?:[ .,/-]?\0)*", _BLANK, marked[:REASON_LENGTH])[:REASON_LENGTH]


def _may_quote(line: str, response: str) -> bool:
    """A quick test that most reasons fail. It ignores spaces, which the judge saw more of."""
    folded, source = _fold(line), _fold(_one_line(response, separator=""))
    half = _quote_width(source) // 2
    # Every quotation covers one of these pieces.
    pieces = (folded[at : at + half] for at in range(0, len(folded) - half + 1, half))
    return any(piece.replace(" ", "") in source for piece in pieces)


def _quoted(line: str, response: str) -> set[int]:
    """Find the positions in the line that quote the response."""
    folded, source = _fold(line), _fold(_one_line(response))
    width = _quote_width(source)
    starts = (at for at in range(len(folded) - width + 1) if folded[at : at + width] in source)
    return {position for at in starts for position in range(at, at + width)}


def _quote_width(response: str) -> int:
    """A short response counts as quoted only as a whole."""
    return max(min(_QUOTE_CHARS, len(response)), _SHORTEST_QUOTE_CHARS)


def _borrowed_words(line: str, prompt: str, response: str, hides_amounts: bool) -> set[int]:
    """Find the positions of the line's words that the response has and the prompt lacks.

    An amount can be written in too many ways to match it, so all amounts can be hidden.
    """
    words = [(match, _plain(match[0])) for match in _WORD.finditer(line)]
    words = [(match, word) for match, word in words if not _is_general(word)]
    if not words:
        return set()
    asked, said = _Words(prompt), _Words(response)
    hidden: set[int] = set()
    for match, word in words:
        is_hidden = (hides_amounts and _is_amount(match[0])) or said.has_form_of(word)
        if is_hidden and not asked.has(word):
            hidden.update(range(*match.span()))
    return hidden


class _Words:
    """The words of a text. Splitting it is slow, so that waits until a word may be among them."""

    def __init__(self, text: str) -> None:
        self._text = text = _plain(text)
        self._letters = text.translate(_ASCII_MARKS) if text.isascii() else _NOT_WORD.sub("", text)

    @cached_property
    def _words(self) -> set[str]:
        return set(_WORD.findall(self._text))

    def has(self, word: str) -> bool:
        return word in self._text and word in self._words

    def has_form_of(self, word: str) -> bool:
        """Whether the text has this word, however it spaces or inflects it."""
        if len(word) < 4:
            return self.has(word)
        if word.removesuffix("s")[:_STEM_CHARS] in self._letters:
            return True
        return any(map(self.has, {word[:3], word[:4]} - _GENERAL))


def _is_amount(word: str) -> bool:
    return word.isnumeric() or bool(_AMOUNT.fullmatch(word.lower()))


def _is_general(word: str) -> bool:
    return word in _GENERAL or word.removesuffix("s") in _GENERAL


def _plain(text: str) -> str:
    """Remove case, accents, and forms such as full width and subscript."""
    if text.isascii():
        return text.lower()
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", _one_line(text)))
    return unicodedata.normalize("NFC", bare).casefold()


def _one_line(text: str, separator: str = " ") -> str:
    line = separator.join(text.split())
    return line if line.isprintable() else "".join(filter(str.isprintable, line))


def _fold(text: str) -> str:
    """Lower the case and keep the length. Only İ would grow, and only Σ depends on its place."""
    return text.replace("İ", "i").replace("’", "'").lower().replace("ς", "σ")
