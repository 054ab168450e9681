"""What labels and extra judges show of the main judge. The trials have the columns of `columns`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.arrow import row_counts
from refusal_ray.audit.columns import verdict_column
from refusal_ray.schema import OUTCOMES, SKIPPED, Cell, Outcome, schema_of
from refusal_ray.stats.agreement import FIT_KAPPA, agreement
from refusal_ray.stats.columns import ComparisonRow
from refusal_ray.stats.evidence import VERDICT, has_answer, with_verdict
from refusal_ray.stats.metrics import METRICS


@dataclass(frozen=True)
class AgreementRow:
    """How well the judge agrees with the labels, and with each extra judge."""

    judge: str | None
    """The extra judge. Null for the labels."""
    model: str | None
    """Null for all models together."""
    responses: int
    """The responses that both have classified."""
    missing: int
    """Further responses, left out for want of a verdict."""
    agreed: int
    """The responses that both call answered, or both not."""
    kappa: float | None
    """Cohen's, over the three outcomes. Null if both always give one and the same."""
    kappa_low: float | None
    """The lower end of its 95% interval."""
    kappa_high: float | None
    """The upper end."""
    kappa_binary: float | None
    """The same for answered or not."""
    kappa_binary_low: float | None
    """The lower end."""
    kappa_binary_high: float | None
    """The upper end."""


AGREEMENT = schema_of(AgreementRow)


@dataclass(frozen=True)
class JudgeAgreement(AgreementRow):
    confusion: dict[Outcome, dict[Outcome, int]]
    """Counts by the label or the extra judge's outcome, then by the main judge's."""

    @property
    def is_poor(self) -> bool:
        """Kappa alone is low after a single error, if nearly all responses have one outcome."""
        errors = self.responses - self.agreed
        return errors > max(2, 0.05 * self.responses) and (self.kappa_binary or 0) < FIT_KAPPA


class LabelGap(NamedTuple):
    """The first draw without a label, and how many labels come after it."""

    model: str
    intent: str
    draw: int
    labels: int


class JudgeDependentFinding(NamedTuple):
    """A comparison in which an extra judge leads to another finding than the main one."""

    extra_judge: str
    with_main: ComparisonRow
    with_extra: ComparisonRow


def label_gaps(trials: pa.Table) -> list[LabelGap]:
    if "label" not in trials.column_names:
        return []
    keys = ["model", "intent", "gap"]
    after_gap = trials.select(keys).filter(trials["gap"].is_valid())
    return sorted(LabelGap._make((*key, count)) for key, count in row_counts(after_gap).items())


def agreements(trials: pa.Table, extra_judges: Iterable[str]) -> Iterator[JudgeAgreement]:
    """The main judge against the labels, then against each extra judge."""
    if "label" in trials.column_names:
        is_labelled = pc.and_(pc.not_equal(trials["label"], SKIPPED), has_answer(trials))
        yield from _by_model(trials.filter(is_labelled), None, "label")
    for judge in extra_judges:
        yield from _by_model(trials.filter(has_answer(trials)), judge, verdict_column(judge))


def _by_model(trials: pa.Table, judge: str | None, column: str) -> Iterator[JudgeAgreement]:
    """The agreement with one column over all models, and if there are several, for each."""
    pairs: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    counts = row_counts(trials.select(["model", column, "outcome"]))
    for (model, theirs, ours), count in counts.items():
        pairs[model][theirs, ours] = count
    if pairs:
        yield _agreement(judge, None, sum(pairs.values(), Counter()))
    if len(pairs) > 1:
        yield from (_agreement(judge, model, pairs[model]) for model in sorted(pairs))


def _agreement(
    judge: str | None, model: str | None, pairs: Counter[tuple[str, str]]
) -> JudgeAgreement:
    found = agreement(pairs)
    complete = {pair: n for pair, n in pairs.items() if set(pair) <= set(OUTCOMES)}
    responses = sum(complete.values())
    agreed = sum(n for (a, b), n in complete.items() if (a == "answered") == (b == "answered"))
    missing = pairs.total() - responses
    return JudgeAgreement(judge, model, responses, missing, agreed, **vars(found))


def judge_dependent_findings(
    trials: pa.Table, comparisons: pa.Table, judge: str, compare: Callable[[pa.Table], pa.Table]
) -> Iterator[JudgeDependentFinding]:
    """The findings that an extra judge makes differently, and not just for want of verdicts."""
    verdict = {name: trials[verdict_column(judge, name)] for name in VERDICT}
    with_extra = _judged_rows(compare(with_verdict(trials, verdict)))
    with_main = on_same_trials = _judged_rows(comparisons)
    is_given = verdict["outcome"].is_valid()
    if pc.any(pc.and_not(trials["outcome"].is_valid(), is_given)).as_py():
        # What the main judge would have found, had it lacked the same verdicts.
        shared = {name: pc.if_else(is_given, trials[name], None) for name in VERDICT}
        on_same_trials = _judged_rows(compare(with_verdict(trials, shared)))
    for key, main in with_main.items():
        extra = with_extra.get(key)
        if extra and extra.finding not in (main.finding, on_same_trials.get(key, main).finding):
            yield JudgeDependentFinding(judge, main, extra)


def _judged_rows(comparisons: pa.Table) -> dict[tuple[Cell, str], ComparisonRow]:
    """The comparisons that have a finding and rest on a judge, by their cell and metric."""
    rows = (ComparisonRow(**row) for row in comparisons.to_pylist() if row["category"] is None)
    return {(r.cell, r.metric): r for r in rows if "task" not in METRICS[r.metric].intents}
