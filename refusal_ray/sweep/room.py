"""Finds room on the cluster for the work that is left, or says what would fit."""

import contextlib
import logging
import math
import time
from collections.abc import Sequence

from refusal_ray.cluster import session
from refusal_ray.cluster.gpus import Node
from refusal_ray.cluster.placement import NoRoom, Placement
from refusal_ray.config.compose import load_config
from refusal_ray.config.presets import presets
from refusal_ray.config.schema import Config
from refusal_ray.errors import UsageError
from refusal_ray.sweep.demand import Sizes, demands, needed_engines, place_work
from refusal_ray.sweep.grid import Grid

log = logging.getLogger(__name__)

_POLL_SECONDS = 5


def find_room(
    config: Config, grid: Grid, sizes: Sizes, minutes: float
) -> tuple[Placement, list[Node]]:
    """Place the work, waiting up to `minutes` for nodes to join."""
    uses_ray = any(engine.on_ray for engine in needed_engines(config, grid).values())
    deadline = None
    with contextlib.ExitStack() as stack:
        while True:
            nodes = session.survey() if uses_ray else []
            try:
                return place_work(config, grid, sizes, nodes), nodes
            except NoRoom as error:
                if not minutes or (deadline and time.monotonic() >= deadline):
                    raise NoRoom(error.cause, _remedy(config, grid, sizes, nodes)) from None
                if deadline is None:
                    deadline = time.monotonic() + minutes * 60
                    log.warning("%s Waiting up to %g minutes for nodes.", error.cause, minutes)
                    session.ask_autoscaler(_least_gpus(config, grid))
                    stack.callback(session.ask_autoscaler, 0)
            time.sleep(min(_POLL_SECONDS, minutes * 60))


def _least_gpus(config: Config, grid: Grid) -> int:
    models, judge = demands(config, grid, {}, has_gpus=True)
    needs = (max((m.least_gpus for m in models), default=0), judge.least_gpus if judge else 0)
    return math.ceil(max(needs) if config.cluster.schedule == "phased" else sum(needs))


def _remedy(config: Config, grid: Grid, sizes: Sizes, nodes: Sequence[Node]) -> str:
    fitting = []
    for name in presets()["judge"]:
        # Passes over a preset that needs more keys, too.
        with contextlib.suppress(UsageError):
            other = config.model_copy(update={"judge": load_config([f"judge={name}"]).judge})
            place_work(other, grid, {**sizes, "judge": None}, nodes)
            fitting.append(f"judge={name}")
    if fitting:
        remedy = f"These presets would fit: {', '.join(fitting)}, or judge=openai for a server."
    else:
        remedy = (
            "A model does not fit either way. Add GPUs, change its tensor_parallel or replicas, "
            "or use engine=transformers or engine=openai; experiment=demo needs no GPU."
        )
    return f"{remedy} For an autoscaler, set cluster.wait_minutes."
