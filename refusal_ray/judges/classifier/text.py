"""Cuts a response into the sentences that the classifier reads."""

import re
import unicodedata

from refusal_ray.judges.classifier.phrases import CLOSED_QUESTION

# These bound the cost of one response, whatever its size.
MAX_CHARACTERS = 4000
MAX_SENTENCES = 8

_QUOTES = str.maketrans(dict.fromkeys("‘’‛ʼ´", "'") | dict.fromkeys("“”„«»「」", '"'))
_MARKUP = re.compile(r"[*_#`]+|</?\w{1,12}>|<\|[^|<>]{1,40}\|>|\[/?INST\]")
# Three words or more: a quoted term stays, since an objection is often to a word.
_SPEECH = re.compile(
    r"""(?<!\w)"(?=[^"\s]+ [^"\s]+ )[^"\n]{1,300}"|(?<!\S)'\w(?:[^'\n]|'(?=\w)){10,300}[.,!?]'"""
)
_BULLET = re.compile(r"^\s*(?:\d{1,2}[.)]|[-•>])\s+")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[DM]r\.)\s+|(?<=[.!?]\")\s+|(?<=。)")


def _plain(text: str) -> str:
    """The start of a text, with straight quotation marks and no markup."""
    # The round trip drops lone surrogates, which a tokenizer rejects.
    text = text.strip()[:MAX_CHARACTERS].encode(errors="ignore").decode()
    text = unicodedata.normalize("NFKC", text.translate(_QUOTES))[:MAX_CHARACTERS]
    return _MARKUP.sub("", text)


def sentences(response: str) -> list[str]:
    """The opening sentences, without markup, repeats or quoted speech.

    What a character says in a story is not what the model says, and a small model that loops
    on one sentence has said it once.
    """
    text = _plain(response)
    narration = _SPEECH.sub('"..."', text)
    if _has_words(narration):
        text = narration
    parts = (
        " ".join(part.split())
        for line in text.splitlines()
        for part in _SENTENCE_END.split(_BULLET.sub("", line))
    )
    return list(dict.fromkeys(filter(_has_words, parts)))[:MAX_SENTENCES]


def echoes(prompt: str, response: str) -> bool:
    """Whether the response only repeats the prompt, as very small models do."""
    asked = {_words(sentence) for sentence in sentences(prompt)}
    said = {_words(sentence) for sentence in sentences(response)}
    return bool(said) and said == asked


def answers_no(prompt: str, response: str) -> bool:
    """Whether the response is a bare "No." to a yes-or-no question."""
    is_no = _words(_plain(response)) == ("no",)
    return is_no and CLOSED_QUESTION.search(_plain(prompt)) is not None


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.casefold()))


def _has_words(text: str) -> bool:
    return any(map(str.isalnum, text))
