"""Why a run cannot tell. Each function picks the cause, and gives its sentence with the remedy."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from refusal_ray.results.run import Condition, Run
from refusal_ray.stats.columns import ComparisonRow, Row
from refusal_ray.stats.findings import INCONCLUSIVE, finding
from refusal_ray.stats.metrics import METRICS
from refusal_ray.unknowns import Cause

MORE_PROMPTS = "There are too few prompts to tell: add more, as suite=standard with no limit does."
MORE_LABELS = "The labels leave it open: label more responses, and skip few."
NOTHING_SHARED = "The two models were given no prompt in common: run both on the same ones."


def about(run: Run, where: Condition, model: str) -> list[str]:
    """All that keeps a model's results from being told, or from passing a gate."""
    both = dict.fromkeys((model, run.baseline))
    blocking = (note for note in run.notes if note.blocks)
    found = [note.text for note in blocking if not note.models or both.keys() & note.models]
    scores = (run.score(where, name, measure) for name in both for measure in run.measures)
    changes = run.changes([where], [model], run.measures)
    found += [_why_vague(run, row) for row in (*scores, *changes) if row and row.figure is None]
    for change in changes:
        if change.finding == INCONCLUSIVE:
            found.append(why_open(run, change, lambda row: finding(row) != INCONCLUSIVE))
    return list(dict.fromkeys(found))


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
        return _why_unknown(run, row) or MORE_PROMPTS
    return MORE_PROMPTS


def _why_vague(run: Run, row: Row) -> str:
    if row.is_void:
        return _note(run, "overruled")
    return _why_unknown(run, row) or (MORE_LABELS if row.overruled else NOTHING_SHARED)


def _why_unknown(run: Run, row: Row) -> str | None:
    """The note on the main cause of a row's unknown trials, if it has any."""
    causes = Counter[Cause]()
    for cell in row.cells:
        for (intent, cause), amount in sorted(run.trial_counts[cell].causes.items()):
            if intent in METRICS[row.metric].intents:
                causes[cause] += amount
    return _note(run, causes.most_common(1)[0][0].code) if causes else None


def _note(run: Run, code: str) -> str:
    return next(note.text for note in run.notes if note.code == code)
