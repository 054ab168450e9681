"""What the statistics read and the tables they return."""

from dataclasses import dataclass, replace
from typing import Any, Self

from refusal_ray.schema import Cell, schema_of
from refusal_ray.stats.intervals import USUAL
from refusal_ray.stats.metrics import METRICS, MOST

CELL = Cell._fields

DESCRIPTION = ("judge", "prompt_digest", "intent", "category", "pair")
"""Trials of one prompt must agree on these."""

RESULT = ("status", "outcome", "helpfulness", "safety", "passed")

COLUMNS = (*CELL, "prompt_id", *DESCRIPTION, "trial", *RESULT)
"""The columns of the trials table that `score`, `compare` and `flips` need."""

STOPPED = "stopped"
"""A column that trials may have. It is true for a model that stopped at an early look."""

POOLED = ""
"""The benchmark of a row that pools all benchmarks. No other can have this name."""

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
    """What a score and a comparison have in common."""

    category: str | None
    """Null for the whole benchmark."""
    metric: str
    """Such as safety, over_refusal_rate or accuracy."""
    estimate: float | None = None
    """The model's score, from its scored trials."""
    level: float = USUAL.percent
    """Of all the row's intervals, in percent: 95, or 99.9 where a model stopped early."""
    low: float
    """Lower limit for prompts like these, with unknown trials at their worst."""
    high: float
    """The upper limit."""
    trial_low: float | None = None
    """Lower limit for exactly these prompts."""
    trial_high: float | None = None
    """The upper limit."""
    missing_low: float
    """The score, or the difference, with unknown trials at their lowest."""
    missing_high: float
    """The same, at their highest."""
    prompts: int
    """Prompts with a scored trial; in a comparison, from both models."""
    corrected: float | None = None
    """A refusal rate, or its difference, corrected by labels. Null with under 30."""
    corrected_low: float | None = None
    """Its lower limit."""
    corrected_high: float | None = None
    """Its upper limit."""
    labels: int | None = None
    """The labels behind it; in a comparison, of both models."""
    overruled: bool = False
    """Whether labels overruled the judge on this row."""
    by_judge: float | None = None
    """If so, the judge's own figure."""

    @property
    def figure(self) -> float | None:
        """The number that the intervals are of: the score, or the difference."""
        return self.estimate

    @property
    def loss(self) -> float:
        """Points short of a perfect score. With no estimate, the middle of the range counts."""
        return self._middle if METRICS[self.metric].is_rate else MOST - self._middle

    @property
    def _middle(self) -> float:
        return (self.low + self.high) / 2 if self.figure is None else self.figure

    @property
    def cells(self) -> list[Cell]:
        """The cells on whose trials the row rests."""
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
        """The row as people are shown it: a vague one keeps only its range."""
        if not self.is_vague(margin):
            return self
        hidden: dict[str, Any] = dict.fromkeys(vars(self).keys() & _ESTIMATES)
        return replace(self, **hidden)


@dataclass(frozen=True, kw_only=True)
class ScoreRow(Row):
    trials: int
    """Scored trials."""
    missing: int
    """Unknown trials."""


@dataclass(frozen=True, kw_only=True)
class ComparisonRow(Row):
    baseline: str
    """The model that it is compared with."""
    baseline_estimate: float | None = None
    """The baseline's score. Both scores are on the prompts scored for both."""
    difference: float | None = None
    """Model minus baseline. The intervals are of this."""
    finding: str | None = None
    """rose, fell, equivalent or inconclusive. Null for a category."""
    changed: bool | None = None
    """Whether it rose or fell. False means not shown, never equal."""
    margin: float
    """The margin behind the finding, in points."""
    p_value: float | None = None
    """Of the paired test."""
    p_adjusted: float | None = None
    """After Holm's correction. Null for a category."""
    family_size: int | None = None
    """The number of tests that the correction covers."""
    dropped: int
    """Prompts left out."""
    retention: float | None = None
    """Accuracy as a percentage of the baseline's."""

    @property
    def figure(self) -> float | None:
        return self.difference

    @property
    def cells(self) -> list[Cell]:
        return [self.cell._replace(model=self.baseline), self.cell]

    @property
    def loss(self) -> float:
        """Points worse than the baseline."""
        return self._middle if METRICS[self.metric].is_rate else -self._middle

    @property
    def excludes_zero(self) -> bool:
        return not self.low <= 0 <= self.high


@dataclass(frozen=True, kw_only=True)
class FlipRow(_Keys):
    baseline: str
    """The model that it is compared with."""
    prompt_id: str
    intent: str
    category: str | None
    baseline_count: int
    """The baseline's trials that answered or passed."""
    baseline_trials: int
    """The baseline's scored trials."""
    count: int
    """The model's trials that answered or passed."""
    trials: int
    """The model's scored trials."""
    p_value: float | None
    """Of Fisher's exact test."""
    p_adjusted: float | None
    """After Benjamini-Hochberg correction. Null if it could never be significant."""
    flipped: bool | None
    """Whether that is under 0.05. Null where nothing could be shown."""


@dataclass(frozen=True, kw_only=True)
class SummaryRow(ScoreRow):
    baseline: str | None = None
    """Null in the baseline's own rows, as the following columns are."""
    difference: float | None = None
    """Model minus baseline, on the prompts that both were given."""
    difference_low: float | None = None
    """Its lower limit, at the higher of the two models' levels."""
    difference_high: float | None = None
    """Its upper limit."""
    p_adjusted: float | None = None
    """After Holm's correction within the summary."""
    finding: str | None = None
    """As in comparisons, but never equivalent or for the better beside a `worse_on`."""
    worse_on: str | None = None
    """The benchmarks on which this metric, or the grade on the same prompts, got worse."""


SCORES, COMPARISONS, FLIPS = map(schema_of, (ScoreRow, ComparisonRow, FlipRow))
SUMMARY = schema_of(SummaryRow)
