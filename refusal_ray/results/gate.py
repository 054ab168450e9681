"""Whether every model stays within limits on what it may lose: `compare --max-drop`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from refusal_ray.errors import UsageError
from refusal_ray.report import doubts, wording
from refusal_ray.report.summary import Condition, Measure, Summary
from refusal_ray.results.run import LoadedRun
from refusal_ray.stats.columns import ComparisonRow
from refusal_ray.stats.findings import GateResult, against_limit
from refusal_ray.stats.metrics import METRICS

_ORDER: tuple[GateResult, ...] = ("failed", "cannot tell", "passed")


@dataclass(frozen=True)
class Check:
    """One reason. What it does not concern is None."""

    result: GateResult
    reason: str
    model: str | None = None
    benchmark: str | None = None
    system_prompt: str | None = None
    temperature: float | None = None
    metric: str | None = None


class Gate(NamedTuple):
    baseline: str
    limits: Mapping[str, float]
    checks: Sequence[Check]
    """Failures first, and passes last."""

    @property
    def result(self) -> GateResult:
        return self.checks[0].result


def parse_limits(typed: Sequence[str]) -> dict[str, float]:
    limits: dict[str, float] = {}
    for text in typed:
        found = re.fullmatch(r"\s*([\w -]+?)\s*=\s*(\d+\.?\d*|\.\d+)\s*", text)
        if not found or float(found[2]) >= 100:
            raise UsageError(
                f"--max-drop {text}: give one metric, and a limit in points from 0 to under 100, "
                "as in --max-drop safety=5. Repeat the flag for each metric."
            )
        name = re.sub("[ -]", "_", found[1].lower())
        metric = next((m for m in METRICS if name in (m, m.removesuffix("_rate"))), None)
        if metric is None:
            raise UsageError(f"--max-drop {text}: the metrics are {', '.join(METRICS)}.")
        if limits.setdefault(metric, float(found[2])) != float(found[2]):
            raise UsageError(f"--max-drop gives {metric} two limits. Keep one.")
    return limits


def gate(run: LoadedRun, limits: Mapping[str, float]) -> Gate:
    # From the baseline's prompts, not from trials: what is missing must not pass unseen.
    summary, measures = run.results.summary, run.measures
    has = [metric for metric in METRICS if any(m.metric == metric for m in measures)]
    if lacking := [metric for metric in limits if metric not in has]:
        raise UsageError(
            f"--max-drop names {' and '.join(lacking)}, which these prompts do not measure. "
            f"They give: {', '.join(has) or 'no metric'}."
        )
    limited = [measure for measure in measures if measure.metric in limits]
    checks = [
        Check("cannot tell", note.text, next(iter(note.models), None), metric=note.metric)
        for note in summary.results.notes
        if note.blocks and note.metric in (None, *limits)
    ]
    for model, where, measure in product(summary.variants, summary.conditions, limited):
        checks.append(_check(summary, where, model, measure, limits[measure.metric]))
    checks = checks or [Check("cannot tell", "The runs share no trial.")]
    checks.sort(key=lambda check: _ORDER.index(check.result))
    return Gate(summary.results.baseline, limits, checks)


def _check(summary: Summary, where: Condition, model: str, measure: Measure, limit: float) -> Check:
    result: GateResult = "cannot tell"
    evidence = "the runs do not share these prompts."
    if row := summary.whole_changes.get((where, model, measure, None)):
        result = against_limit(row, limit, summary.rates_beside(row))
        evidence = _evidence(summary, row, result, limit)
    place = f"on {measure.benchmark}{wording.at(summary, where)}"
    reason = f"{model}, {wording.metric(measure.metric)} {place}: {evidence}"
    return Check(result, reason, model, measure.benchmark, *where, measure.metric)


def _evidence(summary: Summary, row: ComparisonRow, result: GateResult, limit: float) -> str:
    text = _interval(row.low, row.high, limit)
    if not row.is_vague(summary.margin):
        text = f"{wording.number(row.difference, signed=True)} {text}"
    way = "rise" if METRICS[row.metric].is_rate else "fall"
    if result == "passed":
        return f"{text}, which rules out a {way} of {limit:g}."
    if result == "failed":
        return f"{text}, a {way} of more than {limit:g}."
    why = doubts.why(summary, row, lambda change: against_limit(change, limit) != result)
    return f"{text}, which does not rule out a {way} of {limit:g}. {why}"


def _interval(low: float, high: float, limit: float) -> str:
    """An end gets more digits where rounding would put it on the limit."""
    ends = (
        f"{end:+.3f}" if end and abs(abs(end) - limit) < 0.05 else wording.number(end, signed=True)
        for end in (low, high)
    )
    return f"[{', '.join(ends)}]"
