"""Turns the work that is left into a demand for GPUs."""

from collections.abc import Mapping, Sequence

from refusal_ray.cluster.gpus import Demand, Node
from refusal_ray.cluster.placement import Placement, place
from refusal_ray.config.schema import Config, EngineConfig
from refusal_ray.engines import local
from refusal_ray.sweep.grid import Grid

# A guess at one replica's seconds a trial, for each GB of weights on each of its GPUs. A verdict
# is mostly prompt, which is read much faster than a response is written.
_SECONDS_PER_GB = 0.05 / 8
_VERDICT_SHARE = 0.35
_USUAL_GB, _LEAST_GB = 8.0, 2.0

Sizes = Mapping[str, float | None]
"""GB of weights by config key, where known."""


def needed_engines(config: Config, grid: Grid) -> dict[str, EngineConfig]:
    """By config key. A finished model, or a judge with nothing to judge, is never loaded."""
    work = {name: grid.work(name) for name in grid.models}
    engines: dict[str, EngineConfig] = {
        f"models.{name}": model for name, model in config.models.items() if work[name].trials
    }
    if any(left.judged for left in work.values()):
        engines["judge"] = config.judge
    return engines


def demands(
    config: Config, grid: Grid, sizes: Sizes, has_gpus: bool
) -> tuple[list[Demand], Demand | None]:
    """The models' and the judge's."""
    work = {name: grid.work(name) for name in grid.models}
    models = [
        _demand(name, model, work[name].trials, sizes.get(f"models.{name}"), has_gpus)
        for name, model in config.models.items()
        if work[name].trials
    ]
    verdicts = sum(left.judged for left in work.values()) * _VERDICT_SHARE
    judge = _demand("the judge", config.judge, verdicts, sizes.get("judge"), has_gpus)
    return models, judge if verdicts else None


def place_work(config: Config, grid: Grid, sizes: Sizes, nodes: Sequence[Node]) -> Placement:
    # With a wait for an autoscaler, no GPU yet is no reason to settle for CPUs.
    has_gpus = config.cluster.wait_minutes > 0 or any(n.gpus + n.busy_gpus for n in nodes)
    return place(nodes, *demands(config, grid, sizes, has_gpus), config.cluster.schedule)


def _demand(
    name: str, config: EngineConfig, trials: float, measured_gb: float | None, has_gpus: bool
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
    size = config.weights_gb or measured_gb
    seconds = trials * _SECONDS_PER_GB * max((size or _USUAL_GB) / config.shards, _LEAST_GB)
    return Demand(name, config, gpus, seconds, size)
