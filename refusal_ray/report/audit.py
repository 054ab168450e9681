"""What labels and extra judges say of the main judge, in words."""

from collections.abc import Iterator

from refusal_ray.audit.agreement import JudgeAgreement
from refusal_ray.report import wording
from refusal_ray.results.run import Run
from refusal_ray.stats.columns import ComparisonRow, Row
from refusal_ray.stats.correction import FEWEST_LABELS
from refusal_ray.text import ABSENT, counted, listed, number

CORRECTED = (
    "A corrected rate combines the judge's verdicts with labels on a random sample of the "
    "responses, and its 95% interval covers the judge's errors. It needs "
    f"{FEWEST_LABELS} labels for each model, in the order of the draw. Where the judge's figure "
    "lies outside that interval, findings and the gate follow the labels."
)
AGREEMENT = (
    "Agreement is on answered or not. Kappa is Cohen's: 0 is chance and 1 is perfect. All labels "
    "count here, so picking odd cases to label lowers it."
)


def corrected_cells(row: Row) -> list[str]:
    """A rate or its change: by the judge, as the labels correct it, and how many those are."""
    signed = isinstance(row, ComparisonRow)
    limits = wording.interval(row.corrected_low, row.corrected_high, signed=signed)
    corrected = f"{number(row.corrected, signed=signed)} {limits}"
    judged = f"{number(row.by_judge, signed=signed)}, overruled"
    return [
        judged if row.overruled else wording.score(row),
        "too few labels" if row.corrected is None else corrected,
        f"{row.labels:,}",
    ]


def against(agreement: JudgeAgreement) -> str:
    return "the labels" if agreement.judge is None else f"the judge {agreement.judge}"


def kappa(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.2f}"


def agreed(agreement: JudgeAgreement) -> str:
    if not agreement.responses:
        return ABSENT
    return f"{number(100 * agreement.agreed / agreement.responses)}%"


def sentences(run: Run) -> Iterator[str]:
    """One for the labels, one for each extra judge, and one if labels correct no rate."""
    overall = [agreement for agreement in run.agreements if agreement.model is None]
    for each in overall:
        text = (
            f"The judge agrees with {against(each)} on {each.agreed:,} of "
            f"{counted(each.responses, 'response')} (kappa {kappa(each.kappa_binary)})."
        )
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
            "order of the draw from its start."
        )
