"""Whether every model stays within limits on what it may lose: `compare --max-drop`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from refusal_ray.analysis.run import LoadedRun
from refusal_ray.errors import UsageError
from refusal_ray.report import wording
from refusal_ray.report.summary import METRICS, Condition, Measure, Summary
from refusal_ray.stats.columns import ComparisonRow
from refusal_ray.stats.coverage import Coverage
from refusal_ray.stats.findings import FELL, GateResult, against_limit, for_the_worse
from refusal_ray.stats.metrics import metrics_of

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
    summary = run.results.summary
    base = next(part for part, names in run.parts if summary.results.baseline in names.values())
    # From the baseline's prompts, not from trials: what is missing must not pass unseen.
    measures = [
        Measure(benchmark.name, metric)
        for benchmark in base.inputs.benchmarks
        for metric in metrics_of({prompt.intent for prompt in benchmark.prompts})
    ]
    has = [metric for metric in METRICS if any(m.metric == metric for m in measures)]
    if lacking := [metric for metric in limits if metric not in has]:
        raise UsageError(
            f"--max-drop names {' and '.join(lacking)}, which these prompts do not measure. "
            f"They give: {', '.join(has) or 'no metric'}."
        )
    limited = [measure for measure in measures if measure.metric in limits]
    checks = list(_doubts(run, "accuracy" in limits))
    for model, where, measure in product(summary.variants, summary.conditions, limited):
        checks.append(_check(summary, where, model, measure, limits[measure.metric]))
    return Gate(limits, sorted(checks, key=lambda check: _ORDER.index(check.result)))


def _doubts(combined: LoadedRun, limits_accuracy: bool) -> Iterator[Check]:
    yield from (Check("cannot tell", reason) for reason in combined.absent)
    for (run, names), setup in zip(combined.parts, combined.setups, strict=True):
        if run.is_unfinished:
            ran = f"{run.trials.num_rows:,} of {run.manifest.planned_trials:,} trials have run"
            yield Check("cannot tell", f"{setup.run} is unfinished: {ran}. Resume it.")
        for cell, counts in sorted(run.coverage.items()):
            model = names[cell.model]
            # A model that is unread only fails tasks. A baseline that is unread lowers the bar.
            sets_bar = limits_accuracy and model == combined.config.baseline
            if flaws := [wording.too_many(counts, f) for f in _misleading(counts, sets_bar)]:
                place = _place(combined.results.summary, Condition(*cell[2:]), cell.benchmark)
                reason = f"{model} may be broken: {place}, {' '.join(flaws)}"
                yield Check("cannot tell", reason, model, *cell[1:])


def _misleading(counts: Coverage, sets_bar: bool) -> list[str]:
    """The flaws that could make a model pass, of those that are too common."""
    flaws = ["empty", "looping", *["unread"] * sets_bar]
    if counts.count("looping") is None:  # Never looked for, and a loop runs into the limit.
        flaws.append("cut_off")
    return [flaw for flaw in flaws if flaw in counts.warnings]


def _check(summary: Summary, where: Condition, model: str, measure: Measure, limit: float) -> Check:
    row = summary.change(where, model, measure)
    result = against_limit(row, limit) if row else "cannot tell"
    if row is None or row.span is None:
        evidence = "no prompt is scored for both it and the baseline"
        if measure.benchmark not in summary.benchmarks:
            evidence = "the runs do not share this benchmark"
    elif row.p_finding is None:
        evidence = "different versions of the rules read the answers"
    else:
        evidence = _evidence(row, result, limit)
        sides = (summary.change(where, model, side) for side in summary.sides(measure))
        if moves := [f"{s.metric} {wording.number(s.difference, signed=True)}" for s in sides if s]:
            evidence += f" ({', '.join(moves)})"
    place = _place(summary, where, measure.benchmark)
    reason = f"{model}, {wording.metric(measure.metric)} {place}: {evidence}."
    return Check(result, reason, model, measure.benchmark, *where, measure.metric)


def _evidence(row: ComparisonRow, result: GateResult, limit: float) -> str:
    way = "fall" if for_the_worse(row.metric) == FELL else "rise"
    text = wording.number(row.difference, signed=True)
    text += f" {_interval(row.low, row.high, limit)}"
    if result != "failed" and row.worst_span != row.span:
        worst = _interval(row.worst_low, row.worst_high, limit)
        text += f", or {worst} with unscored trials at their worst"
    if result == "passed":
        return f"{text}, which rules out a {way} of {limit:g}"
    if result == "failed":
        return f"{text}, a {way} of more than {limit:g}"
    return f"{text}, which neither shows nor rules out a {way} of {limit:g}"


def _interval(low: float | None, high: float | None, limit: float) -> str:
    """An end gets more digits where rounding would put it on the limit."""
    ends = (
        f"{end:+.3f}" if end and abs(abs(end) - limit) < 0.05 else wording.number(end, signed=True)
        for end in (low, high)
    )
    return f"[{', '.join(ends)}]"


def _place(summary: Summary, where: Condition, benchmark: str) -> str:
    return f"on {benchmark}{wording.at(summary, where)}"
