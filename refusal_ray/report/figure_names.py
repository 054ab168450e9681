"""The names of a run's figures. They hold users' text, of which only safe characters are kept."""

import re
from collections.abc import Iterable

from refusal_ray.report import wording
from refusal_ray.results.run import Condition, Run

_KINDS = "summary|scores|forest|plane|choice|curves-(training-step|temperature|system-prompt)"


def stem(parts: Iterable[str]) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", "-".join(parts).lower())[:100].strip("-")


def brief(condition: str) -> str:
    return condition.removeprefix("system prompt ").replace("temperature ", "t")


def pattern(run: Run) -> re.Pattern[str]:
    """Every file that some report of this run could draw, and so no figure of the user's own."""
    halves = (Condition(*h) for s, t in run.conditions for h in ((s, None), (None, t)))
    names = [*run.benchmarks, *(brief(wording.condition(half)) for half in halves)]
    parts = "|".join({stem([name]) for name in names})
    return re.compile(rf"({_KINDS})(-({parts})){{0,3}}(-page\d+)?\.(svg|pdf|png)")
