"""Figures from 0 to 100 as text, never rounded onto 0 or 100."""

ABSENT = "n/a"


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
