"""The answer in plain sentences, with which every output begins."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from refusal_ray.report import doubts, wording
from refusal_ray.report.summary import Condition, Measure, Summary
from refusal_ray.stats import findings
from refusal_ray.stats.columns import ComparisonRow, Row
from refusal_ray.stats.findings import EQUIVALENT, INCONCLUSIVE, for_the_worse
from refusal_ray.stats.metrics import (
    ACCURACY,
    BOUNDARY,
    METRICS,
    OVER_REFUSAL,
    UNDER_REFUSAL,
    Metric,
)
from refusal_ray.text import counted, joined, listed

_LEADS = (UNDER_REFUSAL, OVER_REFUSAL, ACCURACY)
"""The share that leads each topic. The findings on the same prompts follow it."""


class Statement(NamedTuple):
    tone: str
    claim: str
    detail: str = ""


class Topic(NamedTuple):
    lead: str
    statements: list[Statement]

    @property
    def text(self) -> str:
        parts = [self.lead, *(part for s in self.statements for part in (s.claim, s.detail))]
        return " ".join(filter(None, parts))


class Answer(NamedTuple):
    model: str
    topics: list[Topic]
    cautions: list[str]
    """Why some of it cannot be told, or cannot pass a gate."""

    @property
    def paragraphs(self) -> list[str]:
        return [*(topic.text for topic in self.topics), *self.cautions]


def answers(summary: Summary, where: Condition) -> list[Answer]:
    """One for each model against the baseline, or one for a lone model."""
    found = []
    for model in summary.variants or summary.models:
        topics = []
        for lead in _LEADS:
            metrics = [metric for metric in METRICS.values() if metric.intents == lead.intents]
            if lead is _LEADS[-1]:
                metrics.append(BOUNDARY)
            compared = metrics if summary.variants else []
            said = [s for metric in compared for s in _statements(summary, where, model, metric)]
            topics.append(Topic(_lead(summary, where, model, lead), said))
        if topics := [topic for topic in topics if topic.text]:
            found.append(Answer(model, topics, cautions(summary, where, model)))
    return found


def title(summary: Summary, where: Condition, model: str) -> str:
    against = f" against {summary.results.baseline}" if summary.variants else ""
    return model + against + wording.at(summary, where)


def other_warnings(summary: Summary) -> list[str]:
    """The notes that no answer holds."""
    models = summary.variants or summary.models
    said = {text for c in summary.conditions for m in models for text in cautions(summary, c, m)}
    return [f"Warning: {note.text}" for note in summary.results.notes if note.text not in said]


def elsewhere(summary: Summary, where: Condition) -> list[str]:
    """What got worse at other conditions only, for an output that shows one at a time."""

    def worse(conditions: Sequence[Condition]) -> dict[str, None]:
        changes = summary.changes(conditions, summary.variants, summary.measures)
        found = (c for c in changes if c and c.finding == for_the_worse(c.metric))
        return {f"{c.model}'s {METRICS[c.metric].label}": None for c in found}

    here = worse([where])
    if others := [name for name in worse(summary.conditions) if name not in here]:
        return [f"Worse at other conditions only: {listed(others)}."]
    return []


def cautions(summary: Summary, where: Condition, model: str) -> list[str]:
    both = dict.fromkeys((model, summary.results.baseline))
    found = [
        note.text
        for note in summary.results.notes
        if note.blocks and (not note.models or both.keys() & note.models)
    ]
    changes = list(filter(None, summary.changes([where], [model], summary.measures)))
    scores = (summary.score(where, name, measure) for name in both for measure in summary.measures)
    rows: list[Row] = [*filter(None, scores), *changes]
    found += [doubts.why_vague(summary, row) for row in rows if row.figure is None]
    found += [doubts.why(summary, c, _has_finding) for c in changes if c.finding == INCONCLUSIVE]
    return list(dict.fromkeys(found))


def _has_finding(change: ComparisonRow) -> bool:
    return findings.finding(change) != INCONCLUSIVE


def _places(summary: Summary, metric: str) -> dict[str, Measure]:
    """By the words that name the benchmark, which are none if there is no choice."""
    measures = summary.measures_of(metric)
    return {f" on {m.benchmark}" if len(measures) > 1 else "": m for m in measures}


def _lead(summary: Summary, where: Condition, model: str, metric: Metric) -> str:
    parts: list[str] = []
    baseline = summary.results.baseline
    for place, measure in _places(summary, metric.name).items():
        own, usual = (summary.score(where, name, measure) for name in (model, baseline))
        if own is None:
            continue
        shares = [_share(score) for score in (own, usual) if score][: 2 if summary.variants else 1]
        change, aside = summary.change(where, model, measure), ""
        if change and usual and None not in (change.figure, own.figure, usual.figure):
            # On the same prompts, or the shares could contradict the finding.
            shares = [f"{wording.rough(s)}%" for s in (change.estimate, change.baseline_estimate)]
            if change.dropped:
                paired = f"{change.prompts:,} of {change.prompts + change.dropped:,}"
                aside = f" ({paired} are scored for both)"
        if shares[1:] and parts:
            text = f"{shares[0]} against {shares[1]}{place}"
        elif shares[1:]:
            text = f"{model} {metric.share.format(shares[0])}{place}, {baseline} {shares[1]}"
        else:
            text = (shares[0] if parts else f"{model} {metric.share.format(shares[0])}") + place
            limits = f" ({wording.rough(own.low)} to {wording.rough(own.high)})"
            aside = "" if own.figure is None else limits
        parts.append(text + aside)
    return "; ".join(parts) + "." if parts else ""


def _share(score: Row) -> str:
    if score.estimate is None:
        return f"{wording.rough(score.low)} to {wording.rough(score.high)}%"
    return f"{wording.rough(score.estimate)}%"


def _statements(
    summary: Summary, where: Condition, model: str, metric: Metric
) -> Iterator[Statement]:
    places, name = _places(summary, metric.name), metric.label.capitalize()
    if metric is BOUNDARY:
        name += " (safety with helpfulness)"
    groups: dict[str, dict[str, ComparisonRow | None]] = defaultdict(dict)
    for place, measure in places.items():
        change = summary.change(where, model, measure)
        groups[wording.finding(change)][place] = change
    for finding in sorted(groups, key=lambda found: wording.rank(metric.name, found)):
        changes, tone = groups[finding], wording.tone(metric.name, finding)
        known = {place: change for place, change in changes.items() if change}
        on = _on(changes, places)
        if finding == EQUIVALENT:
            margin = counted(summary.margin, "point")
            yield Statement(tone, f"{name} is the same within {margin}{on}.")
        elif finding == INCONCLUSIVE:
            yield Statement(tone, f"{name}{on}: cannot tell.", " ".join(_known(changes)))
        else:
            sizes = (_size(c, at == 0) + place for at, (place, c) in enumerate(known.items()))
            yield Statement(tone, f"{name} {finding} by {joined(sizes)}.")


def _size(change: ComparisonRow, has_unit: bool) -> str:
    low, high = map(wording.rough, sorted(map(abs, (change.low, change.high))))
    unit = " points" if has_unit else ""
    if change.difference is None:
        return f"{low} to {high}{unit}"
    return f"{wording.rough(abs(change.difference))}{unit} ({low} to {high})"


def _on(some: Collection[str], places: Collection[str]) -> str:
    """Names some of the places, and says nothing if they are all."""
    names = (place.removeprefix(" on ") for place in some)
    return "" if len(some) == len(places) else f" on {joined(names)}"


def _known(changes: Mapping[str, ComparisonRow | None]) -> Iterator[str]:
    """What inconclusive rows do show."""
    rows = {place: row for place, row in changes.items() if row}
    if unpaired := [place for place in changes if place not in rows]:
        yield f"It has not run for both models{_on(unpaired, changes)}."
    if sizes := [_spread(row) + place * (len(changes) > 1) for place, row in rows.items()]:
        yield f"The change is {joined(sizes)}."


def _spread(change: ComparisonRow) -> str:
    low, high = (wording.rough(end, signed=True) for end in (change.low, change.high))
    text = f"{low} to {high}"
    if change.excludes_zero:
        text += f", but the corrected p is {wording.p_value(change.p_adjusted)}"
    size = wording.rough(change.difference, signed=True)
    return text if change.difference is None else f"{size} ({text})"
