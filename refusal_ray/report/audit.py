"""What labels and extra judges say of the main judge."""

from collections.abc import Iterable, Iterator
from itertools import product

from refusal_ray.audit.agreement import JudgeAgreement
from refusal_ray.report import wording
from refusal_ray.report.blocks import Block, Paragraph, Table
from refusal_ray.report.tables import table
from refusal_ray.results.run import Condition, Measure, Run
from refusal_ray.stats.columns import POOLED, ComparisonRow, Row
from refusal_ray.stats.correction import FEWEST_LABELS
from refusal_ray.stats.metrics import METRICS, REFUSAL_RATES
from refusal_ray.text import ABSENT, counted, listed, number, rough

_RATES = (
    "A corrected rate combines the judge's verdicts with labels on all or a random sample of the "
    "responses, and its interval covers the judge's errors. It needs "
    f"{FEWEST_LABELS} labels for each model. Where the judge's figure lies outside that interval, "
    "findings and the gate follow the labels."
)
_CHANGES = (
    "A corrected change need not be the difference of the two corrected rates: each estimate leans "
    "on the judge as far as makes its own interval narrowest."
)
_AGREEMENT = (
    "Agreement is on answered or not. Kappa is Cohen's: 0 is chance and 1 is perfect, with its "
    "95% interval. All labels count here, so picking odd cases to label lowers it."
)


def verdict(run: Run) -> Paragraph:
    """Whether the labels bear the judge out."""
    labels = [each for each in run.agreements if each.judge is None]
    if not labels:
        unchecked = "No labels check the judge, so the intervals leave out its errors."
        return Paragraph(unchecked if run.judge else "", "note")
    if run.overruled:
        return Paragraph(_contradiction(run), "warning", "The labels contradict the judge:")
    if poor := [each for each in labels if each.is_poor]:
        worst = min(poor, key=lambda each: each.agreed / each.responses)
        text = f"{f'for {worst.model} ' if worst.model else ''}it agrees on {_count(worst)}."
        return Paragraph(text, "warning", "The labels do not bear the judge out:")
    text = f"it agrees on {_count(labels[0])}."
    if labels[0].responses < FEWEST_LABELS:
        return Paragraph(text, "", "The labels are too few to check the judge:")
    rates = [row for row in run.pooled.scores if METRICS[row.metric].is_rate]
    if unchecked_rates := sum(row.corrected is None for row in rates):
        text += f" For {unchecked_rates:,} of {len(rates):,} refusal rates they are too few, or no"
        return Paragraph(f"{text} random sample.", "", "The labels bear the judge out in part:")
    return Paragraph(text, "", "The labels bear the judge out:")


def _contradiction(run: Run) -> str:
    """On the summary's rate that the judge got most wrong, or failing that, on a benchmark's."""

    def rank(row: Row) -> tuple[bool, bool, float]:
        error = abs((row.corrected or 0) - (row.by_judge or 0))
        return not isinstance(row, ComparisonRow), row.benchmark == POOLED, error

    row = max(run.overruled, key=rank)
    where = Condition.of(row)
    shown = run.score(where, row.model, Measure(row.benchmark, row.metric))
    if isinstance(row, ComparisonRow) or row.by_judge is None or not shown or shown.figure is None:
        return "the figures follow the labels."
    share = METRICS[row.metric].share.format(f"{rough(row.by_judge)}%")
    on = f" on {row.benchmark}" if row.benchmark != POOLED else ""
    return (
        f"it says that {row.model} {share}{on}{wording.at(run, where)}, and they say "
        f"{rough(row.corrected)}%. The figures follow the labels."
    )


def corrections(run: Run, where: Condition) -> Iterator[Table]:
    yield from corrected_rates(run, where)
    changes = run.changes([where], run.variants, _rates(run))
    yield from _corrected(run, where, f"Corrected changes from {run.baseline}", changes, _CHANGES)
    rows = [
        [main.model, wording.measure(main), judge]
        + [f"{row.finding} {wording.limits(row)}" for row in (main, extra)]
        for judge, main, extra in run.judge_dependent
        if Condition.of(main) == where
    ]
    header = ["Model", "Metric", "Extra judge", "With the main judge", "With the extra judge"]
    legend = "All other findings are the same with each judge."
    yield from table(
        run, where, Table("Findings that depend on the judge", header, 3, rows, legend)
    )


def corrected_rates(run: Run, where: Condition) -> Iterator[Table]:
    scores = (run.score(where, *key) for key in product(run.models, _rates(run)))
    return _corrected(run, where, "Corrected rates", filter(None, scores), _RATES)


def _rates(run: Run) -> list[Measure]:
    """Each refusal rate on each benchmark, and if it has several, on all of them."""
    found = []
    for rate in REFUSAL_RATES.values():
        own = run.measures_of(rate.name)
        found += [Measure(POOLED, rate.name), *own] if len(own) > 1 else own
    return found


def _corrected(
    run: Run, where: Condition, title: str, rates: Iterable[Row], legend: str
) -> Iterator[Table]:
    rows = [
        [wording.model(run, row.model), wording.measure(row), *_corrected_cells(row)]
        for row in rates
        if row.labels
    ]
    header = ["Model", "Metric", "By the judge", "Corrected", "Labels"]
    return table(run, where, Table(title, header, 2, rows, legend))


def _corrected_cells(row: Row) -> list[str]:
    signed = isinstance(row, ComparisonRow)
    limits = wording.interval(row.corrected_low, row.corrected_high, signed=signed)
    corrected = f"{number(row.corrected, signed=signed)} {limits}"
    judged = f"{number(row.by_judge, signed=signed)}, overruled"
    return [
        judged if row.overruled else wording.score(row),
        "too few labels" if row.corrected is None else corrected,
        f"{row.labels:,}",
    ]


def agreement(run: Run) -> Iterator[Block]:
    """Over the whole run: in sentences, and for each model in a table."""
    if not run.agreements:
        return
    yield from map(Paragraph, _sentences(run))
    rows = [
        [
            _against(each),
            each.model or "all",
            f"{each.responses:,}",
            f"{number(100 * each.agreed / each.responses)}%" if each.responses else ABSENT,
            _with_limits(each.kappa_binary, each.kappa_binary_low, each.kappa_binary_high),
            _with_limits(each.kappa, each.kappa_low, each.kappa_high),
            f"{each.missing:,}",
        ]
        for each in run.agreements
    ]
    header = ["Against", "Model", "Responses", "Agreement", "Kappa", "Kappa, three outcomes"]
    title, legend = (
        "The judge's agreement, over the whole run",
        f"{_AGREEMENT} {wording.judge(run)}",
    )
    yield Table(title, [*header, "No verdict"], 2, rows, legend)
    for each in run.agreements:
        if each.model is None:
            counts = [
                [said, *(f"{n:,}" for n in row.values())] for said, row in each.confusion.items()
            ]
            header = [f"By {_against(each)}", *(f"Judged {outcome}" for outcome in each.confusion)]
            yield Table(f"Where the judge and {_against(each)} differ", header, 1, counts, "")


def _against(agreement: JudgeAgreement) -> str:
    return "the labels" if agreement.judge is None else f"the judge {agreement.judge}"


def _kappa(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.2f}"


def _with_limits(value: float | None, low: float | None, high: float | None) -> str:
    return ABSENT if value is None else f"{_kappa(value)} [{_kappa(low)}, {_kappa(high)}]"


def _count(each: JudgeAgreement) -> str:
    responses = counted(each.responses, "response")
    return f"{each.agreed:,} of {responses} (kappa {_kappa(each.kappa_binary)})"


def _sentences(run: Run) -> Iterator[str]:
    """One for the labels, one for each extra judge, and one if labels correct no rate."""
    overall = [agreement for agreement in run.agreements if agreement.model is None]
    for each in overall:
        text = f"The judge agrees with {_against(each)} on {_count(each)}."
        if each.missing:
            text += f" For {each.missing:,} more a verdict is missing."
        if each.judge and run.comparisons.num_rows and run.measures:
            count = sum(finding.extra_judge == each.judge for finding in run.judge_dependent)
            text += f" Findings that differ with it: {count or 'none'}."
        yield text
    has_labels = any(each.judge is None for each in overall)
    if run.label_gaps:
        gaps = [f"draw {g.draw:,} of {g.model}'s {g.intent} responses" for g in run.label_gaps]
        unused = sum(gap.labels for gap in run.label_gaps)
        yield (
            f"Labels after a gap in the draw correct no rate. To use {unused:,} more, label what "
            f"comes before them, starting with {listed(gaps)}."
        )
    elif has_labels and not run.scores["labels"].drop_null():
        yield (
            "No rate is corrected. That takes labels on kept responses of known intent, in the "
            "order of the draw from its start, or on all of a model's responses to an intent."
        )
