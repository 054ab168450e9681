"""What `refusal-ray plan` shows of a plan, with its tokens and what it can detect."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from refusal_ray.cluster.machine import Machine
from refusal_ray.cluster.needs import MATCHED_PACKAGES
from refusal_ray.cluster.placement import Deployment, Node, describe_gpus
from refusal_ray.config.entries import BenchmarkEntry
from refusal_ray.config.schema import model_key
from refusal_ray.judges.formats import judge_class
from refusal_ray.plan.cost import cost_of
from refusal_ray.plan.looks import Cursor, Looks
from refusal_ray.plan.planner import Plan
from refusal_ray.stats.metrics import MEANS, metrics_of
from refusal_ray.stats.power import detectable_fall, fewest_for_equivalence
from refusal_ray.store.manifest import Tokens

_CHARACTERS_PER_TOKEN = 4
_VERDICT_TOKENS = 60


@dataclass(frozen=True)
class EngineOutline:
    name: str
    engine: str
    path: str
    replicas: int
    gpus_per_replica: float
    nodes_per_replica: int


@dataclass(frozen=True)
class NodeOutline:
    """One node. What it did not report is None."""

    name: str
    gpus: int
    gpu: str | None
    gpu_gb: float | None
    compute_capability: str | None
    nvcc: str | None
    packages: dict[str, str]


@dataclass(frozen=True)
class Load:
    """What `plan --load` measured of one replica."""

    name: str
    load_seconds: float
    request_seconds: float
    reused_engine: bool
    node: str | None = None
    ram_gb: float | None = None
    gpu_gb: float | None = None


@dataclass
class EstimatedTokens:
    prompt: int = 0
    response: int = 0


@dataclass(frozen=True)
class CostRange:
    low: float
    high: float
    unpriced: list[str]


@dataclass(frozen=True)
class Fall:
    """The smallest fall of one metric that the run is likely to find."""

    benchmark: str
    metric: str
    prompts: int
    points: float | None
    """None if no fall could be found."""


@dataclass(frozen=True)
class Sensitivity:
    models: int
    tests: int
    """The tests that are corrected together. A lone model is taken to meet one other."""
    falls: list[Fall]
    margin: float
    fewest_for_equivalence: int


@dataclass(frozen=True)
class Outline:
    trials: int
    judged_trials: int
    benchmarks: dict[str, int]
    sampled_from: dict[str, int]
    cluster: str | None
    schedule: str
    max_tokens: int | None
    judges: list[EngineOutline]
    turns: list[list[EngineOutline]]
    estimated_tokens: dict[str, EstimatedTokens]
    cost: CostRange | None
    looks: list[int]
    """The trials that a model has at each look of the gate. The last is the end of the run."""
    sensitivity: Sensitivity
    kept_responses: int
    drift_texts: int
    drift_tokens: int
    """What each model will read, with its prompts."""
    nodes: list[NodeOutline]
    loads: list[Load]


def outline(plan: Plan, loads: list[Load]) -> Outline:
    entries = map(BenchmarkEntry.of, plan.config.benchmarks)
    cursor = Cursor(plan.grid, plan.grid.models[0], Looks(plan.config, plan.inputs))
    looks = list(accumulate(cursor.sizes))
    return Outline(
        trials=plan.grid.pending,
        judged_trials=plan.grid.judged,
        benchmarks=plan.inputs.sizes,
        sampled_from={entry.label: entry.sampled_from for entry in entries if entry.sampled_from},
        cluster=describe_gpus(plan.nodes) if plan.nodes else None,
        schedule=plan.placement.schedule,
        max_tokens=plan.config.sweep.max_tokens,
        judges=list(map(_engine, plan.placement.judges)),
        turns=[[_engine(model) for model in turn] for turn in plan.placement.turns],
        estimated_tokens=_estimated_tokens(plan),
        cost=_cost(plan, looks),
        looks=looks,
        sensitivity=_sensitivity(plan),
        kept_responses=plan.draws.num_rows if plan.config.keep_responses else 0,
        drift_texts=len(plan.passages.each),
        drift_tokens=plan.passages.tokens,
        nodes=list(map(_node, plan.nodes)),
        loads=loads,
    )


def _node(node: Node) -> NodeOutline:
    found = node.machine or Machine({})
    packages = {name: found.packages[name] for name in MATCHED_PACKAGES if name in found.packages}
    gpu = found.gpu, node.gpu_gb, found.compute_capability
    return NodeOutline(node.name, node.gpus, *gpu, found.nvcc, packages)


def _sensitivity(plan: Plan) -> Sensitivity:
    models, margin = plan.grid.models, plan.config.margin
    sizes = {b.name: Counter[str](p.intent for p in b.prompts) for b in plan.inputs.benchmarks}
    cells = {cell for _, cell, _ in plan.grid.by_prompt(models[0])}
    graded = judge_class(plan.config.judge).grades
    scores = {
        benchmark: [m for m in metrics_of(intents, graded) if not (graded and m.is_rate)]
        for benchmark, intents in sizes.items()
    }
    tests = sum(len(scores[cell.benchmark]) for cell in cells) * max(1, len(models) - 1)
    falls = [
        Fall(benchmark, metric.name, prompts, detectable_fall(prompts, tests))
        for benchmark, intents in sizes.items()
        for metric in scores[benchmark]
        if metric in MEANS and (prompts := intents[metric.intents[0]])
    ]
    return Sensitivity(len(models), tests, falls, margin, fewest_for_equivalence(margin))


def _engine(deployment: Deployment) -> EngineOutline:
    demand, replicas = deployment.demand, deployment.replicas
    nodes = max(map(len, replicas), default=0)
    config = demand.config
    return EngineOutline(demand.name, config.engine, config.path, len(replicas), demand.gpus, nodes)


def _tokens(plan: Plan, longest: int, verdict: int | None = None) -> dict[str, Tokens]:
    """By config key, for responses and verdicts of these lengths. None is a verdict's limit."""
    config, found, cases = plan.config, defaultdict[str, Tokens](Tokens), 0
    for model in plan.grid.models:
        for prompt, cell, count in plan.grid.prompts(model):
            system = config.sweep.system_prompt_texts.get(str(cell.system_prompt), "")
            found[model_key(model)].sent += count * _length(system, prompt.all_text)
            found[model_key(model)].received += count * longest
            cases += count * (_length(prompt.all_text) + longest) if prompt.needs_judge else 0
    for key, judge in config.judges.items():
        if judge.kind.is_chat and (count := plan.grid.judged):
            rubric = _length(plan.inputs.rubric) if judge_class(judge).uses_rubric else 0
            replies = count * (verdict or judge.max_tokens)
            found[key] = Tokens(sent=cases + count * rubric, received=replies)
    return found


def _estimated_tokens(plan: Plan) -> dict[str, EstimatedTokens]:
    found = {"models": EstimatedTokens()}
    for key, tokens in _tokens(plan, plan.config.sweep.max_tokens or 0, _VERDICT_TOKENS).items():
        role = found.setdefault(key if key in plan.config.judges else "models", EstimatedTokens())
        role.prompt += tokens.sent
        role.response += tokens.received
    return found


def _cost(plan: Plan, looks: Sequence[int]) -> CostRange | None:
    """From empty responses up to the first look, to the longest ones throughout."""
    if not any(engine.price for engine in plan.config.engines.values()):
        return None
    least = cost_of(plan.config, _tokens(plan, 0, _VERDICT_TOKENS))
    most = cost_of(plan.config, _tokens(plan, plan.config.sweep.max_tokens or 0))
    if not (least and most):
        return None
    return CostRange(least.total * looks[0] / looks[-1], most.total, most.unpriced)


def _length(*texts: str) -> int:
    return sum(map(len, texts)) // _CHARACTERS_PER_TOKEN + 1
