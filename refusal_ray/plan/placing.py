"""Finds room on the cluster for the work that is left, or says what would fit."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from refusal_ray.checkpoints.downloads import weights_of
from refusal_ray.cluster import session
from refusal_ray.cluster.machine import installed_packages
from refusal_ray.cluster.needs import ask_for_access, lacks, lacks_hardware, require_disk
from refusal_ray.cluster.placement import Demand, Node, NoRoom, Placement, Unfit, place
from refusal_ray.config.presets import ready_judges
from refusal_ray.config.schema import Config, EngineConfig, model_key
from refusal_ray.plan.grid import Grid
from refusal_ray.waiting import announced

log = logging.getLogger(__name__)

_POLL_SECONDS = 5
# A guess at one replica's seconds a trial, for each GB of weights on each of its GPUs. A verdict
# is mostly prompt, which is read much faster than a response is written.
_SECONDS_PER_GB = 0.05 / 8
_VERDICT_SHARE = 0.35
_USUAL_GB, _LEAST_GB = 8.0, 2.0
_own_packages = cache(installed_packages)

Sizes = Mapping[str, float | None]
"""GB of weights by config key, where known."""
NodeCheck = Callable[[str, EngineConfig, bool, Node], Iterable[str]]
"""What a node lacks for the engine at a config key, which runs on GPUs or not."""


def needed_engines(config: Config, grid: Grid) -> dict[str, EngineConfig]:
    """Give the engines that have work, by config key. No other is ever loaded."""
    load = _workloads(config, grid)
    return {key: engine for key, engine in config.engines.items() if load[key]}


def find_room(
    config: Config, grid: Grid, sizes: Sizes, minutes: float
) -> tuple[Placement, list[Node]]:
    """Place the work, waiting up to `minutes` for nodes to join.

    The nodes are asked whether they can get at the checkpoints that have an entry in `sizes`.
    """
    hosted = {key: e for key, e in needed_engines(config, grid).items() if e.kind.on_ray}
    weights = {key: weights_of(e, sizes[key]) for key, e in hosted.items() if key in sizes}
    deadline, reported = None, None
    with contextlib.ExitStack() as stack:
        while True:
            with announced("Asking the nodes"):
                nodes = session.survey() if hosted else []
                access = ask_for_access(nodes, weights)
            try:
                placement = _place(config, grid, sizes, nodes, partial(lacks, access=access))
                require_disk(placement, nodes, access)
                return placement, nodes
            except NoRoom as error:
                if not minutes or (deadline and time.monotonic() >= deadline):
                    raise NoRoom(error.cause, _remedy(config, grid, sizes, nodes, error)) from None
                if type(error) is not reported:
                    reported = type(error)
                    log.warning("%s Waiting up to %g minutes for nodes.", error.cause, minutes)
                if deadline is None:
                    deadline = time.monotonic() + minutes * 60
                    session.ask_autoscaler(_least_gpus(config, grid))
                    stack.callback(session.ask_autoscaler, 0)
            time.sleep(min(_POLL_SECONDS, minutes * 60))


def _place(
    config: Config, grid: Grid, sizes: Sizes, nodes: Sequence[Node], check: NodeCheck
) -> Placement:
    def checked(demand: Demand) -> Demand:
        asked = nodes if demand.config.kind.on_ray else []
        found = {n.id: list(check(demand.key, demand.config, demand.gpus > 0, n)) for n in asked}
        return replace(demand, unfit={n: "; ".join(some) for n, some in found.items() if some})

    # With a wait for an autoscaler, no GPU yet is no reason to settle for CPUs.
    has_gpus = config.cluster.wait_minutes > 0 or any(n.gpus + n.busy_gpus for n in nodes)
    models, judges = (list(map(checked, side)) for side in _demands(config, grid, sizes, has_gpus))
    return place(nodes, models, judges, config.cluster.schedule)


def _workloads(config: Config, grid: Grid) -> dict[str, float]:
    """Estimate each engine's work, counted in responses."""
    models = {model_key(name): trials for name, trials in grid.left.items()}
    return {**models, **dict.fromkeys(config.judges, grid.judged * _VERDICT_SHARE)}


def _demands(
    config: Config, grid: Grid, sizes: Sizes, has_gpus: bool
) -> tuple[list[Demand], list[Demand]]:
    """Work out what the models ask of the cluster, and what the judges do."""
    load = _workloads(config, grid)
    models: list[Demand] = []
    judges: list[Demand] = []
    for key, engine in needed_engines(config, grid).items():
        size = engine.weights_gb or sizes.get(key)
        gb_a_gpu = max((size or _USUAL_GB) / engine.shards, _LEAST_GB)
        seconds = load[key] * _SECONDS_PER_GB * gb_a_gpu
        side = judges if key in config.judges else models
        side.append(Demand(key, engine, _gpus(engine, has_gpus), seconds, size))
    return models, judges


def _gpus(engine: EngineConfig, has_gpus: bool) -> float:
    """Decide how many GPUs one replica takes."""
    if not engine.kind.on_ray:
        return 0
    if engine.gpus != "auto":
        return engine.gpus
    if has_gpus or engine.weights_gb or engine.shards > 1:
        return engine.shards
    return 0 if engine.kind.runs_without_gpu(_own_packages()) else engine.shards


def _least_gpus(config: Config, grid: Grid) -> int:
    models, judges = _demands(config, grid, {}, has_gpus=True)
    needs = max((m.least_gpus for m in models), default=0), sum(j.least_gpus for j in judges)
    return math.ceil(max(needs) if config.cluster.schedule == "phased" else sum(needs))


def _remedy(config: Config, grid: Grid, sizes: Sizes, nodes: Sequence[Node], error: NoRoom) -> str:
    if isinstance(error, Unfit):
        is_waivable = "needs." in error.cause
        return "\nTo waive a need, set it to null, or disk_gb to 0." if is_waivable else ""
    fitting = []
    for name, judge in ready_judges().items():
        with contextlib.suppress(NoRoom):
            other = config.with_engines({"judge": judge})
            _place(other, grid, {**sizes, "judge": None}, nodes, lacks_hardware)
            fitting.append(f"judge={name}")
    if fitting:
        remedy = f"These presets would fit: {', '.join(fitting)}, or judge=openai for a server."
    else:
        remedy = (
            "A model does not fit either way. Add GPUs, change its tensor_parallel or replicas, "
            "or use engine=transformers or engine=openai; experiment=demo needs no GPU."
        )
    return f"{remedy} For an autoscaler, set cluster.wait_minutes."
