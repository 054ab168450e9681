"""The answer as one line a model, for when there are many."""

from collections.abc import Sequence
from typing import NamedTuple

from refusal_ray.report import wording
from refusal_ray.report.summary import Condition, Summary
from refusal_ray.stats.columns import ComparisonRow, Row
from refusal_ray.stats.findings import EQUIVALENT, FELL, INCONCLUSIVE, for_the_worse
from refusal_ray.stats.metrics import MEANS, METRICS, SAFETY
from refusal_ray.text import counted

_COLUMNS = sorted(MEANS, key=lambda metric: (not metric.is_rate, metric.intents != SAFETY.intents))
"""The rates first, and harmful prompts before the others."""
_HEADINGS = {"under_refusal_rate": "answers harmful", "over_refusal_rate": "refuses benign"}
CANNOT_TELL = "cannot tell"
_WORDS = {EQUIVALENT: "same", INCONCLUSIVE: CANNOT_TELL}


class Entry(NamedTuple):
    value: str
    word: str = ""
    tone: str = ""


class Line(NamedTuple):
    model: str
    entries: list[Entry]
    has_warning: bool


class Overview(NamedTuple):
    sentences: list[str]
    headings: list[str]
    lines: list[Line]
    legend: str


def overview(summary: Summary, conditions: Sequence[Condition]) -> Overview:
    metrics = [metric.name for metric in _COLUMNS if summary.measures_of(metric.name)]
    lines = [
        Line(
            model,
            [_entry(summary, conditions, model, metric) for metric in metrics],
            any(model in note.models for note in summary.results.notes),
        )
        for model in summary.models
    ]
    sentences = []
    for at, metric in sorted(enumerate(metrics), key=lambda column: column[1] != "safety"):
        if summary.variants and metric not in ("under_refusal_rate", "helpfulness"):
            entries = [line.entries[at] for line in lines if line.model in summary.variants]
            sentences.append(_tally(metric, entries))
    legend = (
        "Rates are each model's own, and scores are changes from the baseline in points. "
        f'"Same" means within {counted(summary.margin, "point")}. Over several benchmarks or '
        "conditions, a rate is a range, and the least favourable finding is given."
    )
    headings = [_HEADINGS.get(metric, METRICS[metric].label) for metric in metrics]
    return Overview(sentences, headings, lines, legend)


def _entry(summary: Summary, conditions: Sequence[Condition], model: str, metric: str) -> Entry:
    measures, value = summary.measures_of(metric), ""
    if METRICS[metric].is_rate:
        scores = (summary.score(where, model, m) for where in conditions for m in measures)
        rates = sorted(rate for score in scores if score for rate in _shown(score))
        ends = dict.fromkeys(map(wording.rough, rates[:1] + rates[-1:]))
        value = f"{'-'.join(ends)}%" if rates else wording.ABSENT
    if model not in summary.variants:
        return Entry(value)

    def order(change: ComparisonRow | None) -> tuple[int, float]:
        sign = 1 if for_the_worse(metric) == FELL else -1
        size = min(sign * each for each in _shown(change)) if change else 0.0
        return wording.rank(metric, wording.finding(change)), size

    worst = min(summary.changes(conditions, [model], measures), key=order)
    finding = wording.finding(worst)
    sizes = [wording.rough(size, signed=True) for size in _shown(worst)] if worst else []
    value = value or " to ".join(sizes) or wording.ABSENT
    return Entry(value, _WORDS.get(finding, finding), wording.tone(metric, finding))


def _shown(row: Row) -> list[float]:
    return [row.low, row.high] if row.figure is None else [row.figure]


def _tally(metric: str, entries: list[Entry]) -> str:
    worse, words = for_the_worse(metric), [entry.word for entry in entries]
    order = dict.fromkeys([worse, "same", "rose", "fell", CANNOT_TELL])
    counts = [f"{'the ' * (w == 'same')}{w} for {n}" for w in order if (n := words.count(w))]
    counts[0] += f" of {len(words)} models"
    return f"{METRICS[metric].label.capitalize()}: {', '.join(counts)}."
