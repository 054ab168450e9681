"""When each engine is loaded: model and judge at once, or in alternating waves."""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack

from refusal_ray.cluster.placement import Group, Placement, Turn
from refusal_ray.config.schema import ClusterConfig
from refusal_ray.engines.base import Completion
from refusal_ray.sweep.grid import Grid, Trial
from refusal_ray.sweep.pipeline import Case, Pipeline, Sink
from refusal_ray.sweep.serving import Serving

_CASE_OVERHEAD_BYTES = 500


class Wave:
    """Responses held in memory until the judge is loaded."""

    def __init__(self, cluster: ClusterConfig) -> None:
        self.cases: deque[Case] = deque()
        self._room = cluster.wave_megabytes * 1e6
        self._seconds = cluster.wave_minutes * 60
        self._deadline = float("inf")

    def is_open(self) -> bool:
        """The clock starts at the first response, so a slow load cannot use a wave up."""
        return self._room > 0 and time.monotonic() < self._deadline

    async def put(self, case: Case) -> None:
        self._deadline = min(self._deadline, time.monotonic() + self._seconds)
        self._room -= sys.getsizeof(case.answer) + _CASE_OVERHEAD_BYTES
        self.cases.append(case)

    async def get(self) -> Case | None:
        return self.cases.popleft() if self.cases else None


class Schedule:
    def __init__(self, grid: Grid, pipeline: Pipeline, serving: Serving) -> None:
        self._grid, self._pipeline, self._serving = grid, pipeline, serving
        self._trials = {model: grid.trials(model) for model in grid.models}
        self._left = {model: grid.work(model).trials for model in grid.models}

    async def run(self, placement: Placement, cluster: ClusterConfig) -> None:
        if placement.schedule == "phased" and placement.judge and placement.turns:
            await self._phased(placement.turns, placement.judge, cluster)
        else:
            await self._streaming(placement.turns, placement.judge)

    async def _streaming(self, turns: tuple[Turn, ...], judge_group: Group | None) -> None:
        async with AsyncExitStack() as stack:
            workers = 0
            if judge_group:
                judge, workers = await stack.enter_async_context(self._serving.judge(judge_group))
            queue: asyncio.Queue[Case | None] = asyncio.Queue(workers)
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            if judge_group:
                tasks.create_task(self._pipeline.judge(judge, workers, queue.get))
            for trial, text in self._grid.supplied():
                await self._pipeline.examine(trial, Completion(text, ""), queue.put)
            for turn in turns:
                await self._generate(turn, queue.put, lambda: True)
            for _ in range(workers):
                await queue.put(None)

    async def _phased(self, turns: tuple[Turn, ...], group: Group, cluster: ClusterConfig) -> None:
        while any(self._left.values()):
            wave = Wave(cluster)
            for turn in turns:
                if wave.is_open():
                    await self._generate(turn, wave.put, wave.is_open)
            if wave.cases:
                async with self._serving.judge(group) as (judge, workers):
                    await self._pipeline.judge(judge, workers, wave.get)

    async def _generate(self, turn: Turn, sink: Sink, go_on: Callable[[], bool]) -> None:
        async def generate(group: Group) -> None:
            name = group.demand.name
            async with self._serving.model(group) as (engine, workers):
                trials = self._counted(name, go_on)
                await self._pipeline.generate(name, engine, workers, trials, sink)

        async with asyncio.TaskGroup() as tasks:
            for group in turn:
                if self._left[group.demand.name]:
                    tasks.create_task(generate(group))

    def _counted(self, model: str, go_on: Callable[[], bool]) -> Iterator[Trial]:
        while self._left[model] and go_on():
            self._left[model] -= 1
            yield next(self._trials[model])
