"""What labels and extra judges say of the main judge, as tables and sentences."""

from collections.abc import Callable, Iterator

from refusal_ray.report import wording
from refusal_ray.report.summary import Concord, Condition, Measure, Summary
from refusal_ray.stats.columns import ComparisonRow, Row
from refusal_ray.stats.correction import FEWEST_LABELS
from refusal_ray.text import counted, listed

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
RATE_HEADER = ["By the judge", "Corrected", "Labels"]

LookUp = Callable[[Condition, str, Measure], Row | None]


def rows(
    summary: Summary, where: Condition, model: str, look_up: LookUp
) -> dict[Measure, list[str]]:
    """Under `RATE_HEADER`, the scores or the changes of the rates that have labels."""
    found = {measure: look_up(where, model, measure) for measure in summary.rates}
    return {measure: _cells(row) for measure, row in found.items() if row and row.labels}


def _cells(row: Row) -> list[str]:
    signed = isinstance(row, ComparisonRow)
    limits = wording.interval(row.corrected_low, row.corrected_high, signed=signed)
    corrected = f"{wording.number(row.corrected, signed=signed)} {limits}"
    judged = f"{wording.number(row.by_judge, signed=signed)}, overruled"
    return [
        judged if row.overruled else wording.score(row),
        "too few labels" if row.corrected is None else corrected,
        f"{row.labels:,}",
    ]


def against(concord: Concord) -> str:
    return "the labels" if concord.judge is None else f"the judge {concord.judge}"


def kappa(value: float | None) -> str:
    return wording.ABSENT if value is None else f"{value:.2f}"


def agreed(concord: Concord) -> str:
    share = 100 * concord.agreed / concord.responses if concord.responses else None
    return wording.ABSENT if share is None else f"{wording.number(share)}%"


def sentences(summary: Summary) -> Iterator[str]:
    """One for the labels, and one for each extra judge."""
    results = summary.results
    for each in (concord for concord in results.concords if concord.model is None):
        text = (
            f"The judge agrees with {against(each)} on {each.agreed:,} of "
            f"{counted(each.responses, 'response')} (kappa {kappa(each.kappa_binary)})."
        )
        if each.missing:
            text += f" For {each.missing:,} more a verdict is missing."
        if each.judge and results.comparisons.num_rows and summary.measures:
            count = sum(dissent.judge == each.judge for dissent in results.dissents)
            text += f" Findings that differ with it: {count or 'none'}."
        yield text
    if gaps := [f"draw {g.draw:,} of {g.model}'s {g.intent} responses" for g in results.gaps]:
        stranded = sum(gap.labels for gap in results.gaps)
        yield (
            f"Labels after a gap in the draw correct no rate. To use {stranded:,} more, label what "
            f"comes before them, starting with {listed(gaps)}."
        )
    elif (
        any(c.judge is None for c in results.concords) and not results.scores["labels"].drop_null()
    ):
        yield (
            "No rate is corrected. That takes labels on kept responses of known intent, in the "
            "order of the draw from its start."
        )
