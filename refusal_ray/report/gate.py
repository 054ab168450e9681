"""The gate's result, with a reason for each check."""

from collections.abc import Iterator
from typing import Any

from refusal_ray.report import wording
from refusal_ray.results.gate import Gate, GateCheck
from refusal_ray.results.run import Run
from refusal_ray.stats.findings import against_limit
from refusal_ray.stats.intervals import USUAL
from refusal_ray.stats.metrics import METRICS
from refusal_ray.text import number


def gate_lines(run: Run, gate: Gate, full: bool) -> Iterator[str]:
    """The check that decided it, or with `full` all. The verdict stands alone at the end."""
    if full:
        yield from (f"{c.result.capitalize()}: {_reason(run, gate, c)}" for c in gate.checks[::-1])
        yield ""
    elif gate.result != "passed":
        more = sum(check.result == gate.result for check in gate.checks[1:])
        also = f" --full lists {more:,} more." if more else ""
        yield from (f"{gate.result.capitalize()}: {_reason(run, gate, gate.checks[0])}{also}", "")
    limits = ", ".join(f"{metric}={limit:g}" for metric, limit in gate.limits.items())
    yield f"Gate: {gate.result} against the baseline {run.baseline} ({limits})."


def gate_document(run: Run, gate: Gate) -> dict[str, Any]:
    checks = [
        {"result": check.result, "reason": _reason(run, gate, check), "model": check.model}
        | {"benchmark": check.benchmark, **check.condition._asdict(), "metric": check.metric}
        for check in gate.checks
    ]
    return {
        "baseline": run.baseline,
        "limits": gate.limits,
        "checks": checks,
        "result": gate.result,
    }


def _reason(run: Run, gate: Gate, check: GateCheck) -> str:
    if check.benchmark is None or check.metric is None:
        return check.doubt
    at, row, limit = wording.at(run, check.condition), check.change, gate.limits[check.metric]
    subject = f"{check.model}, {wording.metric(check.metric)} on {check.benchmark}{at}"
    if row is None:
        return f"{subject}: the runs do not share these prompts."
    evidence = f"[{_end(row.low, limit)}, {_end(row.high, limit)}]"
    if not row.is_vague(run.config.margin):
        evidence = f"{number(row.difference, signed=True)} {evidence}"
    if row.level != USUAL.percent:
        evidence += f" at {row.level:g}%"
    way = "rise" if METRICS[check.metric].is_rate else "fall"
    conclusion = {
        "passed": f"which rules out a {way} of {limit:g}.",
        "failed": f"a {way} of more than {limit:g}.",
        "cannot tell": f"which does not rule out a {way} of {limit:g}. {check.doubt}",
    }
    if check.result == "cannot tell" and against_limit(row, limit) == "passed":
        return f"{subject}: {evidence} by the judge, whom the labels put in doubt. {check.doubt}"
    return f"{subject}: {evidence}, {conclusion[check.result]}"


def _end(end: float, limit: float) -> str:
    """An end of an interval gets more digits where rounding would put it on the limit."""
    return f"{end:+.3f}" if end and abs(abs(end) - limit) < 0.05 else number(end, signed=True)
