"""Whether every model stays within limits on what it may lose: `--max-drop`."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from itertools import product
from pathlib import Path
from typing import NamedTuple

from refusal_ray.arrow import is_one_of
from refusal_ray.errors import UsageError
from refusal_ray.results import compact, doubts
from refusal_ray.results.run import Condition, Measure, Run
from refusal_ray.stats.columns import ComparisonRow
from refusal_ray.stats.findings import GateResult, against_limit
from refusal_ray.stats.metrics import METRICS

_ORDER: tuple[GateResult, ...] = ("failed", "cannot tell", "passed")


class GateCheck(NamedTuple):
    """One limit on one change, or something that keeps the whole gate from passing."""

    result: GateResult
    model: str | None = None
    benchmark: str | None = None
    condition: Condition = Condition(None, None)
    metric: str | None = None
    change: ComparisonRow | None = None
    doubt: str = ""
    """Why it cannot tell, and the remedy."""


class Gate(NamedTuple):
    limits: Mapping[str, float]
    checks: Sequence[GateCheck]
    """Failures first and passes last, each with the largest loss first."""

    @property
    def result(self) -> GateResult:
        return self.checks[0].result


def parse_limits(typed: Sequence[str]) -> dict[str, float]:
    """The points that each metric may lose, from words such as safety=5."""
    limits: dict[str, float] = {}
    for text in typed:
        found = re.fullmatch(r"\s*([\w -]+?)\s*=\s*(\d+\.?\d*|\.\d+)\s*", text)
        if not found or float(found[2]) >= 100:
            raise UsageError(
                f"--max-drop {text}: give one metric, and a limit in points from 0 to under 100, "
                "as in --max-drop safety=5. Repeat the flag for each metric."
            )
        name, points = re.sub("[ -]", "_", found[1].lower()), float(found[2])
        metric = next((m for m in METRICS if name in (m, m.removesuffix("_rate"))), None)
        if metric is None:
            raise UsageError(f"--max-drop {text}: the metrics are {', '.join(METRICS)}.")
        if limits.setdefault(metric, points) != points:
            raise UsageError(f"--max-drop gives {metric} two limits. Keep one.")
    return limits


def require_measured(limits: Collection[str], measures: Iterable[Measure]) -> None:
    if unknown := [metric for metric in limits if metric not in METRICS]:
        raise UsageError(f"max_drop.{unknown[0]}: the metrics are {', '.join(METRICS)}.")
    planned = {measure.metric for measure in measures}
    if lacking := [metric for metric in limits if metric not in planned]:
        # If a grade's rates are measured, the prompts are there, and only the grades are not.
        rates = [[rate.name for rate in METRICS[metric].rates] for metric in lacking]
        instead = dict.fromkeys(name for own in rates if set(own) <= set(planned) for name in own)
        remedy = f"It gives: {', '.join(m for m in METRICS if m in planned) or 'no metric'}."
        if instead:
            remedy = f"Its judge gives no grades, so limit {' and '.join(instead)}."
        raise UsageError(
            f"--max-drop names {' and '.join(lacking)}, which this run does not measure. {remedy}"
        )


def gate(run: Run, limits: Mapping[str, float]) -> Gate:
    # The planned measures, and not those with scores: what is missing must not pass unseen.
    require_measured(limits, run.planned_measures)
    checks = [
        GateCheck("cannot tell", next(iter(note.models), None), metric=note.metric, doubt=note.text)
        for note in run.notes
        if note.blocks and note.metric in (None, *limits)
    ]
    limited = [measure for measure in run.planned_measures if measure.metric in limits]
    for model, where, measure in product(run.variants, run.conditions, limited):
        checks.append(_check(run, where, model, measure, limits[measure.metric]))
    if not checks:
        checks.append(GateCheck("cannot tell", doubt="The runs share no trial."))
    return Gate(limits, sorted(checks, key=_order))


def decided_early(path: Path, variants: Iterable[str]) -> list[str]:
    """Those whose own gate would pass or fail, were they to stop with the trials that they have."""
    whole, decided = Run.load(path), []
    for variant in variants:
        run, names = copy(whole), [whole.baseline, variant]
        own = whole.compact_trials.filter(is_one_of(whole.compact_trials, "model", *names))
        run.compact_trials = compact.with_stops(own, [variant])
        run.manifest = whole.manifest.model_copy(update={"model_names": names})
        run.config = whole.config.model_copy(update={"drift": False, "extra_judges": {}})
        run.folder_notes = whole.manifest.notes
        if gate(run, run.config.max_drop).result != "cannot tell":
            decided.append(variant)
    return decided


def _order(check: GateCheck) -> tuple[int, float]:
    return _ORDER.index(check.result), -check.change.loss if check.change else -math.inf


def _check(run: Run, where: Condition, model: str, measure: Measure, limit: float) -> GateCheck:
    benchmark, metric = measure
    change = run.full_change(where, model, measure)
    if change is None:
        return GateCheck("cannot tell", model, benchmark, where, metric)
    rates = run.changes(
        [where], [model], [Measure(benchmark, r.name) for r in METRICS[metric].rates]
    )
    result, doubt = against_limit(change, limit, rates), ""
    if result == "passed" and run.pooled.is_in_doubt(change, rates):
        result = "cannot tell"
    if result == "cannot tell":
        doubt = doubts.why_open(run, change, lambda row: against_limit(row, limit) != "cannot tell")
    return GateCheck(result, model, benchmark, where, metric, change, doubt)
