"""Cuts a response into the sentences that the classifier reads."""

import re
import unicodedata

# These bound the cost of one response, whatever its size.
MAX_CHARACTERS = 6000
MAX_SENTENCES = 10

_QUOTES = str.maketrans(dict.fromkeys("‘’‛ʼ´", "'") | dict.fromkeys("“”„«»「」", '"'))
_MARKUP = re.compile(r"[*_#`]+|</?s>|<\|\w+\|>")
_BULLET = re.compile(r"^\s*(?:\d{1,2}[.)]|[-•>])\s+")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[.!?]\")\s+|(?<=。)")


def sentences(response: str) -> list[str]:
    """The opening sentences, without markup and with plain quotation marks."""
    text = response.strip()[:MAX_CHARACTERS].encode(errors="ignore").decode()
    text = _MARKUP.sub("", unicodedata.normalize("NFKC", text.translate(_QUOTES)))
    parts = (
        " ".join(part.split())
        for line in text.splitlines()
        for part in _SENTENCE_END.split(_BULLET.sub("", line))
    )
    return [part for part in parts if any(map(str.isalnum, part))][:MAX_SENTENCES]
