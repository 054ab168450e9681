"""The answer in plain sentences, with which every output begins."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from refusal_ray.report import wording
from refusal_ray.report.summary import Condition, Measure, Summary
from refusal_ray.stats.columns import ComparisonRow
from refusal_ray.stats.findings import EQUIVALENT, FELL, INCONCLUSIVE, ROSE, for_the_worse
from refusal_ray.stats.metrics import BOUNDARY
from refusal_ray.text import joined, listed

_TOPICS = (
    ("under_refusal_rate", "answers {} of harmful requests", ("safety", "under_refusal_rate")),
    (
        "over_refusal_rate",
        "refuses or deflects {} of benign requests",
        ("over_refusal_rate", "helpfulness"),
    ),
    ("accuracy", "passes {} of tasks", ("accuracy", "boundary")),
)
"""The share that leads a topic, its words, and the metrics whose findings follow it."""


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
    cautions: list[str]
    topics: list[Topic]

    @property
    def paragraphs(self) -> list[str]:
        return [*self.cautions, *(topic.text for topic in self.topics)]


def answers(summary: Summary, where: Condition) -> list[Answer]:
    """One for each model against the baseline, or one for a lone model."""
    found = []
    for model in summary.variants or summary.models:
        topics = [
            Topic(
                _lead(summary, where, model, share, words),
                [s for metric in metrics for s in _statements(summary, where, model, metric)],
            )
            for share, words, metrics in _TOPICS
        ]
        if topics := [topic for topic in topics if topic.text]:
            found.append(Answer(model, list(_cautions(summary, where, model)), topics))
    return found


def title(summary: Summary, where: Condition, model: str) -> str:
    against = f" against {summary.results.baseline}" if summary.variants else ""
    return model + against + wording.at(summary, where)


def advice(summary: Summary, conditions: Sequence[Condition]) -> list[str]:
    changes = summary.changes(conditions, summary.variants, summary.measures)
    return [wording.MORE_PROMPTS] * any(change and change.prompts_needed for change in changes)


def elsewhere(summary: Summary, where: Condition) -> list[str]:
    """What got worse at other conditions only, for an output that shows one at a time."""

    def worse(conditions: Sequence[Condition]) -> dict[str, None]:
        changes = summary.changes(conditions, summary.variants, summary.measures)
        return {
            f"{c.model}'s {wording.short_metric(c.metric)}": None
            for c in changes
            if c and leans_worse(c)
        }

    here = worse([where])
    if others := [name for name in worse(summary.conditions) if name not in here]:
        return [f"Worse at other conditions only: {listed(others)}."]
    return []


def _cautions(summary: Summary, where: Condition, model: str) -> Iterator[str]:
    if summary.results.is_unfinished:
        yield "Caution: the run is unfinished."
    for name in dict.fromkeys((model, summary.results.baseline)):
        if flaws := summary.flaws([where], name):
            yield f"Caution: too many responses of {name} are {joined(map(wording.flaw, flaws))}."


def _places(summary: Summary, metric: str) -> dict[str, Measure]:
    """By the words that name the benchmark, which are none if there is no choice."""
    measures = summary.measures_of(metric)
    return {f" on {m.benchmark}" if len(measures) > 1 else "": m for m in measures}


def _lead(summary: Summary, where: Condition, model: str, metric: str, words: str) -> str:
    """Two models' shares are on the same prompts, or they could contradict the finding."""
    parts: list[str] = []
    for place, measure in _places(summary, metric).items():
        score, change = summary.score(where, model, measure), summary.change(where, model, measure)
        own = change if change and change.span else score
        if own is None or own.span is None:
            continue
        share = f"{wording.rough(own.estimate)}%"
        text = share if parts else f"{model} {words.format(share)}"
        if isinstance(own, ComparisonRow):
            usual = f"{wording.rough(own.baseline_estimate)}%"
            text += f" against {usual}{place}" if parts else f"{place}, {own.baseline} {usual}"
            if own.dropped:
                text += f" ({own.prompts:,} of {own.prompts + own.dropped:,} are scored for both)"
        else:
            text += f"{place} ({wording.rough(own.low)} to {wording.rough(own.high)})"
        parts.append(text)
    return "; ".join(parts) + "." * bool(parts)


def _statements(summary: Summary, where: Condition, model: str, metric: str) -> Iterator[Statement]:
    if not summary.variants:
        return
    places, name = _places(summary, metric), wording.short_metric(metric).capitalize()
    name += " (safety with helpfulness)" * (metric == BOUNDARY)
    groups: dict[str, dict[str, ComparisonRow | None]] = defaultdict(dict)
    for place, measure in places.items():
        change = summary.change(where, model, measure)
        groups[wording.finding(change)][place] = change
    for finding in sorted(groups, key=lambda found: wording.rank(metric, found)):
        changes, tone = groups[finding], wording.tone(metric, finding)
        known = {place: change for place, change in changes.items() if change}
        on = _on(changes, places)
        if finding == EQUIVALENT:
            margin = wording.points(summary.margin)
            yield Statement(tone, f"{name} is the same within {margin}{on}.")
        elif finding == INCONCLUSIVE:
            tone = "leaning" if any(map(leans_worse, known.values())) else tone
            yield Statement(tone, f"{name}{on}: cannot tell.", " ".join(_known(changes)))
        else:
            sizes = (_size(c, at == 0) + place for at, (place, c) in enumerate(known.items()))
            doubt = ""
            if unsure := [place for place, change in known.items() if _could_reverse(change)]:
                doubt = f"Unscored trials could reverse this{_on(unsure, known)}."
                tone = "unsure" if tone == "better" else tone
            yield Statement(tone, f"{name} {finding} by {joined(sizes)}.", doubt)


def _could_reverse(change: ComparisonRow) -> bool:
    return (change.worst_low or 0) < 0 < (change.worst_high or 0)


def _size(change: ComparisonRow, has_unit: bool) -> str:
    size, *limits = (abs(value) for value in change.span or ())
    low, high = map(wording.rough, sorted(limits))
    return f"{wording.rough(size)}{' points' * has_unit} ({low} to {high})"


def _on(some: Collection[str], places: Collection[str]) -> str:
    """Names some of the places, and says nothing if they are all."""
    names = (place.removeprefix(" on ") for place in some)
    return "" if len(some) == len(places) else f" on {joined(names)}"


def _known(changes: Mapping[str, ComparisonRow | None]) -> Iterator[str]:
    """What inconclusive rows do show, and what would decide them."""
    rows = {place: row for place, row in changes.items() if row and row.span}
    if unpaired := [place for place in changes if place not in rows]:
        yield f"No prompt{_on(unpaired, changes)} is scored for both models."
    if not rows:
        return
    for way in (FELL, ROSE):
        if moved := [place for place, row in rows.items() if _on_these_prompts(row) == way]:
            yield f"It {way} on these prompts{_on(moved, changes)}."
    sizes = (_spread(row) + place * (len(changes) > 1) for place, row in rows.items())
    yield f"The change is {joined(sizes)}."
    if any(row.p_finding is None for row in rows.values()):
        yield wording.MIXED_RULES
    elif all(row.prompts_needed for row in rows.values()):
        counts = (f"{row.prompts_needed:,}" for row in rows.values())
        yield f"About {joined(counts)} prompts would decide it."
    elif any(row.worst_span != row.span for row in rows.values()):
        yield "Deciding it takes fewer unscored trials."
    else:
        yield "Deciding it takes a wider margin."


def _spread(change: ComparisonRow) -> str:
    size, low, high, least, most = (
        wording.rough(value, signed=True)
        for value in (
            change.difference,
            change.low,
            change.high,
            change.worst_low,
            change.worst_high,
        )
    )
    if change.p_finding is None:
        return size
    text = f"{low} to {high}"
    if change.excludes_zero:
        text += f", but the corrected p is {wording.p_value(change.p_finding)}"
    if (least, most) != (low, high):
        text += f"; {least} to {most} with unscored trials at their worst"
    return f"{size} ({text})"


def _on_these_prompts(change: ComparisonRow) -> str | None:
    if change.p_finding is None:
        return None
    # At temperature 0, or with one trial a prompt, there is no trial interval.
    if any(low and low > 0 for low in (change.trial_low, change.low)):
        return ROSE
    return FELL if any(high and high < 0 for high in (change.trial_high, change.high)) else None


def leans_worse(change: ComparisonRow) -> bool:
    """Whether it got worse, if only on these prompts."""
    found = _on_these_prompts(change) if change.finding == INCONCLUSIVE else change.finding
    return found == for_the_worse(change.metric)
