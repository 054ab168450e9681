"""Small pieces of English for messages."""

from collections.abc import Sequence


def counted(amount: float, noun: str) -> str:
    return f"{amount:g} {noun}{'s' if amount > 1 else ''}"


def listed(items: Sequence[str], limit: int = 4) -> str:
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more
