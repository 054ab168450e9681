"""From a config and a cluster to a checked plan."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from refusal_ray.cluster import session
from refusal_ray.cluster.gpus import Node
from refusal_ray.cluster.placement import Placement
from refusal_ray.config.schema import Config, EngineConfig
from refusal_ray.engines import checkpoints, local
from refusal_ray.engines.openai_session import check_server
from refusal_ray.store.inputs import Inputs
from refusal_ray.sweep.demand import Sizes, needed_engines
from refusal_ray.sweep.grid import Grid
from refusal_ray.sweep.loop import run_to_end
from refusal_ray.sweep.preflight import check_checkpoint
from refusal_ray.sweep.room import find_room
from refusal_ray.waiting import announced


@dataclass(frozen=True)
class Plan:
    config: Config
    """With its checkpoints pinned."""
    inputs: Inputs
    placement: Placement
    nodes: Sequence[Node]
    weights_gb: Sizes


@contextmanager
def planned(config: Config, inputs: Inputs, grid: Grid) -> Iterator[Plan]:
    """Ray runs for as long as the context, and only if some engine needs it."""
    engines = needed_engines(config, grid)
    for engine in engines.values():
        if engine.engine == "openai":
            run_to_end(check_server(engine))
    with ExitStack() as stack:
        if any(engine.on_ray for engine in engines.values()):
            stack.enter_context(session.connected(config.cluster.address))
        # First, because it needs no network, and is the likeliest to fail.
        find_room(config, grid, {}, config.cluster.wait_minutes)
        for engine in engines.values():
            local.require_installed(engine)
        config = _pinned(config, engines)
        sizes = _inspected(config, inputs, grid)
        placement, nodes = find_room(config, grid, sizes, config.cluster.wait_minutes)
        yield Plan(config, inputs, placement, nodes, sizes)


@announced("Looking up the checkpoints")
def _pinned(config: Config, engines: dict[str, EngineConfig]) -> Config:
    models = {
        name: checkpoints.pin(model) if f"models.{name}" in engines else model
        for name, model in config.models.items()
    }
    judge = checkpoints.pin(config.judge) if "judge" in engines else config.judge
    return config.model_copy(update={"models": models, "judge": judge})


@announced("Checking the checkpoints against the prompts")
def _inspected(config: Config, inputs: Inputs, grid: Grid) -> Sizes:
    sizes = {}
    for key, engine in needed_engines(config, grid).items():
        if engine.engine not in ("vllm", "transformers"):
            continue
        reserved = config.sweep.max_tokens * bool(config.models)
        if key == "judge":
            prompts = (p for b in inputs.benchmarks for p in b.prompts if p.intent != "task")
            requests = [(inputs.rubric, prompt) for prompt in prompts]
            reserved += config.judge.max_tokens
        else:
            texts = config.sweep.system_prompt_texts
            pending = grid.prompts(key.removeprefix("models."))
            requests = [(texts[str(cell.system_prompt)], prompt) for prompt, cell, _ in pending]
        checkpoint = checkpoints.inspect(engine)
        check_checkpoint(key, engine, checkpoint, requests, reserved)
        sizes[key] = checkpoint.weights_gb
    return sizes
