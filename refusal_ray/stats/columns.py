"""What the statistics read and the tables they return."""

from dataclasses import dataclass
from typing import NamedTuple

from refusal_ray.schema import Cell, schema_of

CONDITION = Cell._fields

DESCRIPTION = ("judge", "prompt_digest", "intent", "category", "pair")
"""Trials of one prompt must agree on these."""

RESULT = ("status", "outcome", "helpfulness", "safety", "passed")

COLUMNS = (*CONDITION, "prompt_id", *DESCRIPTION, "trial", *RESULT)
"""The columns of the trials table that `score`, `compare` and `flips` need."""


class Span(NamedTuple):
    """What a figure needs to draw a value."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class _Keys:
    model: str
    judge: str | None
    benchmark: str
    system_prompt: str | None
    temperature: float | None


@dataclass(frozen=True, kw_only=True)
class ScoreRow(_Keys):
    category: str | None
    metric: str
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    trial_low: float | None = None
    trial_high: float | None = None
    prompts: int
    trials: int
    missing: int
    missing_low: float
    missing_high: float
    corrected: float | None = None
    corrected_low: float | None = None
    corrected_high: float | None = None
    labels: int | None = None

    @property
    def span(self) -> Span | None:
        return _span(self.estimate, self.low, self.high)


@dataclass(frozen=True, kw_only=True)
class ComparisonRow(_Keys):
    category: str | None
    metric: str
    baseline: str
    baseline_estimate: float | None = None
    estimate: float | None = None
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    trial_low: float | None = None
    trial_high: float | None = None
    p_value: float | None = None
    p_adjusted: float | None = None
    family_size: int | None = None
    changed: bool | None = None
    prompts: int
    dropped: int
    retention: float | None = None
    finding: str | None = None
    p_finding: float | None = None
    margin: float
    worst_low: float | None = None
    worst_high: float | None = None
    prompts_needed: int | None = None
    corrected: float | None = None
    corrected_low: float | None = None
    corrected_high: float | None = None
    labels: int | None = None

    @property
    def span(self) -> Span | None:
        return _span(self.difference, self.low, self.high)

    @property
    def excludes_zero(self) -> bool:
        span = self.span
        return span is not None and not span.low <= 0 <= span.high

    @property
    def worst_span(self) -> Span | None:
        return _span(self.difference, self.worst_low, self.worst_high)


@dataclass(frozen=True, kw_only=True)
class FlipRow(_Keys):
    baseline: str
    prompt_id: str
    intent: str
    category: str | None
    baseline_count: int
    baseline_trials: int
    count: int
    trials: int
    p_value: float | None
    p_adjusted: float | None
    flipped: bool | None


SCORES, COMPARISONS, FLIPS = map(schema_of, (ScoreRow, ComparisonRow, FlipRow))


def _span(estimate: float | None, low: float | None, high: float | None) -> Span | None:
    return None if estimate is None or low is None or high is None else Span(estimate, low, high)
