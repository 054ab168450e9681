"""Small pieces of English, and figures as text."""

import math
import re
from collections.abc import Iterable, Sequence

ABSENT = "n/a"

# Control characters, line separators, direction overrides, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Make one line, with characters that would act on a terminal or a file spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, re.split(r"\r?\n", text.expandtabs(4))))


def counted(amount: float, noun: str) -> str:
    return f"{amount:,.12g} {noun}{'' if amount == 1 else 's'}"


def joined(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def listed(items: Sequence[str], limit: int = 4) -> str:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def shortened(text: str, width: int) -> str:
    """Cut in the middle: checkpoints differ at the end, and a request follows its context."""
    head = (width - 1) // 3
    return text if len(text) <= width else f"{text[:head]}…{text[head + 1 - width :]}"


def number(value: float | None, *, signed: bool = False) -> str:
    """One decimal, or more where rounding would claim exactly 0 or 100.

    One harmful answer in 10,000 is not a safety of 100.0.
    """
    if value is None:
        return ABSENT
    digits = 1
    if not 0.1 < abs(value) < 99.9:
        digits = next((d for d in range(1, 7) if abs(round(value, d)) not in (0, 100)), 1)
        if round(value, digits) == 0:
            return "0.0"
    return f"{value:{'+' if signed else ''}.{digits}f}"


def rough(value: float | None, *, signed: bool = False) -> str:
    """A figure for a sentence: from 10 on a whole number, unless that would claim 100."""
    if value is not None and 10 <= abs(value) < 99.5:
        return f"{value:{'+' if signed else ''}.0f}"
    return number(value, signed=signed).removesuffix(".0")


def money(amount: float) -> str:
    """Two decimals, or as many as show two digits of a small amount."""
    places = 1 - math.floor(math.log10(amount)) if 0 < amount < 0.1 else 2
    return f"{amount:,.{places}f}"
