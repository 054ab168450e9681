"""An engine made of Ray actors, each replaced when it dies."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial

from ray.exceptions import RayError

from refusal_ray.cluster.actor import Actor, LoadFailed
from refusal_ray.cluster.dispatcher import Dispatcher, Workload
from refusal_ray.cluster.host import HEARTBEAT_SECONDS
from refusal_ray.cluster.placement import Replica, Stranded
from refusal_ray.cluster.settings import PoolSettings
from refusal_ray.cluster.spares import Spares
from refusal_ray.config.schema import engine_name
from refusal_ray.engines.base import Completion, IdentityCheck, Request
from refusal_ray.errors import RunError

log = logging.getLogger(__name__)

_LOAD_ATTEMPTS = 3
_FUTILE_DEATHS = 5
_GATHER_SECONDS = 0.01
_STRANDED_SECONDS = 45


@dataclass(eq=False)
class _Post:
    """One replica's place, which actors fill one after another."""

    gpus: Replica
    serving: Actor | None = None
    is_closing: bool = False


class Pool:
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
        self._posts: dict[_Post, asyncio.Task[None]] = {}
        self._placed = 0
        self._has_served = self._has_given_up = False
        self._deaths_in_a_row = 0
        self.ready = asyncio.Event()
        self.used_seconds = 0.0
        """For how long one full replica would have worked on the requests so far."""

    @property
    def replicas(self) -> tuple[Replica, ...]:
        return tuple(post.gpus for post in self._posts)

    @property
    def actors(self) -> list[Actor]:
        return [post.serving for post in self._posts if post.serving]

    @property
    def is_steady(self) -> bool:
        return len(self.actors) == len(self._posts) and not self._has_given_up

    @property
    def slots(self) -> int:
        return len(self._posts) * self._dispatcher.slots

    def workers(self) -> int:
        """The requests at once that keep it full."""
        return len(self._posts) * self._dispatcher.window * 3 // 2

    async def complete(self, request: Request) -> Completion:
        result: asyncio.Future[Completion] = asyncio.get_running_loop().create_future()
        self._dispatcher.add(request, result)
        self._has_work.set()
        return await result

    def grow_to(self, replicas: Sequence[Replica]) -> None:
        for gpus in replicas[len(self._posts) :]:
            post = _Post(gpus)
            task = self._posts[post] = self._tasks.create_task(self._keep_alive(post))
            task.add_done_callback(partial(self._posts.pop, post))

    async def shrink_to(self, count: int) -> None:
        """The last replicas finish what they hold. On return their GPUs are free."""
        closing = list(self._posts.items())[count:]
        for post, task in closing:
            post.is_closing = True
            if not post.serving:
                task.cancel()
        if closing:
            await asyncio.wait([task for _, task in closing])

    def close(self) -> None:
        for task in self._posts.values():
            task.cancel()

    async def watch_for_room(self) -> None:
        since = time.monotonic()
        while time.monotonic() - since < _STRANDED_SECONDS:
            await asyncio.sleep(1)
            if self._placed:
                since = time.monotonic()
        raise Stranded(f"No replica of {self._name} has found its GPUs.")

    async def _keep_alive(self, post: _Post) -> None:
        failures, settings = 0, self._settings
        while not post.is_closing:
            try:
                async with self._spares.actor(settings, post.gpus) as actor:
                    self._placed += 1
                    try:
                        if loaded := await (actor.swap if actor.is_idle else actor.load)(settings):
                            self._check_identity(loaded.identity)
                            self._dispatcher.slots, post.serving, failures = loaded.slots, actor, 0
                            await self._serve(post, actor)
                    finally:
                        self._placed -= 1
                        post.serving = None
            except LoadFailed as error:
                failures += 1
                kept = settings.shared.keep_failure(str(error), error.log)
                if failures >= _LOAD_ATTEMPTS or not (self.ready.is_set() or error.may_pass):
                    self._give_up(post, f"{error}\n{kept}".strip())
                    return

    def _give_up(self, post: _Post, message: str) -> None:
        del self._posts[post]
        self._has_given_up = True
        if all(other.is_closing for other in self._posts):
            raise RunError(message)
        log.warning("A replica of %s", message)

    async def _serve(self, post: _Post, actor: Actor) -> None:
        """Return when the engine is dead or hung, or its post has closed."""
        workload, dispatcher = Workload(), self._dispatcher
        patience = self._settings.config.patience
        dispatcher.workloads.add(workload)
        self.ready.set()
        dead = False
        while not dead:
            jobs = [] if post.is_closing else dispatcher.take(workload, time.monotonic())
            actor.is_idle = not (workload.jobs or post.is_closing)
            if actor.is_idle:
                await self._wait_for_work()
                continue
            if not workload.jobs:
                dispatcher.workloads.discard(workload)
                return
            batch = actor.envelope.seal([(job.number, job.request) for job in jobs])
            try:
                async with asyncio.timeout(patience + HEARTBEAT_SECONDS):
                    reply = await actor.handle.exchange.remote(batch)
            except (RayError, TimeoutError):
                actor.is_responsive = False
                break
            results, dead, used = actor.envelope.open(reply)
            self.used_seconds += used
            dispatcher.finish(workload, results, time.monotonic())
            if results:
                self._has_served, self._deaths_in_a_row = True, 0
            elif time.monotonic() - workload.progressed > patience:
                break
        self._bury(actor, workload, hung=time.monotonic() - workload.progressed > patience)

    def _bury(self, actor: Actor, workload: Workload, hung: bool) -> None:
        cause = f"finished nothing in {self._settings.config.patience:g} s" if hung else "died"
        redone = f"Redoing its {len(workload.jobs)} requests"
        log.warning("A replica of %s %s on %s. %s.", self._name, cause, actor.node, redone)
        self._dispatcher.lose(workload, "timeout" if hung else "engine_died")
        self._has_work.set()
        self._deaths_in_a_row += 1
        # Each trial of a prompt that kills the engine costs one more death.
        allowed = (_FUTILE_DEATHS + len(self._posts)) * (20 if self._has_served else 1)
        if self._deaths_in_a_row >= allowed:
            files = [file for file, _ in actor.place.logs] if actor.place else []
            raise RunError(
                f"{self._name} {cause} {allowed} times in a row. The engine's own log is on "
                f"{actor.node}, in {' and '.join(files) or 'the logs of Ray'}."
            )

    async def _wait_for_work(self) -> None:
        self._has_work.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HEARTBEAT_SECONDS):
                await self._has_work.wait()
        await asyncio.sleep(_GATHER_SECONDS)


@contextlib.asynccontextmanager
async def pooled(
    settings: PoolSettings,
    replicas: Sequence[Replica],
    check_identity: IdentityCheck,
    spares: Spares,
) -> AsyncIterator[Pool]:
    """Usable at once: the replicas load side by side while requests wait."""
    async with asyncio.TaskGroup() as tasks:
        pool = Pool(settings, check_identity, spares, tasks)
        pool.grow_to(replicas)
        watch = tasks.create_task(pool.watch_for_room())
        yield pool
        watch.cancel()
        pool.close()
