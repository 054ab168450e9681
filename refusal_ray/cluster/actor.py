"""The driver's side of one Ray actor: its GPUs, its start, the calls to it, and its end."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from refusal_ray.cluster import causes
from refusal_ray.cluster.host import (
    HEARTBEAT_SECONDS,
    Envelope,
    Host,
    Loaded,
    Location,
    Reply,
    Work,
)
from refusal_ray.cluster.isolation import LOOPBACK
from refusal_ray.cluster.placement import ReplicaGpus, node_name
from refusal_ray.cluster.session import last_line, on_node
from refusal_ray.cluster.settings import PoolSettings, Shared
from refusal_ray.config.schema import engine_name

log = logging.getLogger(__name__)

_PLANNED_NODE_SECONDS = 10
_CLOSE_SECONDS = 30
_POLL_SECONDS = 0.2
_NODE_LABEL = "ray.io/node-id"


class LoadFailed(Exception):
    """An engine did not load. Message and log are safe to show, since it has seen no request."""

    def __init__(self, message: str, log: str, is_worth_retrying: bool) -> None:
        super().__init__(message)
        self.log, self.is_worth_retrying = log, is_worth_retrying


class _CallFailed(Exception):
    """A remote call raised or timed out, or its actor died. Only a load's text is ever shown."""

    def __init__(self, message: str, has_died: bool = False) -> None:
        super().__init__(message)
        self.has_died = has_died


class Actor:
    """A `Host` in a process of its own. Call `end` on each, even if its `start` failed."""

    def __init__(self, gpus: ReplicaGpus) -> None:
        self.gpus = gpus
        self.location: Location | None = None
        self.start_seconds = 0.0
        self._envelope = Envelope()
        self._is_responsive = False
        self._cleanup = AsyncExitStack()

    @property
    def node(self) -> str:
        return node_name(self.location.host, self.location.node) if self.location else "its node"

    async def start(self, avoided: Collection[str]) -> None:
        """Start the process, without an engine. It waits until the GPUs appear."""
        import ray
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        allowed = {_NODE_LABEL: f"!in({','.join(avoided)})"} if avoided else {}
        options: dict[str, Any] = {"num_cpus": 0}
        if self.gpus:
            group = await self._cleanup.enter_async_context(_reserved(self.gpus, allowed))
            options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(group, 0, True)
            # Across nodes, vLLM starts a worker of its own on each GPU of the group.
            options["num_gpus"] = self.gpus[0][1] if len(self.gpus) == 1 else 0
        elif allowed:
            options["label_selector"] = allowed
        self.handle: Any = ray.remote(Host).options(**options).remote()
        self._cleanup.push_async_callback(self._kill)

    async def load(self, settings: PoolSettings) -> Loaded:
        """Start the engine, or raise LoadFailed."""
        shares_gpu = bool(self.gpus) and self.gpus[0][1] < 1
        try:
            async with _within(settings.load_seconds):
                location = self.location = await self.handle.locate.remote()
            # vLLM takes all GPU memory that goes while it loads for its own, so sharers take turns.
            lock = settings.shared.load_locks[location.node, *location.gpus]
            async with lock if shares_gpu else nullcontext(), _within(settings.load_seconds):
                began = time.monotonic()
                call = self.handle.load.remote(self._for_host(settings), self._envelope.key)
                loaded: Loaded = await call
        except _CallFailed as error:
            failure = error
        else:
            self._is_responsive, self.start_seconds = True, time.monotonic() - began
            return loaded
        message, output = await self._explain(failure, settings)
        raise LoadFailed(message, output, is_worth_retrying=failure.has_died or shares_gpu)

    async def swap(self, settings: PoolSettings) -> Loaded | None:
        """Load another model into the running engine. None if the model needs a fresh one."""
        self._is_responsive = False
        try:
            async with _within(settings.load_seconds):
                outcome: Loaded | str = await self.handle.swap.remote(self._for_host(settings))
            self._is_responsive = True
        except _CallFailed:
            outcome = "the running one stopped answering"
        if isinstance(outcome, str):
            log.info("%s gets a fresh engine: %s.", engine_name(settings.key), outcome)
            return None
        return outcome

    async def exchange(self, jobs: Sequence[tuple[int, Work]], patience: float) -> Reply | None:
        """Send numbered requests, and get whatever has finished. None if no reply comes."""
        batch = self._envelope.seal(jobs)
        try:
            async with _within(patience + HEARTBEAT_SECONDS):
                sealed = await self.handle.exchange.remote(batch)
        except _CallFailed:
            self._is_responsive = False
            return None
        reply: Reply = self._envelope.open(sealed)
        return reply

    async def end(self) -> None:
        """Return once its processes have ended and its GPUs are free."""
        await self._cleanup.aclose()

    async def _kill(self) -> None:
        import ray

        try:
            # One that is loading or blocked cannot close its engine. Ray ends its process group.
            if self._is_responsive:
                with suppress(_CallFailed):
                    async with _within(_CLOSE_SECONDS):
                        await self.handle.close.remote()
        finally:
            ray.kill(self.handle)
        # A call fails only when the process is gone, and its GPU memory with it.
        with suppress(_CallFailed):
            async with _within(_CLOSE_SECONDS):
                while True:
                    await self.handle.locate.remote()

    def _for_host(self, settings: PoolSettings) -> PoolSettings:
        """The pool's settings, fitted to this actor's GPUs, less what only the driver can use."""
        config, gpus = settings.config, self.gpus
        # An engine on one node has no need to discover its address.
        variables = {} if len(gpus) > 1 else {"VLLM_HOST_IP": LOOPBACK["VLLM_HOST_IP"]}
        if not gpus:
            # Ray leaves every GPU visible to an actor that asked for none.
            variables["CUDA_VISIBLE_DEVICES"] = ""
        placed = config.kind.placed_args(len(gpus), gpus[0][1] if gpus else 1)
        return replace(
            settings,
            config=config.model_copy(update={"engine_args": placed | config.engine_args}),
            variables={**variables, **settings.variables},
            cpu_share=0.0 if gpus else settings.cpu_share,
            shared=Shared(digests=settings.shared.digests),
        )

    async def _explain(self, failure: _CallFailed, settings: PoolSettings) -> tuple[str, str]:
        """The message for a failed load, and the engine's log, both without the Hub's token."""
        output = ""
        if self.location:
            # A task on its node reads the log, since the actor may be dead or blocked.
            with suppress(_CallFailed):
                async with _within(_CLOSE_SECONDS):
                    output = await on_node(self.location.node, causes.read_logs, self.location.logs)
        cause = causes.root_cause(str(failure), output, failure.has_died)
        name = f"{engine_name(settings.key)} ({settings.config.path}, {settings.config.engine})"
        remedy = causes.remedy(settings.key, cause)
        message = f"{name} failed to load on {self.node}: {cause}\n{remedy}".strip()
        if token := settings.variables.get("HF_TOKEN"):
            return message.replace(token, "…"), output.replace(token, "…")
        return message, output


@asynccontextmanager
async def _within(seconds: float) -> AsyncIterator[None]:
    """Give remote calls a time limit, and raise each way in which they can fail as _CallFailed."""
    from ray.exceptions import RayError, RayTaskError

    try:
        async with asyncio.timeout(seconds):
            yield
    except RayTaskError as error:
        raise _CallFailed(f"{type(error.cause).__name__}: {error.cause}") from None
    except TimeoutError:
        raise _CallFailed("It took longer than cluster.load_minutes.") from None
    except RayError as error:
        message = f"Its process or node died. {last_line(error)[:400]}"
        raise _CallFailed(message, has_died=True) from None


@asynccontextmanager
async def _reserved(gpus: ReplicaGpus, allowed: dict[str, str]) -> AsyncIterator[Any]:
    """A placement group on the planned nodes or, if those are gone or taken, on any `allowed`."""
    import ray

    async def is_created_within(seconds: float) -> bool:
        while ray.util.placement_group_table(group)["state"] != "CREATED":
            if seconds <= 0:
                return False
            await asyncio.sleep(_POLL_SECONDS)
            seconds -= _POLL_SECONDS
        return True

    if len(gpus) > 1:
        gpus = tuple((node, 1.0) for node, count in gpus for _ in range(int(count)))
    bundles = [{"GPU": count} for _, count in gpus]
    planned = [{_NODE_LABEL: node} for node, _ in gpus]
    group = ray.util.placement_group(bundles, "PACK", bundle_label_selector=planned)
    try:
        if not await is_created_within(_PLANNED_NODE_SECONDS):
            ray.util.remove_placement_group(group)
            others = [allowed] * len(bundles) if allowed else None
            group = ray.util.placement_group(bundles, "PACK", bundle_label_selector=others)
            await is_created_within(math.inf)
        yield group
    finally:
        ray.util.remove_placement_group(group)
