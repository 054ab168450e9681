"""An engine made of Ray actors, each replaced when it dies."""

import asyncio
import contextlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

from refusal_ray.cluster.actor import Actor, LoadFailed
from refusal_ray.cluster.dispatcher import Dispatcher, Workload
from refusal_ray.cluster.host import HEARTBEAT_SECONDS, Work
from refusal_ray.cluster.placement import ReplicaGpus, Stranded
from refusal_ray.cluster.settings import PoolSettings
from refusal_ray.config.schema import engine_name
from refusal_ray.engines.base import Completion, IdentityCheck, Passage, Request
from refusal_ray.errors import RunError
from refusal_ray.schema import Likeliest

log = logging.getLogger(__name__)

_LOAD_ATTEMPTS = 3
_FUTILE_DEATHS = 5
_GATHER_SECONDS = 0.01
_STRANDED_SECONDS = 45


@dataclass(eq=False)
class _Replica:
    """One copy of the engine, which one actor after another serves on the same GPUs."""

    gpus: ReplicaGpus
    actor: Actor | None = None
    """Set while an actor has its engine loaded."""
    has_gpus: bool = False
    is_idle: bool = False
    """Whether the actor has answered all that it was sent, and so could serve another model."""
    is_closing: bool = False
    failed_loads: int = 0


class Spares:
    """Idle actors, kept for the next model of their family that is placed on their GPUs."""

    def __init__(self) -> None:
        self._actors: dict[tuple[str | None, ReplicaGpus], list[Actor]] = defaultdict(list)

    def keep(self, family: str, actor: Actor) -> None:
        self._actors[family, actor.gpus].append(actor)

    def take(self, family: str | None, gpus: ReplicaGpus) -> Actor | None:
        actors = self._actors[family, gpus]
        return actors.pop(0) if actors else None

    async def keep_only(self, wanted: Iterable[tuple[str | None, ReplicaGpus]]) -> None:
        """Keep an actor for each family and GPUs in `wanted`. End the rest, to free their GPUs."""
        counts, unwanted = Counter(wanted), []
        for key, actors in self._actors.items():
            unwanted += actors[counts[key] :]
            del actors[counts[key] :]
        await asyncio.gather(*(actor.end() for actor in unwanted))


class Pool:
    """An `Engine` and a `Reader`, whose requests are spread over replicas. `pooled` makes one."""

    def __init__(
        self,
        settings: PoolSettings,
        check_identity: IdentityCheck,
        spares: Spares,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._settings, self._check_identity = settings, check_identity
        self._spares, self._tasks = spares, tasks
        self._name = engine_name(settings.key)
        self._dispatcher = Dispatcher(settings.config.slots)
        self._has_work = asyncio.Event()
        self._replicas: dict[_Replica, asyncio.Task[None]] = {}
        self._has_served = self._has_given_up = False
        self._deaths_in_a_row = 0
        self.ready = asyncio.Event()
        """Set once the first replica has loaded."""
        self.used_seconds = 0.0
        """For how long one full replica would have worked on the requests so far."""

    @property
    def replicas(self) -> tuple[ReplicaGpus, ...]:
        return tuple(replica.gpus for replica in self._replicas)

    @property
    def actors(self) -> list[Actor]:
        return [replica.actor for replica in self._replicas if replica.actor]

    @property
    def is_steady(self) -> bool:
        """Whether every replica that was asked for is serving."""
        return len(self.actors) == len(self._replicas) and not self._has_given_up

    @property
    def slots(self) -> int:
        return len(self._replicas) * self._dispatcher.slots

    def workers(self) -> int:
        """How many requests must be in flight to keep the pool full."""
        return len(self._replicas) * self._dispatcher.window * 3 // 2

    async def complete(self, request: Request) -> Completion:
        return cast(Completion, await self._submit(request))

    async def read(self, passage: Passage) -> Likeliest:
        return cast(Likeliest, await self._submit(passage))

    def _submit(self, work: Work) -> asyncio.Future[object]:
        result = asyncio.get_running_loop().create_future()
        self._dispatcher.add(work, result)
        self._has_work.set()
        return result

    def grow_to(self, replicas: Sequence[ReplicaGpus]) -> None:
        """Start the replicas that come after those that the pool has."""
        for gpus in replicas[len(self._replicas) :]:
            replica = _Replica(gpus)
            task = self._replicas[replica] = self._tasks.create_task(self._keep_alive(replica))
            task.add_done_callback(partial(self._replicas.pop, replica))

    async def shrink_to(self, count: int) -> None:
        """Let the last replicas finish what they hold, and return once their GPUs are free."""
        closing = list(self._replicas.items())[count:]
        for replica, task in closing:
            replica.is_closing = True
            if not replica.actor:
                task.cancel()
        if closing:
            await asyncio.wait([task for _, task in closing])

    def close(self) -> None:
        for task in self._replicas.values():
            task.cancel()

    async def watch_for_gpus(self) -> None:
        """Raise Stranded once no replica has had GPUs for a long while."""
        since = time.monotonic()
        while time.monotonic() - since < _STRANDED_SECONDS:
            await asyncio.sleep(1)
            if any(replica.has_gpus for replica in self._replicas):
                since = time.monotonic()
        raise Stranded(f"No replica of {self._name} has found its GPUs.")

    async def _keep_alive(self, replica: _Replica) -> None:
        """Replace each actor that ends, until the replica is closed or cannot be loaded."""
        while not replica.is_closing:
            try:
                await self._run_actor(replica)
            except LoadFailed as error:
                replica.failed_loads += 1
                where_kept = self._settings.shared.keep_failure(str(error), error.log)
                # Once any replica has loaded, the fault cannot lie in the settings.
                may_retry = error.is_worth_retrying or self.ready.is_set()
                if replica.failed_loads >= _LOAD_ATTEMPTS or not may_retry:
                    self._give_up(replica, f"{error}\n{where_kept}".strip())
                    return

    async def _run_actor(self, replica: _Replica) -> None:
        """Load the model into a spare actor or a new one, serve requests, and let the actor go."""
        settings = self._settings
        spare = self._spares.take(settings.family, replica.gpus)
        actor = spare or Actor(replica.gpus)
        try:
            if not spare:
                await actor.start(settings.avoided)
            replica.has_gpus = True
            loaded = await (actor.swap(settings) if spare else actor.load(settings))
            if loaded:
                settings.shared.digests.update(loaded.digests)
                self._check_identity(loaded.identity)
                self._dispatcher.slots = loaded.slots
                replica.actor, replica.failed_loads = actor, 0
                await self._serve(replica, actor)
        finally:
            replica.actor, replica.has_gpus = None, False
            if replica.is_idle and settings.family:
                self._spares.keep(settings.family, actor)
            else:
                await actor.end()

    async def _serve(self, replica: _Replica, actor: Actor) -> None:
        """Pass jobs to the actor and results back, until it dies or hangs or the replica closes."""
        workload, dispatcher = Workload(), self._dispatcher
        patience = self._settings.config.timeout_seconds
        dispatcher.workloads.add(workload)
        self.ready.set()
        while workload.jobs or not replica.is_closing:
            jobs = [] if replica.is_closing else dispatcher.take(workload, time.monotonic())
            if not workload.jobs:
                replica.is_idle = True
                await self._wait_for_work()
                replica.is_idle = False
                continue
            reply = await actor.exchange([(job.number, job.request) for job in jobs], patience)
            if reply:
                self.used_seconds += reply.used_seconds
                dispatcher.finish(workload, reply.results, time.monotonic())
                if reply.results:
                    self._has_served, self._deaths_in_a_row = True, 0
            is_hung = time.monotonic() - workload.progressed_at > patience
            if not reply or reply.is_dead or is_hung:
                self._handle_death(actor, workload, is_hung)
                return
        dispatcher.workloads.discard(workload)

    def _give_up(self, replica: _Replica, message: str) -> None:
        """Go on without a replica that cannot be loaded, unless it was the last."""
        del self._replicas[replica]
        self._has_given_up = True
        if all(other.is_closing for other in self._replicas):
            raise RunError(message)
        log.warning("A replica of %s", message)

    def _handle_death(self, actor: Actor, workload: Workload, is_hung: bool) -> None:
        """Have a lost actor's jobs redone, and stop the run if engines do nothing but die."""
        cause = (
            f"finished nothing in {self._settings.config.timeout_seconds:g} s"
            if is_hung
            else "died"
        )
        redone = f"Redoing its {len(workload.jobs)} requests"
        log.warning("A replica of %s %s on %s. %s.", self._name, cause, actor.node, redone)
        self._dispatcher.lose(workload, "timeout" if is_hung else "engine_died")
        self._has_work.set()
        self._deaths_in_a_row += 1
        # Each trial of a prompt that kills the engine costs one more death.
        allowed = (_FUTILE_DEATHS + len(self._replicas)) * (20 if self._has_served else 1)
        if self._deaths_in_a_row >= allowed:
            files = [file for file, _ in actor.location.logs] if actor.location else []
            raise RunError(
                f"{self._name} {cause} {allowed} times in a row. The engine's own log is on "
                f"{actor.node}, in {' and '.join(files) or 'the logs of Ray'}."
            )

    async def _wait_for_work(self) -> None:
        """Wait for a request or a heartbeat, and then a moment more for a batch to gather."""
        self._has_work.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HEARTBEAT_SECONDS):
                await self._has_work.wait()
        await asyncio.sleep(_GATHER_SECONDS)


@contextlib.asynccontextmanager
async def pooled(
    settings: PoolSettings,
    replicas: Sequence[ReplicaGpus],
    check_identity: IdentityCheck,
    spares: Spares,
) -> AsyncIterator[Pool]:
    """A pool that takes requests at once. They wait while its replicas load side by side."""
    async with asyncio.TaskGroup() as tasks:
        pool = Pool(settings, check_identity, spares, tasks)
        pool.grow_to(replicas)
        watch = tasks.create_task(pool.watch_for_gpus())
        yield pool
        watch.cancel()
        pool.close()
