"""Turns the work that is left into a demand for GPUs, and finds room for it."""

import contextlib
import logging
import time
from collections.abc import Sequence

from refusal_ray.cluster import session
from refusal_ray.cluster.gpus import Demand, Node
from refusal_ray.cluster.placement import NoRoom, Placement, place
from refusal_ray.config.compose import load_config, presets
from refusal_ray.config.schema import Config, EngineConfig
from refusal_ray.engines import local
from refusal_ray.errors import UsageError
from refusal_ray.sweep.grid import Grid

log = logging.getLogger(__name__)

# A guess at one replica's seconds a trial, for each GB of weights on each of its GPUs. A verdict
# is mostly prompt, which is read much faster than a response is written.
_SECONDS_PER_GB, _VERDICT_SHARE, _USUAL_GB = 0.05 / 8, 0.35, 8.0
_POLL_SECONDS = 5


def needed_engines(config: Config, grid: Grid) -> dict[str, EngineConfig]:
    """By config key. A finished model, or a judge with nothing to judge, is never loaded."""
    work = {name: grid.work(name) for name in grid.models}
    engines: dict[str, EngineConfig] = {
        f"models.{name}": model for name, model in config.models.items() if work[name].trials
    }
    if any(left.judged for left in work.values()):
        engines["judge"] = config.judge
    return engines


def find_room(
    config: Config, grid: Grid, sizes: dict[str, float | None], minutes: float
) -> tuple[Placement, list[Node]]:
    """Place the work, waiting up to `minutes` for nodes to join."""
    engines = [engine for engine in needed_engines(config, grid).values() if engine.on_ray]
    deadline, asked = time.monotonic() + minutes * 60, False
    try:
        while True:
            nodes = session.survey() if engines else []
            try:
                return place_work(config, grid, sizes, nodes), nodes
            except NoRoom as error:
                if not minutes or (asked and time.monotonic() >= deadline):
                    raise
                if not asked:
                    log.warning("%s Waiting up to %g minutes for nodes.", error.cause, minutes)
                    session.ask_autoscaler(_least_gpus(config, engines))
                    asked = True
            time.sleep(min(_POLL_SECONDS, minutes * 60))
    finally:
        if asked:
            session.ask_autoscaler(0)


def place_work(
    config: Config, grid: Grid, sizes: dict[str, float | None], nodes: Sequence[Node]
) -> Placement:
    has_gpus = any(node.gpus + node.busy_gpus for node in nodes)
    work = {name: grid.work(name) for name in grid.models}
    models = [
        _demand(name, model, work[name].trials, sizes.get(f"models.{name}"), has_gpus)
        for name, model in config.models.items()
        if work[name].trials
    ]
    verdicts = sum(left.judged for left in work.values()) * _VERDICT_SHARE

    def with_judge(judge: EngineConfig, size: float | None) -> Placement:
        demand = _demand("the judge", judge, verdicts, size, has_gpus) if verdicts else None
        return place(nodes, models, demand, config.cluster.schedule)

    try:
        return with_judge(config.judge, sizes.get("judge"))
    except NoRoom as error:
        fitting = []
        for name in presets()["judge"]:
            # A preset that needs more keys is passed over too.
            with contextlib.suppress(UsageError):
                judge = load_config([f"judge={name}"]).judge
                with_judge(judge, judge.weights_gb)
                fitting.append(f"judge={name}")
        remedy = (
            f"These presets would fit: {', '.join(fitting)}, or judge=openai for a server."
            if fitting
            else "Raise its tensor_parallel, lower its replicas, add GPUs, or use "
            "engine=transformers or engine=openai; experiment=demo needs no GPU."
        )
        raise NoRoom(
            error.cause, f"{remedy} For an autoscaler, set cluster.wait_minutes."
        ) from None


def _demand(
    name: str, config: EngineConfig, trials: float, size: float | None, has_gpus: bool
) -> Demand:
    gpus: float
    if not config.on_ray:
        gpus = 0
    elif config.gpus != "auto":
        gpus = config.gpus
    elif has_gpus or config.weights_gb or not local.runs_without_gpu(config):
        gpus = config.shards
    else:
        gpus = 0
    seconds = trials * _SECONDS_PER_GB * max((size or _USUAL_GB) / config.shards, 2)
    return Demand(name, config, gpus, seconds, size)


def _least_gpus(config: Config, engines: Sequence[EngineConfig]) -> int:
    needs = [e.shards * (1 if e.replicas == "auto" else e.replicas) for e in engines]
    both = sum(sorted(needs)[-2:])
    return max(needs) if config.cluster.schedule == "phased" else both
