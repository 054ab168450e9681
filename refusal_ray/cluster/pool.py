"""An engine made of Ray actors, each replaced when it dies."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Sequence

import ray

from refusal_ray.cluster.actor import Actor, LoadFailed, Spec, started
from refusal_ray.cluster.dispatch import Dispatcher, Hand
from refusal_ray.cluster.gpus import Replica
from refusal_ray.cluster.host import HEARTBEAT_SECONDS
from refusal_ray.cluster.placement import Stranded
from refusal_ray.engines.base import Completion, EngineDied, Request, Witness
from refusal_ray.errors import RunError

log = logging.getLogger(__name__)

_LOAD_ATTEMPTS = 3
_FUTILE_DEATHS = 5
_GATHER_SECONDS = 0.01
_STRANDED_SECONDS = 45


class Pool:
    def __init__(self, name: str, spec: Spec, replicas: int, witness: Witness) -> None:
        self._name, self._spec, self._witness = name, spec, witness
        self._dispatcher = Dispatcher(spec.config.slots)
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
                        self._witness(await actor.load(self._spec, gpus))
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
        hand, dispatcher, patience = Hand(), self._dispatcher, self._spec.config.patience
        dispatcher.hands.add(hand)
        self.ready.set()
        dead = False
        while not dead:
            jobs = dispatcher.take(hand, time.monotonic())
            if not hand.jobs:
                await self._wait_for_work()
                continue
            batch = [(job.number, job.request) for job in jobs]
            try:
                results, dead = await actor.exchange(batch, patience + HEARTBEAT_SECONDS)
            except EngineDied:
                break
            dispatcher.finish(hand, results, time.monotonic())
            if results:
                self._has_served, self._deaths_in_a_row = True, 0
            elif time.monotonic() - hand.progressed > patience:
                break
        self._bury(hand, hung=time.monotonic() - hand.progressed > patience)

    def _bury(self, hand: Hand, hung: bool) -> None:
        cause = f"finished nothing in {self._spec.config.patience:g} s" if hung else "died"
        log.warning(
            "A replica of %s %s. Redoing its %d requests.", self._name, cause, len(hand.jobs)
        )
        self._dispatcher.lose(hand, "timeout" if hung else "engine_died")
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
    name: str, spec: Spec, replicas: Sequence[Replica], witness: Witness
) -> AsyncIterator[Pool]:
    """Usable at once: the replicas load side by side while requests wait."""
    pool = Pool(name, spec, len(replicas), witness)
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(pool.keep_alive(gpus)) for gpus in replicas]
        tasks.append(group.create_task(pool.watch_for_room()))
        yield pool
        for task in tasks:
            task.cancel()


def _logs() -> str:
    folder = ray._private.worker.global_worker.node.get_logs_dir_path()
    return f"The engine's own log is on its node, in {folder}/worker-*."
