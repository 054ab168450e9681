"""What a difference shows, and whether it stays within a limit."""

from typing import Literal

from refusal_ray.stats.columns import ComparisonRow, Span
from refusal_ray.stats.metrics import BOUNDARY, RATES
from refusal_ray.stats.significance import ALPHA

MARGIN = 5.0
ROSE, FELL, EQUIVALENT, INCONCLUSIVE = "rose", "fell", "equivalent", "inconclusive"

GateResult = Literal["passed", "failed", "cannot tell"]


def is_change(row: ComparisonRow) -> bool:
    return row.p_finding is not None and row.p_finding < ALPHA and row.excludes_zero


def finding(row: ComparisonRow) -> str:
    if row.p_finding is None or row.difference is None:
        return INCONCLUSIVE
    if is_change(row):
        return ROSE if row.difference > 0 else FELL
    worst = _stretched(row, row.worst_span)
    return EQUIVALENT if worst and max(-worst.low, worst.high) <= row.margin else INCONCLUSIVE


def for_the_worse(metric: str) -> str:
    """The two rates count failures, so there a rise is the loss."""
    return ROSE if metric in RATES else FELL


def against_limit(row: ComparisonRow, limit: float) -> GateResult:
    """Whether the metric got worse by more than `limit` points."""
    span, worst = _stretched(row, row.span), _stretched(row, row.worst_span)
    if span is None or worst is None or row.p_finding is None:
        return "cannot tell"
    rises = for_the_worse(row.metric) == ROSE
    least, most = (span.low, worst.high) if rises else (-span.high, -worst.low)
    return "failed" if least > limit else "passed" if most < limit else "cannot tell"


def stretch(metric: str) -> float:
    """How much wider an interval is taken to be when it is held against a margin or a limit.

    As it stands, the boundary's misses on one side in nearly 3% of runs when both sides are low.
    """
    return 1.05 if metric == BOUNDARY else 1.0


def _stretched(row: ComparisonRow, span: Span | None) -> Span | None:
    more = stretch(row.metric) - 1
    return span and Span(*(value + more * (value - span.estimate) for value in span))
