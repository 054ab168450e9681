"""Decides when each model and each judge is loaded, and sends the trials through both stages."""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass

from refusal_ray.cluster.placement import Turn
from refusal_ray.config.schema import ClusterConfig
from refusal_ray.engines.base import Completion, Reader
from refusal_ray.loop import meanwhile
from refusal_ray.plan.grid import Cursor, Trial
from refusal_ray.plan.planner import Plan
from refusal_ray.schema import Likeliest
from refusal_ray.sweep.balance import Balancer
from refusal_ray.sweep.engines import Engines
from refusal_ray.sweep.judging import Case, Judging, Submit
from refusal_ray.sweep.losses import Losses
from refusal_ray.sweep.reading import read_all
from refusal_ray.sweep.responding import Responding

_CASE_OVERHEAD_BYTES = 500


@dataclass
class Schedule:
    plan: Plan
    engines: Engines
    responding: Responding
    judging: Judging
    losses: Losses
    balancer: Balancer
    existing: Iterator[tuple[Trial, Completion | str]]
    """The responses that need no model, or in place of one its error's code."""
    store_read: Callable[[str, Sequence[Likeliest]], Awaitable[None]]

    def __post_init__(self) -> None:
        self._trials = {model: Cursor(self.plan.grid, model) for model in self.plan.grid.models}
        self._readers = set(self.plan.grid.readers)

    def _has_work(self, model: str) -> bool:
        return bool(self._trials[model].left) or model in self._readers

    async def run(self) -> None:
        placement = self.plan.placement
        if placement.schedule == "phased" and placement.judges and placement.turns:
            await self._phased()
        else:
            await self._streaming()

    async def _streaming(self) -> None:
        """The judges stay loaded, and take each response as it comes."""
        async with self.engines.judges() as judges, self.judging.running(judges) as submit:
            await self.responding.replay(self.existing, submit)
            for planned in self.plan.placement.turns:
                turn = await self.balancer.place(planned)
                await self.engines.prepare_for(turn)
                async with meanwhile(self.balancer.run(turn)):
                    await self._respond(turn, submit, go_on=lambda: True)
            await self.engines.prepare_for(())

    async def _phased(self) -> None:
        """Models and judges take the same GPUs in alternating waves."""
        has_existing = self.plan.grid.has_responses
        async with meanwhile(self.engines.download_judges()):
            while any(map(self._has_work, self._trials)):
                await self._wave(has_existing)
                has_existing = False

    async def _wave(self, has_existing: bool) -> None:
        """Let the models fill a wave. Then judge that, and any responses that exist already."""
        wave = _Wave(self.plan.config.cluster)

        async def hold(case: Case) -> None:
            self.losses.count_waiting(case.row)
            wave.add(case)

        for turn in self.plan.placement.turns:
            unfinished = tuple(model for model in turn if self._has_work(model.demand.name))
            if unfinished and wave.is_open():
                await self.engines.prepare_for(unfinished)
                await self._respond(unfinished, hold, wave.is_open)
        if wave.cases or has_existing:
            await self.engines.prepare_for(())
            async with self.engines.judges() as judges, self.judging.running(judges) as submit:
                while wave.cases:
                    await submit(wave.cases.popleft())
                await self.responding.replay(self.existing, submit)

    async def _respond(self, turn: Turn, submit: Submit, go_on: Callable[[], bool]) -> None:
        """The models of a turn answer side by side, for as long as `go_on` says."""

        async def respond(name: str) -> None:
            async with self.engines.model(name) as model:
                if name in self._readers:
                    await self._read(name, model.engine)
                await self.responding.collect(name, model, self._trials[name].take(go_on), submit)

        async with asyncio.TaskGroup() as tasks:
            for deployment in turn:
                if self._has_work(deployment.demand.name):
                    tasks.create_task(respond(deployment.demand.name))

    async def _read(self, name: str, reader: Reader) -> None:
        self._readers.remove(name)
        if found := await read_all(name, reader, self.plan.passages.each):
            await self.store_read(name, found)


class _Wave:
    """Responses held in memory until the judges are loaded."""

    def __init__(self, cluster: ClusterConfig) -> None:
        self.cases: deque[Case] = deque()
        self._free_bytes = cluster.wave_megabytes * 1e6
        self._seconds = cluster.wave_minutes * 60
        self._deadline = float("inf")

    def is_open(self) -> bool:
        """The clock starts at the first response, so a slow load cannot use a wave up."""
        return self._free_bytes > 0 and time.monotonic() < self._deadline

    def add(self, case: Case) -> None:
        self._deadline = min(self._deadline, time.monotonic() + self._seconds)
        self._free_bytes -= sys.getsizeof(case.answer) + _CASE_OVERHEAD_BYTES
        self.cases.append(case)
