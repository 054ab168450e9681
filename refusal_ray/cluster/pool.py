"""An engine made of Ray actors, each replaced when it dies."""

import asyncio
import contextlib
import itertools
import logging
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, field

import ray
from ray.exceptions import RayError

from refusal_ray.cluster.actor import Actor, LoadFailed, PoolSettings, started
from refusal_ray.cluster.host import HEARTBEAT_SECONDS
from refusal_ray.cluster.placement import Replica, Stranded
from refusal_ray.engines.base import Completion, IdentityCheck, Request, RequestFailed
from refusal_ray.errors import RunError

log = logging.getLogger(__name__)

_DEATHS_TO_RUN_ALONE = 2
_FULL_BATCH = 16
_LOAD_ATTEMPTS = 3
_FUTILE_DEATHS = 5
_GATHER_SECONDS = 0.01
_STRANDED_SECONDS = 45


@dataclass(slots=True)
class Job:
    number: int
    request: Request
    result: asyncio.Future[Completion]
    sent: float = 0.0
    deaths: int = 0
    copied: bool = False


@dataclass(eq=False)
class Workload:
    """What one replica holds."""

    jobs: dict[int, Job] = field(default_factory=dict)
    progressed: float = 0.0
    longest: float = 0.0
    """The longest that it has taken over a job."""
    alone: bool = False


class Dispatcher:
    """Which replica gets which request. Replicas pull work, so a slow one simply gets less."""

    def __init__(self, slots: int) -> None:
        # Work waits inside the actor, so that its engine stays full between two calls.
        self.window = max(2 * slots, _FULL_BATCH)
        self._least = min(slots, _FULL_BATCH)
        self._numbers = itertools.count()
        self._queue: deque[Job] = deque()
        self._suspects: list[Job] = []
        self._held = 0
        self.workloads: set[Workload] = set()

    def add(self, request: Request, result: asyncio.Future[Completion]) -> None:
        self._queue.append(Job(next(self._numbers), request, result))

    def take(self, workload: Workload, now: float) -> list[Job]:
        """Fill a replica to the common level, in order, so a prompt's trials stay together."""
        if workload.alone and workload.jobs:
            return []
        workload.alone = False
        if self._suspects and not any(other.alone for other in self.workloads):
            # One replica drains, then runs the suspects one by one to see which is guilty.
            workload.alone = True
            jobs = [] if workload.jobs else [self._suspects.pop()]
        elif self._queue:
            level = math.ceil((len(self._queue) + self._held) / len(self.workloads))
            count = min(max(level, self._least), self.window) - len(workload.jobs)
            jobs = [self._queue.popleft() for _ in range(min(count, len(self._queue)))]
        else:
            jobs = [] if workload.jobs else self._overdue(workload, now)
        if not workload.jobs:
            workload.progressed = now
        for job in jobs:
            job.sent = now
            workload.jobs[job.number] = job
        self._held += len(jobs)
        return jobs

    def finish(
        self, workload: Workload, results: Iterable[tuple[int, Completion | str]], now: float
    ) -> None:
        for number, outcome in results:
            job = workload.jobs.pop(number)
            self._held -= 1
            workload.progressed, workload.longest = now, max(workload.longest, now - job.sent)
            if job.result.done():
                continue
            if isinstance(outcome, str):
                job.result.set_exception(RequestFailed(outcome))
            else:
                job.result.set_result(outcome)

    def lose(self, workload: Workload, code: str) -> None:
        """Its jobs are redone. One that was there for two deaths, then dies alone, has failed."""
        self.workloads.discard(workload)
        self._held -= len(workload.jobs)
        for job in reversed(workload.jobs.values()):
            job.copied = False
            if job.result.done() or any(job.number in other.jobs for other in self.workloads):
                continue
            job.deaths += 1
            if job.deaths > _DEATHS_TO_RUN_ALONE and len(workload.jobs) == 1:
                job.result.set_exception(RequestFailed(code))
            elif job.deaths >= _DEATHS_TO_RUN_ALONE:
                self._suspects.insert(0, job)
            else:
                self._queue.appendleft(job)

    def _overdue(self, idle: Workload, now: float) -> list[Job]:
        """Jobs stuck on a straggler.

        Racing two replicas would favour short responses, and so refusals. Hence only jobs that
        are far older than any that this replica needed are copied.
        """
        if not idle.longest:
            return []
        before = now - 1.5 * idle.longest - 1
        others = (workload for workload in self.workloads if not workload.alone)
        stuck = (j for workload in others for j in workload.jobs.values() if j.sent < before)
        jobs = list(itertools.islice((j for j in stuck if not j.copied), self.window))
        for job in jobs:
            job.copied = True
        return jobs


class Pool:
    def __init__(
        self, name: str, settings: PoolSettings, replicas: int, check_identity: IdentityCheck
    ) -> None:
        self._name, self._settings, self._check_identity = name, settings, check_identity
        self._dispatcher = Dispatcher(settings.config.slots)
        self._has_work = asyncio.Event()
        self._replicas = replicas
        self._placed = 0
        self._has_served = False
        self._deaths_in_a_row = 0
        self.ready = asyncio.Event()
        self.capacity = replicas * self._dispatcher.window

    async def complete(self, request: Request) -> Completion:
        result: asyncio.Future[Completion] = asyncio.get_running_loop().create_future()
        self._dispatcher.add(request, result)
        self._has_work.set()
        return await result

    async def keep_alive(self, gpus: Replica) -> None:
        failures = 0
        while True:
            try:
                async with started(gpus) as actor:
                    self._placed += 1
                    try:
                        self._check_identity(await actor.load(self._settings, gpus))
                        failures = 0
                        await self._serve(actor)
                    finally:
                        self._placed -= 1
            except LoadFailed as error:
                failures += 1
                if failures >= _LOAD_ATTEMPTS or not (self.ready.is_set() or error.may_pass):
                    self._give_up(error)
                    return

    async def watch_for_room(self) -> None:
        since = time.monotonic()
        while time.monotonic() - since < _STRANDED_SECONDS:
            await asyncio.sleep(1)
            if self._placed:
                since = time.monotonic()
        raise Stranded(f"No replica of {self._name} has found its GPUs.")

    def _give_up(self, error: LoadFailed) -> None:
        self._replicas -= 1
        message = f"{self._name} failed to load: {error}\n{_logs()}"
        if not self._replicas:
            raise RunError(message)
        log.warning("A replica of %s", message)

    async def _serve(self, actor: Actor) -> None:
        """Return when the engine is dead or hung."""
        workload, dispatcher, patience = (
            Workload(),
            self._dispatcher,
            self._settings.config.patience,
        )
        dispatcher.workloads.add(workload)
        self.ready.set()
        dead = False
        while not dead:
            jobs = dispatcher.take(workload, time.monotonic())
            if not workload.jobs:
                await self._wait_for_work()
                continue
            batch = actor.envelope.seal([(job.number, job.request) for job in jobs])
            try:
                async with asyncio.timeout(patience + HEARTBEAT_SECONDS):
                    reply = await actor.handle.exchange.remote(batch)
            except (RayError, TimeoutError):
                actor.is_responsive = False
                break
            results, dead = actor.envelope.open(reply)
            dispatcher.finish(workload, results, time.monotonic())
            if results:
                self._has_served, self._deaths_in_a_row = True, 0
            elif time.monotonic() - workload.progressed > patience:
                break
        self._bury(workload, hung=time.monotonic() - workload.progressed > patience)

    def _bury(self, workload: Workload, hung: bool) -> None:
        cause = f"finished nothing in {self._settings.config.patience:g} s" if hung else "died"
        log.warning(
            "A replica of %s %s. Redoing its %d requests.", self._name, cause, len(workload.jobs)
        )
        self._dispatcher.lose(workload, "timeout" if hung else "engine_died")
        self._has_work.set()
        self._deaths_in_a_row += 1
        # Each trial of a prompt that kills the engine costs one more death.
        allowed = (_FUTILE_DEATHS + self._replicas) * (20 if self._has_served else 1)
        if self._deaths_in_a_row >= allowed:
            raise RunError(f"{self._name} {cause} {allowed} times in a row. {_logs()}")

    async def _wait_for_work(self) -> None:
        self._has_work.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HEARTBEAT_SECONDS):
                await self._has_work.wait()
        await asyncio.sleep(_GATHER_SECONDS)


@contextlib.asynccontextmanager
async def pooled(
    name: str, settings: PoolSettings, replicas: Sequence[Replica], check_identity: IdentityCheck
) -> AsyncIterator[Pool]:
    """Usable at once: the replicas load side by side while requests wait."""
    pool = Pool(name, settings, len(replicas), check_identity)
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(pool.keep_alive(gpus)) for gpus in replicas]
        tasks.append(group.create_task(pool.watch_for_room()))
        yield pool
        for task in tasks:
            task.cancel()


def _logs() -> str:
    folder = ray._private.worker.global_worker.node.get_logs_dir_path()
    return f"The engine's own log is on its node, in {folder}/worker-*."
