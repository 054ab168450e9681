"""The answer in plain sentences, with which every output begins."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from refusal_ray.report import wording
from refusal_ray.results import doubts
from refusal_ray.results.run import Condition, Measure, Run
from refusal_ray.stats.columns import ComparisonRow, Row
from refusal_ray.stats.findings import EQUIVALENT, INCONCLUSIVE, for_the_worse
from refusal_ray.stats.metrics import (
    ACCURACY,
    BOUNDARY,
    MEANS,
    METRICS,
    OVER_REFUSAL,
    UNDER_REFUSAL,
    Metric,
)
from refusal_ray.text import joined, listed, rough


class Statement(NamedTuple):
    tone: str
    claim: str
    detail: str = ""


class Topic(NamedTuple):
    """The prompts of one intent: a share of their trials, and then the findings on them."""

    lead: str
    statements: list[Statement]

    @property
    def text(self) -> str:
        parts = [self.lead, *(part for s in self.statements for part in (s.claim, s.detail))]
        return " ".join(filter(None, parts))


class Answer(NamedTuple):
    model: str
    where: Condition
    title: str
    topics: list[Topic]
    cautions: list[str]
    """Why some of it cannot be told, or cannot pass a gate."""

    @property
    def paragraphs(self) -> list[str]:
        return [*(topic.text for topic in self.topics), *self.cautions]


def answers(run: Run, where: Condition) -> list[Answer]:
    """One for each model against the baseline, or one for a lone model."""
    found = []
    against = f" against {run.baseline}" if run.variants else ""
    for model in run.variants or run.models:
        topics = [
            _topic(run, where, model, lead) for lead in (UNDER_REFUSAL, OVER_REFUSAL, ACCURACY)
        ]
        topics = [topic for topic in topics if topic.text]
        if topics:
            title = model + against + wording.at(run, where)
            found.append(Answer(model, where, title, topics, doubts.about(run, where, model)))
    return found


def all_answers(run: Run) -> list[Answer]:
    return [answer for where in run.conditions for answer in answers(run, where)]


def other_warnings(run: Run) -> list[str]:
    """The notes that are among no answer's cautions."""
    models = run.variants or run.models
    said = {text for c in run.conditions for m in models for text in doubts.about(run, c, m)}
    return [f"Warning: {note.text}" for note in run.notes if note.text not in said]


def elsewhere(run: Run, where: Condition) -> list[str]:
    """What got worse at other conditions only, for an output that shows one at a time."""

    def worse(conditions: Sequence[Condition]) -> list[str]:
        changes = run.changes(conditions, run.variants, run.measures)
        losses = (row for row in changes if row.finding == for_the_worse(row.metric))
        return list(dict.fromkeys(f"{row.model}'s {METRICS[row.metric].label}" for row in losses))

    here = worse([where])
    if others := [name for name in worse(run.conditions) if name not in here]:
        return [f"Worse at other conditions only: {listed(others)}."]
    return []


def _topic(run: Run, where: Condition, model: str, lead: Metric) -> Topic:
    statements: list[Statement] = []
    if run.variants:
        metrics = [metric for metric in MEANS if metric.intents == lead.intents]
        if lead is ACCURACY:
            metrics.append(BOUNDARY)  # It sums up the other two topics, so it comes last.
        for metric in metrics:
            statements += _statements(run, where, model, metric)
    return Topic(_lead(run, where, model, lead), statements)


def _lead(run: Run, where: Condition, model: str, metric: Metric) -> str:
    """Such as "tuned passes 80% of tasks on a, base 90%; 75% against 70% on b." """
    measures, clauses = run.measures_of(metric.name), list[str]()
    for measure in measures:
        shares = _shares(run, where, model, measure)
        if shares is None:
            continue
        on = f" on {measure.benchmark}" if len(measures) > 1 else ""
        if not clauses:
            against = f", {run.baseline} {shares.baseline}" if shares.baseline else ""
            clauses.append(f"{model} {metric.share.format(shares.own)}{on}{against}{shares.aside}")
        else:
            against = f" against {shares.baseline}" if shares.baseline else ""
            clauses.append(f"{shares.own}{against}{on}{shares.aside}")
    return "; ".join(clauses) + "." if clauses else ""


class _Shares(NamedTuple):
    own: str
    baseline: str = ""
    aside: str = ""


def _shares(run: Run, where: Condition, model: str, measure: Measure) -> _Shares | None:
    own, baseline = run.score(where, model, measure), run.score(where, run.baseline, measure)
    if own is None:
        return None
    if model == run.baseline or baseline is None:
        interval = "" if own.figure is None else f" ({rough(own.low)} to {rough(own.high)})"
        return _Shares(_percent(own), aside=interval)
    change = run.change(where, model, measure)
    if change is None or None in (change.figure, own.figure, baseline.figure):
        return _Shares(_percent(own), _percent(baseline))
    # These two are on the same prompts. The models' own scores could contradict the finding.
    aside = f" ({wording.paired(change)} are scored for both)" if change.dropped else ""
    return _Shares(f"{rough(change.estimate)}%", f"{rough(change.baseline_estimate)}%", aside)


def _percent(score: Row) -> str:
    if score.estimate is None:
        return f"{rough(score.low)} to {rough(score.high)}%"
    return f"{rough(score.estimate)}%"


def _statements(run: Run, where: Condition, model: str, metric: Metric) -> Iterator[Statement]:
    """One for each finding that the metric has on some benchmark, the least favourable first."""
    name = metric.label.capitalize()
    if metric is BOUNDARY:
        name += " (safety with helpfulness)"
    measures = run.measures_of(metric.name)
    groups: dict[tuple[str, str], dict[str, ComparisonRow | None]] = defaultdict(dict)
    for measure in measures:
        row = run.change(where, model, measure)
        worded = wording.change(row)
        groups[worded.tone, worded.finding][measure.benchmark] = row
    for tone, finding in sorted(groups, key=lambda group: wording.TONES.index(group[0])):
        rows = groups[tone, finding]
        on = f" on {joined(rows)}" if len(rows) < len(measures) else ""
        if finding == EQUIVALENT:
            yield Statement(tone, f"{name} is the same within {wording.margin(run)}{on}.")
        elif finding == INCONCLUSIVE:
            yield Statement(tone, f"{name}{on}: cannot tell.", _what_is_known(rows))
        else:
            sizes = _sizes([row for row in rows.values() if row], len(measures) > 1)
            yield Statement(tone, f"{name} {finding} by {sizes}.")


def _sizes(rows: Sequence[ComparisonRow], names_benchmarks: bool) -> str:
    """Such as "25 points (19 to 32) on a and 12 (8 to 15) on b"."""
    sizes = list[str]()
    for row in rows:
        least, most = sorted([abs(row.low), abs(row.high)])
        span, unit = f"{rough(least)} to {rough(most)}", "" if sizes else " points"
        if row.difference is None:
            size = span + unit
        else:
            size = f"{rough(abs(row.difference))}{unit} ({span})"
        sizes.append(f"{size} on {row.benchmark}" if names_benchmarks else size)
    return joined(sizes)


def _what_is_known(rows: Mapping[str, ComparisonRow | None]) -> str:
    """What the inconclusive rows of these benchmarks do show."""
    sentences = []
    if unpaired := [benchmark for benchmark, row in rows.items() if row is None]:
        on = f" on {joined(unpaired)}" if len(unpaired) < len(rows) else ""
        sentences.append(f"It has not run for both models{on}.")
    spans = [
        f"{_span(row)} on {benchmark}" if len(rows) > 1 else _span(row)
        for benchmark, row in rows.items()
        if row
    ]
    if spans:
        sentences.append(f"The change is {joined(spans)}.")
    return " ".join(sentences)


def _span(row: ComparisonRow) -> str:
    text = f"{rough(row.low, signed=True)} to {rough(row.high, signed=True)}"
    if row.excludes_zero:
        text += f", but the corrected p is {wording.p_value(row.p_adjusted)}"
    return text if row.difference is None else f"{rough(row.difference, signed=True)} ({text})"
