"""The answer as one line a model, for when there are many."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from refusal_ray.report import wording
from refusal_ray.results.run import Condition, Run
from refusal_ray.stats.columns import ComparisonRow, Row
from refusal_ray.stats.findings import EQUIVALENT, INCONCLUSIVE, for_the_worse
from refusal_ray.stats.metrics import (
    HELPFULNESS,
    MEANS,
    METRICS,
    OVER_REFUSAL,
    SAFETY,
    UNDER_REFUSAL,
    Metric,
)
from refusal_ray.text import ABSENT, rough

CANNOT_TELL = "cannot tell"
_WORDS = {EQUIVALENT: "same", INCONCLUSIVE: CANNOT_TELL}
_HEADINGS = {UNDER_REFUSAL: "answers harmful", OVER_REFUSAL: "refuses benign"}


class Reading(NamedTuple):
    """One model on one metric."""

    value: str
    finding: str = ""
    tone: str = ""

    @property
    def text(self) -> str:
        return f"{self.value} {self.finding}".strip()


class ModelRow(NamedTuple):
    model: str
    cells: list[Reading]
    has_warning: bool


class Overview(NamedTuple):
    sentences: list[str]
    headings: list[str]
    rows: list[ModelRow]
    legend: str


def overview(run: Run, conditions: Sequence[Condition]) -> Overview:
    metrics = [metric for metric in MEANS if run.measures_of(metric.name)]
    # The rates come first, and harmful prompts before the others.
    metrics.sort(key=lambda metric: (not metric.is_rate, metric.intents != SAFETY.intents))
    readings = {(n, m): _reading(run, conditions, n, m) for n, m in product(run.models, metrics)}
    warned = {model for note in run.notes for model in note.models}
    rows = [ModelRow(n, [readings[n, m] for m in metrics], n in warned) for n in run.models]
    sentences = [
        _tally(metric, [readings[model, metric].finding for model in run.variants])
        for metric in _tallied(metrics)
        if run.variants
    ]
    legend = (
        "Rates are each model's own, and scores are changes from the baseline in points. "
        f'"Same" means within {wording.margin(run)}. Over several benchmarks or '
        "conditions, a rate is a range, and the least favourable finding is given."
    )
    return Overview(sentences, [_HEADINGS.get(m, m.label) for m in metrics], rows, legend)


def _tallied(metrics: Sequence[Metric]) -> list[Metric]:
    """The metrics that get a sentence: one for harmful prompts first, and one for benign ones."""
    lead = SAFETY if SAFETY in metrics else UNDER_REFUSAL
    others = (m for m in metrics if m not in (SAFETY, UNDER_REFUSAL, HELPFULNESS))
    return [metric for metric in (lead, *others) if metric in metrics]


def _reading(run: Run, conditions: Sequence[Condition], model: str, metric: Metric) -> Reading:
    places = list(product(conditions, run.measures_of(metric.name)))
    value = ""
    if metric.is_rate:
        scores = (run.score(where, model, measure) for where, measure in places)
        rates = [rate for score in scores if score for rate in _figure_or_range(score)]
        ends = dict.fromkeys([rough(min(rates)), rough(max(rates))]) if rates else {}
        value = f"{'-'.join(ends)}%" if rates else ABSENT
    if model == run.baseline:
        return Reading(value)
    worst = min((run.change(where, model, measure) for where, measure in places), key=_favour)
    if not metric.is_rate:
        sizes = _figure_or_range(worst) if worst else []
        value = " to ".join(rough(size, signed=True) for size in sizes) or ABSENT
    change = wording.change(worst)
    return Reading(value, _WORDS.get(change.finding, change.finding), change.tone)


def _favour(row: ComparisonRow | None) -> tuple[int, float]:
    """A key that sorts the least favourable finding first, and within it the largest loss."""
    gain = 0.0
    if row:
        sizes = _figure_or_range(row)
        gain = -max(sizes) if METRICS[row.metric].is_rate else min(sizes)
    return wording.TONES.index(wording.change(row).tone), gain


def _figure_or_range(row: Row) -> list[float]:
    return [row.low, row.high] if row.figure is None else [row.figure]


def _tally(metric: Metric, findings: list[str]) -> str:
    """Such as "Safety: fell for 1 of 3 models, the same for 2." """
    counts = []
    for finding in dict.fromkeys([for_the_worse(metric.name), "same", "rose", "fell", CANNOT_TELL]):
        if amount := findings.count(finding):
            counts.append(f"{'the same' if finding == 'same' else finding} for {amount}")
    counts[0] += f" of {len(findings)} models"
    return f"{metric.label.capitalize()}: {', '.join(counts)}."
