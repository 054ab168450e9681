"""Finds room on the cluster for the work that is left, or says what would fit."""

import contextlib
import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from refusal_ray.checkpoints.downloads import weights_of
from refusal_ray.cluster import session
from refusal_ray.cluster.machine import installed_packages
from refusal_ray.cluster.needs import NodeAccess, ask_for_access, lacks, require_disk
from refusal_ray.cluster.placement import Demand, Node, NoRoom, Placement, Unfit, place
from refusal_ray.config.presets import ready_judges
from refusal_ray.config.schema import Config, EngineConfig, JudgeConfig, model_key
from refusal_ray.plan.grid import Grid
from refusal_ray.plan.other_judges import advice
from refusal_ray.waiting import announced

log = logging.getLogger(__name__)

_POLL_SECONDS = 5
# A guess at one replica's seconds a trial, for each GB of weights on each of its GPUs. A verdict
# is mostly prompt, which is read much faster than a response is written.
_SECONDS_PER_GB = 0.05 / 8
_VERDICT_SHARE = 0.35
_READING_AS_RESPONSES = 10
_USUAL_GB, _LEAST_GB = 8.0, 2.0
_own_packages = cache(installed_packages)

Sizes = Mapping[str, float | None]
"""GB of weights by config key, where known."""
Workloads = Mapping[str, float]
"""Each engine's work by config key, counted in responses."""


def needed_engines(config: Config, grid: Grid) -> dict[str, EngineConfig]:
    """Give the engines that have work, by config key. No other is ever loaded."""
    load = workloads(config, grid)
    return {key: engine for key, engine in config.engines.items() if load[key]}


def require_room_here(config: Config, load: Workloads) -> None:
    """If the work is for a private Ray, refuse what cannot fit before that takes time to start."""
    needs_ray = any(load[key] and engine.kind.on_ray for key, engine in config.engines.items())
    if not needs_ray or config.cluster.wait_minutes:
        return
    if node := session.private_node(config.cluster.address):
        try:
            _place(config, load, {}, [node], {})
        except NoRoom as error:
            raise _with_remedy(error, config, load, {}, [node], {}) from None


def find_room(
    config: Config, grid: Grid, sizes: Sizes, minutes: float
) -> tuple[Placement, list[Node]]:
    """Place the work, waiting up to `minutes` for nodes to join.

    The nodes are asked whether they can get at the checkpoints that have an entry in `sizes`.
    """
    hosted = {key: e for key, e in needed_engines(config, grid).items() if e.kind.on_ray}
    weights = {key: weights_of(e, sizes[key]) for key, e in hosted.items() if key in sizes}
    load, deadline, reported = workloads(config, grid), None, None
    with contextlib.ExitStack() as stack:
        while True:
            with announced("Asking the nodes"):
                nodes = session.survey() if hosted else []
                access = ask_for_access(nodes, weights)
            try:
                return _place(config, load, sizes, nodes, access), nodes
            except NoRoom as error:
                if not minutes or (deadline and time.monotonic() >= deadline):
                    raise _with_remedy(error, config, load, sizes, nodes, access) from None
                if type(error) is not reported:
                    reported = type(error)
                    log.warning("%s Waiting up to %g minutes for nodes.", error.cause, minutes)
                if deadline is None:
                    deadline = time.monotonic() + minutes * 60
                    session.ask_autoscaler(_least_gpus(config, load))
                    stack.callback(session.ask_autoscaler, 0)
            time.sleep(min(_POLL_SECONDS, minutes * 60))


def _place(
    config: Config, load: Workloads, sizes: Sizes, nodes: Sequence[Node], access: NodeAccess
) -> Placement:
    def checked(demand: Demand) -> Demand:
        asked = nodes if demand.config.kind.on_ray else []
        on_gpu = demand.gpus > 0
        found = {n.id: list(lacks(demand.key, demand.config, on_gpu, n, access)) for n in asked}
        return replace(demand, unfit={n: "; ".join(some) for n, some in found.items() if some})

    # With a wait for an autoscaler, no GPU yet is no reason to settle for CPUs.
    has_gpus = config.cluster.wait_minutes > 0 or any(n.gpus + n.busy_gpus for n in nodes)
    models, judges = (list(map(checked, side)) for side in _demands(config, load, sizes, has_gpus))
    placement = place(nodes, models, judges, config.cluster.schedule)
    require_disk(placement, nodes, access)
    return placement


def workloads(config: Config, grid: Grid) -> Workloads:
    reading = dict.fromkeys(grid.readers, _READING_AS_RESPONSES)
    models = {model_key(name): left + reading.get(name, 0) for name, left in grid.left.items()}
    return {**models, **dict.fromkeys(config.judges, grid.judged * _VERDICT_SHARE)}


def _demands(
    config: Config, load: Workloads, sizes: Sizes, has_gpus: bool
) -> tuple[list[Demand], list[Demand]]:
    """Work out what the models ask of the cluster, and what the judges do."""
    models: list[Demand] = []
    judges: list[Demand] = []
    for key in filter(load.get, config.engines):
        engine = config.engines[key]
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


def _least_gpus(config: Config, load: Workloads) -> int:
    models, judges = _demands(config, load, {}, has_gpus=True)
    needs = max((m.least_gpus for m in models), default=0), sum(j.least_gpus for j in judges)
    return math.ceil(max(needs) if config.cluster.schedule == "phased" else sum(needs))


def _with_remedy(
    error: NoRoom,
    config: Config,
    load: Workloads,
    sizes: Sizes,
    nodes: Sequence[Node],
    access: NodeAccess,
) -> NoRoom:
    """Add a judge with which the work would fit, or else what keeps the models from fitting."""
    sizes = {**sizes, "judge": None}
    access = {node: {**answers, "judge": ()} for node, answers in access.items()}
    fitting: dict[str, JudgeConfig] = {}
    for name, judge in ready_judges().items():
        try:
            _place(config.with_engines({"judge": judge}), load, sizes, nodes, access)
        except NoRoom as other:
            if isinstance(other, Unfit) and not (judge.kind.on_ray or isinstance(error, Unfit)):
                error = other  # No choice of judge removes it.
        else:
            if not judge.kind.on_ray or judge.path != config.judge.path:
                fitting[name] = judge
    is_waivable = isinstance(error, Unfit) and "needs." in error.cause
    waiver = "To waive a need, set it to null, or disk_gb to 0.\n" if is_waivable else ""
    if fitting:
        best, words = advice(fitting)
        return NoRoom(error.cause, waiver + words, best)
    if isinstance(error, Unfit):
        return NoRoom(error.cause, waiver)
    return NoRoom(
        error.cause,
        "A model does not fit either way. Add GPUs, change its tensor_parallel or replicas, or use "
        "engine=transformers or engine=openai; experiment=demo needs no GPU. For an autoscaler, "
        "set cluster.wait_minutes.",
    )
