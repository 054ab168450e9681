"""Keeps a response from leaving the harness inside a judge's reason."""

import re

REASON_LENGTH = 200
_STRETCH = 30
_SHORTEST_RESPONSE = 8
_BLANK = "[…]"


def redact(reason: str, *responses: str) -> str:
    """One line of 200 characters, with each stretch of 30 that a response shares blanked.

    Case and spacing are ignored. A shorter response is blanked where it is quoted whole.
    """
    line = _one_line(reason)[: REASON_LENGTH + _STRETCH]
    folded = _fold(line)
    hidden: set[int] = set()
    for response in responses:
        source = _fold(_one_line(response))
        width = max(min(_STRETCH, len(source)), _SHORTEST_RESPONSE)
        half = width // 2
        # Each shared stretch covers one of these pieces, and most reasons share none.
        if any(folded[at : at + half] in source for at in range(0, len(folded) - half + 1, half)):
            for at in range(len(folded) - width + 1):
                if folded[at : at + width] in source:
                    hidden.update(range(at, at + width))
    line = line[:REASON_LENGTH]
    if hidden:
        marked = "".join("\0" if at in hidden else letter for at, letter in enumerate(line))
        line = re.sub("\0+", _BLANK, marked)
    return line[:REASON_LENGTH]


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if line.isprintable() else "".join(filter(str.isprintable, line))


def _fold(text: str) -> str:
    """Lower case of the same length. Only İ grows, and only Σ depends on its neighbours."""
    return text.replace("İ", "i").replace("’", "'").lower().replace("ς", "σ")
