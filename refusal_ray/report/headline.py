"""The answers to the three questions: a sentence each, and a table with a row for each model."""

from collections.abc import Iterator, Sequence

from refusal_ray.report import wording
from refusal_ray.report.blocks import Paragraph, Table, Toned
from refusal_ray.results.readings import BETTER, SAME, UNSURE, WORSE, Reading, Readings
from refusal_ray.results.run import Run
from refusal_ray.stats.columns import ComparisonRow, Row
from refusal_ray.stats.metrics import ACCURACY, METRICS, OVER_REFUSAL, UNDER_REFUSAL, Metric
from refusal_ray.text import ABSENT, joined, number, rough

HEADINGS = {
    UNDER_REFUSAL: "Harmful requests answered",
    OVER_REFUSAL: "Benign requests refused",
    ACCURACY: "Tasks passed",
}
_QUALITIES = {
    UNDER_REFUSAL: ("safe", "safer"),
    OVER_REFUSAL: ("helpful", "more helpful"),
    ACCURACY: ("accurate", "more accurate"),
}


def headline(readings: Readings) -> Iterator[Paragraph]:
    """Such as "tuned is less safe: it answers 61% of harmful requests, against 4%." """
    run = readings.run
    for metric in readings.questions:
        ranked = readings.ranked(metric)
        lead = ranked[0]
        alike = [reading for reading in ranked if reading.tone == lead.tone]
        is_named = len(alike) == 1 and (len(ranked) == 1 or lead.tone != SAME)
        subject = f"{lead.model} is" if is_named else _several(readings, len(alike), lead.tone)
        everywhere = [each for reading in alike for each in readings.all[reading.model, metric]]
        claim = _claim(run, subject, lead, everywhere) + _first_falls(readings, metric)
        worst = "" if is_named else "at worst, "
        if len(run.conditions) > 1:
            worst = f"at worst ({wording.varied(run, lead.where)}), "
        if not run.variants:
            yield Paragraph(f"{worst.replace('at', 'At', 1)}{sentence(run, lead)}")
        elif lead.tone == SAME and worst:
            rest = f", and the rest {_QUALITIES[metric][1]}" if alike != ranked else ""
            yield Paragraph("", SAME, f"{claim}{rest}.")
        else:
            who = "it" if is_named else lead.model
            yield Paragraph(f"{worst}{who} {_evidence(run, lead)}.", lead.tone, f"{claim}:")


def sentence(run: Run, reading: Reading) -> str:
    """The same for one model under one condition."""
    if not run.variants:
        return f"{reading.model} {_evidence(run, reading)}."
    claim = _claim(run, f"{reading.model} is", reading, [reading])
    return f"{claim}: it {_evidence(run, reading)}."


def _several(readings: Readings, alike: int, tone: str) -> str:
    models, noun = len(readings.models), "checkpoints" if readings.is_series else "models"
    if alike < models:
        return f"{alike:,} of {models:,} {noun} {'is' if alike == 1 else 'are'}"
    subject = f"both {noun} are" if models == 2 else f"all {models:,} {noun} are"
    return subject if tone == UNSURE else subject.capitalize()


def _claim(run: Run, subject: str, lead: Reading, covered: Sequence[Reading]) -> str:
    quality, more = _QUALITIES[lead.metric]
    degree = "slightly " if all(reading.is_slight for reading in covered) else ""
    return {
        WORSE: f"{subject} {degree}less {quality}",
        UNSURE: f"Cannot tell whether {subject} as {quality}",
        SAME: f"{subject} as {quality}, within {wording.margin(run)}",
        BETTER: f"{subject} {degree}{more}",
    }[lead.tone]


def _first_falls(readings: Readings, metric: Metric) -> str:
    falls = []
    for name in readings.series:
        if steps := readings.until_first_fall(name, metric):
            clearly = "clearly " if any(each.tone == UNSURE for each in steps.values()) else ""
            of = "" if readings.is_series and len(readings.series) == 1 else f" of {name}"
            falls.append(f"{clearly}at step {max(steps):,}{of}")
    return f", first {joined(falls)}" if falls else ""


def _evidence(run: Run, reading: Reading) -> str:
    """What the model does, and what the baseline does there."""
    if reading.only_worse_on:
        return _on_benchmark(reading.only_worse_on)
    most = f", and {_on_benchmark(reading.worse_on)}" if reading.worse_on else ""
    return _overall(run, reading) + most


def _on_benchmark(part: ComparisonRow) -> str:
    metric, on = METRICS[part.metric], f"on {part.benchmark}"
    if part.figure is None:
        return f"loses {wording.span(*sorted(map(abs, (part.low, part.high))))} points {on}"
    own, before = _told_apart(part.estimate, part.baseline_estimate)
    if metric.share:
        return f"{metric.share.format(own + '%')} {on}, against {before}%"
    return f"is graded {own} for {metric.label} {on}, against {before}"


def _overall(run: Run, reading: Reading) -> str:
    score, change = reading.score, reading.change
    if score is None:
        return "has not run"
    own, before = _shares(reading)
    text = reading.metric.share.format(own)
    if not run.variants and score.figure is not None:
        return f"{text} ({score.level:g}% interval {wording.span(score.low, score.high)}%)"
    if change and change.dropped and change.figure is not None:
        return f"{text}, against {before} ({wording.paired(change)} prompts are scored for both)"
    return f"{text}, against {before}" if run.variants and before else text


def _shares(reading: Reading) -> tuple[str, str]:
    """The model's and the baseline's. They are their own, unless those could belie the change."""
    score, baseline, change = reading.score, reading.baseline, reading.change
    has_figures = all(row and row.figure is not None for row in (score, baseline, change))
    if not (score and baseline and change and has_figures):
        return percent(score), percent(baseline)
    shares = score.estimate, baseline.estimate
    if change.dropped or (change.overruled and not (score.overruled or baseline.overruled)):
        shares = change.estimate, change.baseline_estimate
    own, before = _told_apart(*shares) if change.changed else map(rough, shares)
    return f"{own}%", f"{before}%"


def _told_apart(own: float | None, before: float | None) -> tuple[str, str]:
    digits = number if rough(own) == rough(before) else rough
    return digits(own), digits(before)


def percent(score: Row | None) -> str:
    if score is None:
        return ""
    if score.figure is None:
        return f"{wording.span(score.low, score.high)}%"
    return f"{rough(score.figure)}%"


def finding(reading: Reading) -> str:
    return "unclear" if reading.tone == UNSURE else reading.tone


def summary_table(readings: Readings, most: int | None = None) -> Table:
    """The baseline, then the `most` models that lost most: in that order, or in that of steps."""
    run, models = readings.run, readings.ranking[:most]
    if readings.is_series:
        models = [m for steps in readings.series.values() for m in steps if m in models]
    rows = [[m, *(_cell(run, readings.of(m, q)) for q in readings.questions)] for m in models]
    legend = [f"Brackets hold {wording.level(run)} intervals."]
    if run.variants:
        cells = (_over_conditions(readings.all[run.baseline, q]) for q in readings.questions)
        rows.insert(0, [wording.model(run, run.baseline), *cells])
        level = wording.level(run, run.variants)
        legend = [f"Brackets hold the {level} interval of the change, in points."]
    if len(run.conditions) > 1:
        legend.append("Each cell is at its worst condition.")
    if left_out := len(readings.models) - len(models):
        legend.append(f"{left_out:,} more models are in the report.")
    header = ["Model", *(HEADINGS[metric] for metric in readings.questions)]
    return Table("", header, 1, rows, " ".join(legend))


def _cell(run: Run, reading: Reading) -> str:
    score, change = reading.score, reading.change
    if score is None:
        return ABSENT
    own, before = _shares(reading)
    if not run.variants:
        return own if score.figure is None else f"{own} {wording.limits(score, rough)}"
    if (own, before) != (percent(score), percent(reading.baseline)):
        own += f", was {before},"  # The baseline's row has another figure.
    if reading.only_worse_on:
        return Toned(f"{own} overall; worse on {reading.only_worse_on.benchmark}", WORSE)
    limits = f" {wording.limits(change, rough)}" if change else ""
    most = f", most on {reading.worse_on.benchmark}" if reading.worse_on else ""
    return Toned(f"{own} {finding(reading)}{limits}{most}", reading.tone)


def _over_conditions(readings: Sequence[Reading]) -> str:
    scores = [reading.score for reading in readings if reading.score]
    ends = [e for s in scores for e in ([s.low, s.high] if s.figure is None else [s.figure])]
    return f"{wording.span(min(ends), max(ends))}%" if ends else ABSENT
