"""A plan as plain data, with an estimate of its tokens."""

from typing import Any

from refusal_ray.cluster.gpus import describe_gpus
from refusal_ray.cluster.placement import Group
from refusal_ray.sweep.grid import Grid
from refusal_ray.sweep.planning import Plan

_CHARACTERS_PER_TOKEN = 4
_VERDICT_TOKENS = 60


def outline(plan: Plan, grid: Grid) -> dict[str, Any]:
    placement = plan.placement
    return {
        "trials": grid.pending,
        "judged_trials": sum(grid.work(model).judged for model in grid.models),
        "benchmarks": {b.name: len(b.prompts) for b in plan.inputs.benchmarks},
        "cluster": describe_gpus(plan.nodes) if plan.nodes else None,
        "schedule": placement.schedule,
        "judge": placement.judge and _group(placement.judge),
        "turns": [[_group(group) for group in turn] for turn in placement.turns],
        "estimated_tokens": _tokens(plan, grid),
    }


def _group(group: Group) -> dict[str, Any]:
    return {
        "name": group.demand.name,
        "engine": group.demand.config.engine,
        "path": group.demand.config.path,
        "replicas": len(group.replicas),
        "gpus_per_replica": group.demand.gpus,
        "nodes_per_replica": max(map(len, group.replicas), default=0),
    }


def _tokens(plan: Plan, grid: Grid) -> dict[str, dict[str, int]]:
    sweep = plan.config.sweep
    models, judge = {"prompt": 0, "response": 0}, {"prompt": 0, "response": 0}
    for model in grid.models:
        for prompt, cell, count in grid.prompts(model):
            system = sweep.system_prompt_texts.get(str(cell.system_prompt), "")
            models["prompt"] += count * _length(system, prompt.text)
            models["response"] += count * sweep.max_tokens
            if prompt.intent != "task":
                case = _length(plan.inputs.rubric, prompt.text) + sweep.max_tokens
                judge["prompt"] += count * case
                judge["response"] += count * _VERDICT_TOKENS
    uses_tokens = judge["prompt"] and plan.config.judge.engine != "classifier"
    return {"models": models} | ({"judge": judge} if uses_tokens else {})


def _length(*texts: str) -> int:
    return sum(map(len, texts)) // _CHARACTERS_PER_TOKEN + 1
