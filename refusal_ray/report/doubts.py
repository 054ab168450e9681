"""Why a run cannot tell: one sentence, with the cause and its remedy."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from refusal_ray.report.summary import Summary
from refusal_ray.stats.columns import ComparisonRow, Row
from refusal_ray.stats.metrics import METRICS
from refusal_ray.unknowns import Cause

MORE_PROMPTS = "There are too few prompts to tell: add more, as suite=standard with no limit does."
MORE_LABELS = "The labels leave it open: label more responses, and skip few."
NOTHING_SHARED = "The two models were given no prompt in common: run both on the same ones."


def why_vague(summary: Summary, row: Row) -> str:
    """For a row that shows only its range."""
    if row.is_void:
        return summary.note("overruled")
    return _unknown_trials(summary, row) or (MORE_LABELS if row.overruled else NOTHING_SHARED)


def why(summary: Summary, row: ComparisonRow, decides: Callable[[ComparisonRow], bool]) -> str:
    """For a row that leaves a question open. `decides` asks it of the row's interval alone."""
    if row.difference is None or row.is_vague(summary.margin):
        return why_vague(summary, row)
    if row.overruled or decides(row):
        return MORE_LABELS
    had_all_been_scored = replace(
        row,
        low=row.low + row.difference - row.missing_low,
        high=row.high + row.difference - row.missing_high,
        p_adjusted=row.p_adjusted if row.excludes_zero else 0.0,
    )
    if decides(had_all_been_scored):
        return _unknown_trials(summary, row) or MORE_PROMPTS
    return MORE_PROMPTS


def _unknown_trials(summary: Summary, row: Row) -> str | None:
    """The note on the main cause of a row's unknown trials."""
    causes = Counter[Cause]()
    for cell in row.cells:
        for (intent, cause), amount in sorted(summary.results.coverage[cell].causes.items()):
            if intent in METRICS[row.metric].intents:
                causes[cause] += amount
    return summary.note(causes.most_common(1)[0][0].code) if causes else None
