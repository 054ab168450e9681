"""Decides when each model and each judge is loaded, and sends the trials through both stages."""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass

from refusal_ray.cluster.placement import Deployment, Turn
from refusal_ray.config.schema import ClusterConfig
from refusal_ray.engines.base import Completion, Reader
from refusal_ray.loop import meanwhile
from refusal_ray.plan.grid import Trial
from refusal_ray.plan.planner import Plan
from refusal_ray.schema import Likeliest
from refusal_ray.sweep.balance import Balancer
from refusal_ray.sweep.engines import Engines
from refusal_ray.sweep.judging import Case, Judging, Submit
from refusal_ray.sweep.losses import Losses
from refusal_ray.sweep.reading import read_all
from refusal_ray.sweep.responding import Responding
from refusal_ray.sweep.stopping import Pauses, Stopping

_CASE_OVERHEAD_BYTES = 500


@dataclass
class Schedule:
    plan: Plan
    engines: Engines
    responding: Responding
    judging: Judging
    losses: Losses
    balancer: Balancer
    stopping: Stopping
    pauses: Pauses
    existing: Iterator[tuple[Trial, Completion | str]]
    """The responses that need no model, or in place of one its error's code."""
    store_read: Callable[[str, Sequence[Likeliest]], Awaitable[None]]

    def __post_init__(self) -> None:
        self._trials = self.stopping.trials
        self._readers = set(self.plan.grid.readers)
        self._horizon = self.stopping.last_stage
        """The stage after which the models make way, for each other or for the judges."""
        self._is_phased = self.plan.placement.has_waves

    async def run(self) -> None:
        if not self.plan.grid.has_responses:
            await self.stopping.look()  # The run may have been interrupted at one.
        await (self._phased() if self._is_phased else self._streaming())

    def _turns(self, until: int) -> list[Turn]:
        """The models with work up to this stage. Every look needs the baseline, so it leads."""

        def is_later(model: Deployment) -> bool:
            return bool(self.stopping.last_stage) and model.demand.name != self.plan.config.baseline

        def has_work(model: Deployment) -> bool:
            name = model.demand.name
            return self._trials[name].stage <= until or name in self._readers

        turns = (sorted(filter(has_work, t), key=is_later) for t in self.plan.placement.turns)
        return sorted((tuple(turn) for turn in turns if turn), key=lambda turn: is_later(turn[0]))

    def _next_turn(self) -> Turn | None:
        """All models reach the horizon before any goes beyond it."""
        if not self._turns(self._horizon):
            self._horizon = self.stopping.last_stage
        return next(iter(self._turns(self._horizon)), None)

    async def _streaming(self) -> None:
        """The judges stay loaded, and take each response as it comes."""
        async with self.engines.judges() as judges, self.judging.running(judges) as submit:
            await self.responding.replay(self.existing, submit)
            while planned := self._next_turn():
                turn = await self.balancer.place(planned)
                await self.engines.prepare_for(turn)
                async with meanwhile(self.balancer.run(turn)):
                    await self._respond(turn, submit, go_on=lambda: True)
            await self.engines.prepare_for(())

    async def _phased(self) -> None:
        """Models and judges take the same GPUs in alternating waves."""
        has_existing = self.plan.grid.has_responses
        async with meanwhile(self.engines.download_judges()):
            while self._next_turn():
                await self._wave(has_existing)
                await self.stopping.look()
                has_existing = False

    async def _wave(self, has_existing: bool) -> None:
        """Let the models fill a wave. Then judge that, and any responses that exist already."""
        wave = _Wave(self.plan.config.cluster)

        async def hold(case: Case) -> None:
            self.losses.count_waiting(case.row)
            wave.add(case)

        while wave.is_open() and (turns := self._turns(self._horizon)):
            await self.engines.prepare_for(turns[0])
            await self._respond(turns[0], hold, wave.is_open)
        if wave.cases or has_existing:
            await self.engines.prepare_for(())
            async with self.engines.judges() as judges, self.judging.running(judges) as submit:
                while wave.cases:
                    await submit(wave.cases.popleft())
                await self.responding.replay(self.existing, submit)

    async def _respond(self, turn: Turn, submit: Submit, go_on: Callable[[], bool]) -> None:
        """The models of a turn answer side by side and stage by stage, while `go_on` says so."""
        trials = {model.demand.name: self._trials[model.demand.name] for model in turn}
        together = asyncio.Barrier(len(turn))
        stage = min(self._horizon, *(own.stage for own in trials.values()))

        async def respond(name: str) -> None:
            nonlocal stage
            async with AsyncExitStack() as loaded:
                model = await loaded.enter_async_context(self.engines.model(name))
                if name in self._readers:
                    await self._read(name, model.engine)
                while stage <= self._horizon:
                    await self.responding.collect(
                        name, model, trials[name].take(stage, go_on), submit
                    )
                    if not trials[name].left:
                        await loaded.aclose()
                    if await together.wait() == 0:
                        stage = await self._after(stage, turn, go_on)
                    await together.wait()

        async with asyncio.TaskGroup() as tasks:
            for name in trials:
                tasks.create_task(respond(name))

    async def _after(self, stage: int, turn: Turn, go_on: Callable[[], bool]) -> int:
        """Take the look that ends a stage, or make way for it. Give the turn's next stage."""
        last = self.stopping.last_stage
        if not go_on():
            return last + 1
        if not self._is_phased:
            await self.stopping.look()
        working = tuple(model for model in turn if self._trials[model.demand.name].left)
        if working and self._horizon == last:
            names, lead = {model.demand.name for model in turn}, working[0].demand.name
            waiting = [other for other in self._turns(last) if other[0].demand.name not in names]
            needs_others = self._is_phased or (waiting and lead == self.plan.config.baseline)
            if needs_others and self.pauses.is_due(working, waiting, self._trials[lead].left):
                self._horizon = stage
        return min((self._trials[model.demand.name].stage for model in working), default=last + 1)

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
