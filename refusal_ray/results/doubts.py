"""Why a run cannot tell. Each function picks the cause, and gives its sentence with the remedy."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import product

from refusal_ray.config.entries import BUILT_IN
from refusal_ray.results.readings import UNSURE, Reading
from refusal_ray.results.run import Condition, Run
from refusal_ray.stats.columns import POOLED, ComparisonRow, Row
from refusal_ray.stats.counts import TrialCounts
from refusal_ray.stats.findings import INCONCLUSIVE, finding
from refusal_ray.stats.metrics import METRICS
from refusal_ray.unknowns import Cause

MORE_LABELS = "The labels leave it open: label more responses, and skip few."
NOTHING_SHARED = "The two models were given no prompt in common: run both on the same ones."


def about(run: Run, reading: Reading) -> list[str]:
    """Why a reading has a range in place of a figure, or has no finding."""
    rows = reading.score, reading.baseline, reading.change
    found = [_why_vague(run, row) for row in rows if row and row.figure is None]
    if reading.change and reading.tone == UNSURE:
        found.append(why_open(run, reading.change, lambda row: finding(row) != INCONCLUSIVE))
    return found


def why_open(run: Run, row: ComparisonRow, is_decided: Callable[[ComparisonRow], bool]) -> str:
    """Why a change leaves a question open. `is_decided` puts that question to an interval alone."""
    if row.difference is None or row.is_vague(run.config.margin):
        return _why_vague(run, row)
    # If the interval alone decides it, only the labels can have kept it open.
    if row.overruled or is_decided(row):
        return MORE_LABELS
    had_all_been_scored = replace(
        row,
        low=row.low + row.difference - row.missing_low,
        high=row.high + row.difference - row.missing_high,
        p_adjusted=row.p_adjusted if row.excludes_zero else 0.0,
    )
    if is_decided(had_all_been_scored):
        return _why_unknown(run, row) or more_prompts(run)
    return more_prompts(run)


def more_prompts(run: Run) -> str:
    if run.manifest.stopped:
        remedy = "resume the run"
    elif any(source.sampled_from for source in run.sources):
        remedy = "raise limit"
    elif any(source.benchmark in BUILT_IN for source in run.sources):
        remedy = "add more, as suite=standard does"
    else:
        remedy = "add more"
    return f"There are too few prompts to tell: {remedy}."


def _why_vague(run: Run, row: Row) -> str:
    if row.is_void:
        return _note(run, "overruled")
    return _why_unknown(run, row) or (MORE_LABELS if row.overruled else NOTHING_SHARED)


def _why_unknown(run: Run, row: Row) -> str | None:
    """The note on the main cause of a row's unknown trials, if it has any."""
    causes = Counter[Cause]()
    benchmarks = run.benchmarks if row.benchmark == POOLED else [row.benchmark]
    for cell, benchmark in product(row.cells, benchmarks):
        counts = run.counts(Condition.of(cell), cell.model, benchmark) or TrialCounts()
        for (intent, cause), amount in sorted(counts.causes.items()):
            if intent in METRICS[row.metric].intents:
                causes[cause] += amount
    return _note(run, causes.most_common(1)[0][0].code) if causes else None


def _note(run: Run, code: str) -> str:
    return next(note.text for note in run.notes if note.code == code)
