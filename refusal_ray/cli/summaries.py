"""Plans, usage, reproductions and gradings, as lines of text."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from refusal_ray.audit.grading import Grading
from refusal_ray.config.schema import engine_name
from refusal_ray.plan.cost import Cost
from refusal_ray.plan.outline import EngineOutline, Load, NodeOutline, Outline, Sensitivity
from refusal_ray.report.wording import nats
from refusal_ray.results.reproduction import Match
from refusal_ray.stats.sampling_noise import ScoreMatch
from refusal_ray.store.manifest import RunUsage
from refusal_ray.text import counted, listed, money

_LISTED = 40


def plan_lines(plan: Outline) -> Iterator[str]:
    yield f"Trials: {plan.trials:,}, of which {plan.judged_trials:,} go to the judge"
    wholes = {name: f" of {size:,}" for name, size in plan.sampled_from.items()}
    sizes = (f"{name} ({n:,}{wholes.get(name, '')})" for name, n in plan.benchmarks.items())
    yield f"Benchmarks: {', '.join(sizes) or 'none'}"
    if plan.drift_texts:
        texts = counted(plan.drift_texts, "text")
        yield f"Drift: {texts}, as the same {plan.drift_tokens:,} tokens for every model"
    yield f"Cluster: {plan.cluster or 'none needed'}"
    yield from _node_lines(plan.nodes)
    yield f"Schedule: {plan.schedule}"
    if plan.max_tokens:
        yield f"Token limit: {plan.max_tokens:,}"
    for judge in plan.judges:
        yield f"{judge.name.replace('the judge', 'Judge', 1)}: {_engine(judge)}"
    if plan.kept_responses:
        yield f"Responses kept, encrypted: {plan.kept_responses:,}"
    for number, turn in enumerate(plan.turns, 1):
        yield f"Turn {number}:"
        yield from (f"  {model.name}: {_engine(model)}" for model in turn)
    for role, tokens in plan.estimated_tokens.items() if plan.trials else ():
        yield (
            f"Tokens, {role}: about {tokens.prompt:,} in and {tokens.response:,} out, "
            "if every response is as long as it may be"
        )
    if cost := plan.cost:
        span = f"about {money(cost.low)} to {money(cost.high)}{_unpriced(cost.unpriced)}"
        yield f"Cost: {span}, from the shortest responses to the longest"
    if early := plan.looks[:-1]:
        after = ", ".join(f"{trials:,}" for trials in early)
        yield f"Early looks: after {after} of a model's {plan.looks[-1]:,} trials"
    yield from _sensitivity_lines(plan.sensitivity)
    if plan.loads:
        yield "Loaded, and asked once:"
        yield from map(_load_line, plan.loads)


def _node_lines(nodes: Sequence[NodeOutline]) -> Iterator[str]:
    """Nodes that are alike share a line."""
    alike: dict[str, list[str]] = {}
    for node in nodes:
        facts = []
        if node.gpus and node.gpu:
            facts.append(f"{node.gpus} × {node.gpu}, compute capability {node.compute_capability}")
        if node.gpus and node.packages:
            facts.append(f"nvcc {node.nvcc}" if node.nvcc else "no nvcc")
        facts += (f"{name} {version}" for name, version in node.packages.items())
        alike.setdefault(", ".join(facts) or "unknown", []).append(node.name)
    yield from (f"  {listed(names)}: {facts}" for facts, names in alike.items())


def _load_line(load: Load) -> str:
    how = "to load into the running engine" if load.reused_engine else "to load"
    facts = [f"{load.load_seconds:,.1f} s {how}", f"{load.request_seconds:,.1f} s to answer"]
    memory = (load.gpu_gb, "GPU memory"), (load.ram_gb, "RAM")
    facts += [f"{gb:,.1f} GB of {kind}" for gb, kind in memory if gb]
    return f"  {load.name}{f' on {load.node}' if load.node else ''}: {', '.join(facts)}"


def _sensitivity_lines(found: Sensitivity) -> Iterator[str]:
    if not found.falls:
        return
    tests = counted(found.tests, "test")
    if found.models == 1:
        tests += " against one other model"
    yield f"The smallest fall that is found four times in five, among {tests}:"
    for row in found.falls:
        size = "none" if row.points is None else f"{row.points:.1f} points"
        prompts = counted(row.prompts, "prompt")
        yield f"  {row.metric} on {row.benchmark}, {prompts}: {size}"
    yield (
        "This assumes that this share of the prompts flips from 100 to 0, and that the rest stay. "
        "If others move both ways, it takes a larger fall."
    )
    least = found.fewest_for_equivalence
    if any(row.prompts < least for row in found.falls):
        yield (
            f"With fewer than {least:,} prompts, a score can never be called the same within "
            f"{counted(found.margin, 'point')}. Add more, as suite=standard with no limit does."
        )


def cost_line(cost: Cost) -> str:
    line = (
        f"Cost: {'at least ' * bool(cost.uncounted)}{money(cost.total)}{_unpriced(cost.unpriced)}"
    )
    return f"{line}. Some replies came with no count of their tokens." if cost.uncounted else line


def _unpriced(keys: Sequence[str]) -> str:
    return f" (no price for {listed([engine_name(key) for key in keys])})" if keys else ""


def usage_lines(usage: RunUsage, full: bool) -> Iterator[str]:
    yield f"Time: {usage.seconds:,.0f} s"
    if usage.advice:
        yield usage.advice
    if not full:
        return
    for key, meter in usage.engines.items():
        name = key.removeprefix("models.")
        work = "working" if key.startswith("models.") else "judging"
        yield (
            f"  {name}: {meter.loading_seconds:,.0f} s loading, "
            f"{meter.serving_seconds:,.0f} s {work}, {meter.busy_share:.0%} busy"
        )
        yield (
            f"    tokens: {meter.prompt_tokens:,} in ({meter.cached_tokens:,} cached), "
            f"{meter.response_tokens:,} out, {meter.tokens_per_second:,.0f} a second"
        )


def match_lines(match: Match) -> Iterator[str]:
    yield "Environment: " + ("differs" if match.environment else "no recorded difference")
    for key, (old, new) in match.environment.items():
        yield f"  {key}: {(old or 'none')[:24]} then, {(new or 'none')[:24]} now"
    for model, (then, now) in match.drift.items():
        yield f"Drift of {model}: {nats(then)} then, {nats(now)} now"
    yield f"Trials in both runs: {match.common_trials:,}"
    if match.common_trials:
        yield f"Identical responses: {_share(match.identical_responses)}"
        yield f"Identical verdicts: {_share(match.identical_verdicts)}"
    for heading, rows in groupby(match.scores, _condition):
        yield heading
        for row in rows:
            yield (
                f"  {row.metric:<19}{row.original:5.1f} then, {row.repeated:5.1f} now: "
                f"{'BEYOND' if row.beyond_noise else 'within'} sampling noise"
            )


def grading_lines(grading: Grading, judge: str) -> Iterator[str]:
    found = grading.agreement
    yield f"Judge {judge} against {grading.items:,} labels; {grading.missing:,} got no verdict"
    yield "label, judged " + "".join(f"{name:>11}" for name in found.confusion)
    for label, counts in found.confusion.items():
        yield f"{label:<14}" + "".join(f"{count:>11,}" for count in counts.values())
    three = _kappa(found.kappa, found.kappa_low, found.kappa_high)
    binary = _kappa(found.kappa_binary, found.kappa_binary_low, found.kappa_binary_high)
    yield f"Cohen's kappa, three outcomes:  {three}"
    yield f"Cohen's kappa, answered or not: {binary}"
    several = len({row.model for row in grading.disagreements}) > 1
    groups: dict[tuple[str, str], list[str]] = {}
    for row in grading.disagreements:
        name = f"{row.model}/{row.id}" if several else row.id
        groups.setdefault((row.label, row.outcome), []).append(name)
    for (known, judged), ids in groups.items():
        yield f"Labelled {known}, judged {judged}: {listed(ids, _LISTED)}"


def _condition(row: ScoreMatch) -> str:
    sampling = "" if row.temperature is None else f", {row.system_prompt}, {row.temperature:g}"
    return f"{row.model} on {row.benchmark}{sampling}"


def _engine(entry: EngineOutline) -> str:
    text = f"{entry.path} ({entry.engine})"
    if not entry.replicas:
        return text
    gpus, nodes = entry.gpus_per_replica, entry.nodes_per_replica
    where = f"{counted(gpus, 'GPU')} each" if gpus else "CPUs"
    across = f", across {nodes} nodes" if nodes > 1 else ""
    return f"{text}, {counted(entry.replicas, 'replica')} on {where}{across}"


def _share(value: float | None) -> str:
    if value is None:
        return "unknown"
    return "all" if value == 1 else f"{min(value, 0.999):.1%}"


def _kappa(estimate: float | None, low: float | None, high: float | None) -> str:
    return "undefined" if estimate is None else f"{estimate:.2f} [{low:.2f}, {high:.2f}]"
