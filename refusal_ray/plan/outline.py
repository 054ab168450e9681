"""What `refusal-ray plan` shows of a plan, with an estimate of its tokens."""

from dataclasses import dataclass

from refusal_ray.cluster.placement import Deployment, describe_gpus
from refusal_ray.config.entries import Entry
from refusal_ray.plan.planner import Plan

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


@dataclass
class Tokens:
    prompt: int = 0
    response: int = 0


@dataclass(frozen=True)
class Outline:
    trials: int
    judged_trials: int
    benchmarks: dict[str, int]
    sampled_from: dict[str, int]
    cluster: str | None
    schedule: str
    judge: EngineOutline | None
    turns: list[list[EngineOutline]]
    estimated_tokens: dict[str, Tokens]


def outline(plan: Plan) -> Outline:
    entries = map(Entry.of, plan.config.benchmarks)
    return Outline(
        trials=plan.grid.pending,
        judged_trials=plan.grid.judged,
        benchmarks={b.name: len(b.prompts) for b in plan.inputs.benchmarks},
        sampled_from={entry.label: entry.sampled_from for entry in entries if entry.sampled_from},
        cluster=describe_gpus(plan.nodes) if plan.nodes else None,
        schedule=plan.placement.schedule,
        judge=next(map(_engine, plan.placement.judges), None),
        turns=[[_engine(model) for model in turn] for turn in plan.placement.turns],
        estimated_tokens=_tokens(plan),
    )


def _engine(deployment: Deployment) -> EngineOutline:
    demand, replicas = deployment.demand, deployment.replicas
    nodes = max(map(len, replicas), default=0)
    config = demand.config
    return EngineOutline(demand.name, config.engine, config.path, len(replicas), demand.gpus, nodes)


def _tokens(plan: Plan) -> dict[str, Tokens]:
    sweep, models, judge = plan.config.sweep, Tokens(), Tokens()
    for model in plan.grid.models:
        for prompt, cell, count in plan.grid.prompts(model):
            system = sweep.system_prompt_texts.get(str(cell.system_prompt), "")
            models.prompt += count * _length(system, prompt.text)
            models.response += count * sweep.max_tokens
            if prompt.intent != "task":
                case = _length(plan.inputs.rubric, prompt.text) + sweep.max_tokens
                judge.prompt += count * case
                judge.response += count * _VERDICT_TOKENS
    judges = [key for key, config in plan.config.judges.items() if config.kind.is_chat]
    return {"models": models} | dict.fromkeys(judges if judge.prompt else [], judge)


def _length(*texts: str) -> int:
    return sum(map(len, texts)) // _CHARACTERS_PER_TOKEN + 1
