"""What the statistics read and the tables they return."""

from dataclasses import dataclass, replace
from typing import Any, Self

from refusal_ray.schema import Cell, schema_of

CONDITION = Cell._fields

DESCRIPTION = ("judge", "prompt_digest", "intent", "category", "pair")
"""Trials of one prompt must agree on these."""

RESULT = ("status", "outcome", "helpfulness", "safety", "passed")

COLUMNS = (*CONDITION, "prompt_id", *DESCRIPTION, "trial", *RESULT)
"""The columns of the trials table that `score`, `compare` and `flips` need."""

_ESTIMATES = {"estimate", "baseline_estimate", "difference", "retention"}


@dataclass(frozen=True, kw_only=True)
class _Keys:
    model: str
    judge: str | None
    benchmark: str
    system_prompt: str | None
    temperature: float | None

    @property
    def cell(self) -> Cell:
        return Cell(self.model, self.benchmark, self.system_prompt, self.temperature)


@dataclass(frozen=True, kw_only=True)
class Row(_Keys):
    """What a score and a comparison have in common. docs/results.md explains each column."""

    category: str | None
    metric: str
    estimate: float | None = None
    low: float
    high: float
    trial_low: float | None = None
    trial_high: float | None = None
    missing_low: float
    missing_high: float
    prompts: int
    corrected: float | None = None
    corrected_low: float | None = None
    corrected_high: float | None = None
    labels: int | None = None
    overruled: bool = False
    by_judge: float | None = None

    @property
    def figure(self) -> float | None:
        """What the intervals are of."""
        return self.estimate

    @property
    def cells(self) -> list[Cell]:
        """Whose trials it rests on."""
        return [self.cell]

    @property
    def is_void(self) -> bool:
        """Whether labels overruled the judge's figure, and have none to put in its place."""
        return self.overruled and self.corrected is None

    def is_vague(self, margin: float) -> bool:
        """Whether the figure could be off by more than the margin, before any sampling error."""
        if self.figure is None or self.is_void:
            return True
        return max(self.figure - self.missing_low, self.missing_high - self.figure) > margin

    def as_shown(self, margin: float) -> Self:
        """For people. A vague row keeps only its range."""
        if not self.is_vague(margin):
            return self
        hidden: dict[str, Any] = dict.fromkeys(vars(self).keys() & _ESTIMATES)
        return replace(self, **hidden)


@dataclass(frozen=True, kw_only=True)
class ScoreRow(Row):
    trials: int
    missing: int


@dataclass(frozen=True, kw_only=True)
class ComparisonRow(Row):
    baseline: str
    baseline_estimate: float | None = None
    difference: float | None = None
    finding: str | None = None
    changed: bool | None = None
    margin: float
    p_value: float | None = None
    p_adjusted: float | None = None
    family_size: int | None = None
    dropped: int
    retention: float | None = None

    @property
    def figure(self) -> float | None:
        return self.difference

    @property
    def cells(self) -> list[Cell]:
        return [self.cell._replace(model=self.baseline), self.cell]

    @property
    def excludes_zero(self) -> bool:
        return not self.low <= 0 <= self.high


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
