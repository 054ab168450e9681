"""Moves GPUs between the engines of a streaming run, once their speeds have been measured."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from refusal_ray.cluster.placement import (
    Demand,
    Deployment,
    Node,
    Stranded,
    Turn,
    place_beside,
    resplit,
)
from refusal_ray.config.schema import engine_name
from refusal_ray.plan.planner import Plan
from refusal_ray.sweep.engines import Engines
from refusal_ray.text import counted, joined

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
_LEAST_DONE = 30
_LEAST_ROUNDS = 2
"""Short responses come first, so each slot must have turned over more than once."""
_FULL_SHARE = 0.8
_LEAST_GAIN = 0.05


@dataclass(frozen=True)
class Pace:
    """How fast one engine has worked since its replicas last changed."""

    seconds_each: float
    """The seconds that one full replica would spend on a trial."""
    is_full: bool
    trials_left: float
    start_seconds: float


def better_split(nodes: Sequence[Node], running: Turn, paces: Sequence[Pace]) -> Turn | None:
    """Find a split of the GPUs that saves twice the time that its new replicas take to load."""
    measured = tuple(_measured(now, pace) for now, pace in zip(running, paces, strict=True))
    moved = resplit(nodes, measured)
    before, after = (max(each.seconds for each in split) for split in (measured, moved))
    loads = [
        pace.start_seconds
        for old, new, pace in zip(running, moved, paces, strict=True)
        if len(new.replicas) > len(old.replicas)
    ]
    return moved if loads and before - after > max(2 * max(loads), _LEAST_GAIN * before) else None


def _measured(deployment: Deployment, pace: Pace) -> Deployment:
    # Small batches are quick, so an engine that is not full seems faster than it is.
    least_auto_replicas = 1 if pace.is_full else math.ceil(len(deployment.replicas) / 3)
    seconds = pace.seconds_each * pace.trials_left
    return replace(
        deployment,
        demand=replace(deployment.demand, seconds=seconds, least_auto_replicas=least_auto_replicas),
    )


class Balancer:
    def __init__(self, plan: Plan, engines: Engines, done: Callable[[str], int]) -> None:
        """`done` counts the trials that the engine at a config key has dealt with."""
        self._plan, self._engines, self._done = plan, engines, done
        self._done_before = {
            each.demand.key: done(each.demand.key) for each in plan.placement.deployments
        }
        self._judges = [judge for judge in plan.placement.judges if any(judge.replicas)]
        self._seconds_when_full: dict[str, float] = {}

    async def place(self, turn: Turn) -> Turn:
        """The judges keep the GPUs that they have gained, if the next models fit in the rest."""
        pools = [self._engines.pools[judge.demand.key] for judge in self._judges]
        planned = [judge.replicas for judge in self._judges]
        if planned == [pool.replicas for pool in pools]:
            return turn
        taken = [replica for pool in pools for replica in pool.replicas]
        while not (placed := place_beside(self._plan.nodes, taken, turn)):
            largest = max(pools, key=lambda pool: len(pool.replicas))
            if len(largest.replicas) == 1:
                raise Stranded("The next models do not fit beside the judges.")
            await largest.shrink_to(len(largest.replicas) - 1)
            taken = [replica for pool in pools for replica in pool.replicas]
        return placed

    async def run(self, turn: Turn) -> None:
        """Watch the engines and move GPUs between them, until this is cancelled."""
        demands = [each.demand for each in (*turn, *self._judges) if any(each.replicas)]
        while sum(demand.grows for demand in demands) > 1:
            if split := await self._watch(demands):
                await self._move(split)

    async def _watch(self, demands: Sequence[Demand]) -> Turn | None:
        """Measure until a better split appears. Give None once some replica is not serving."""
        marks: dict[str, tuple[float, int]] = {}
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            pools = {demand.key: self._engines.pools.get(demand.key) for demand in demands}
            steady = {key: pool for key, pool in pools.items() if pool and pool.is_steady}
            if len(steady) < len(pools):
                return None
            if not marks:
                marks = {key: (pool.used_seconds, self._done(key)) for key, pool in steady.items()}
                began = time.monotonic()
                continue
            paces = [self._pace(key, *marks[key], time.monotonic() - began) for key in steady]
            running = tuple(Deployment(d, steady[d.key].replicas) for d in demands)
            known = [pace for pace in paces if pace]
            if len(known) < len(paces):
                continue
            if split := better_split(self._plan.nodes, running, self._whole_run(running, known)):
                return split

    def _pace(self, key: str, used: float, done: int, seconds: float) -> Pace | None:
        """Give the pace since the measuring began, or None if too little has been done to tell."""
        pool = self._engines.pools[key]
        used, done, replicas = pool.used_seconds - used, self._done(key) - done, len(pool.replicas)
        if done < _LEAST_DONE or seconds < _LEAST_ROUNDS * used / done * pool.slots / replicas:
            return None
        if used > _FULL_SHARE * seconds * replicas:
            self._seconds_when_full[key] = used / done
        each = max(used / done, self._seconds_when_full.get(key, 0))
        start = max(actor.start_seconds for actor in pool.actors)
        return Pace(each, key in self._seconds_when_full, self._left(key), start)

    def _left(self, key: str) -> int:
        grid, is_judge = self._plan.grid, key in self._plan.config.judges
        planned = grid.judged if is_judge else grid.left[engine_name(key)]
        return max(planned - (self._done(key) - self._done_before[key]), 0)

    def _whole_run(self, running: Turn, paces: Sequence[Pace]) -> list[Pace]:
        """Add the work of later turns, whose models are taken to be like those of this one."""
        judges = self._plan.config.judges
        now = sum(self._left(each.demand.key) for each in running if each.demand.key not in judges)
        scale = sum(self._left(key) for key in self._done_before if key not in judges) / (now or 1)
        return [
            pace
            if each.demand.key in judges
            else replace(pace, trials_left=pace.trials_left * scale)
            for each, pace in zip(running, paces, strict=True)
        ]

    async def _move(self, split: Turn) -> None:
        sizes = (f"{e.demand.name} gets {counted(len(e.replicas), 'replica')}" for e in split)
        log.info("By their measured speeds, %s.", joined(sizes))
        pools = self._engines.pools
        await asyncio.gather(*(pools[e.demand.key].shrink_to(len(e.replicas)) for e in split))
        for each in split:
            if pool := pools.get(each.demand.key):
                pool.grow_to(each.replicas)
