"""The life of one actor: its GPUs, its start, and its end."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Collection
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from refusal_ray.cluster import causes
from refusal_ray.cluster.host import Envelope, Host, HostSettings, Loaded, Place
from refusal_ray.cluster.isolation import LOOPBACK
from refusal_ray.cluster.placement import Replica, node_name
from refusal_ray.cluster.session import on_node
from refusal_ray.cluster.settings import PoolSettings
from refusal_ray.config.schema import engine_name

log = logging.getLogger(__name__)

_PLANNED_NODE_SECONDS = 10
_CLOSE_SECONDS = 30
_NODE_LABEL = "ray.io/node-id"


class LoadFailed(Exception):
    """Its texts are safe to show, since the engine has seen no request."""

    def __init__(self, message: str, log: str, may_pass: bool) -> None:
        super().__init__(message)
        self.log, self.may_pass = log, may_pass


class Actor:
    def __init__(self, handle: Any, gpus: Replica) -> None:
        self.handle, self.gpus = handle, gpus
        self.envelope = Envelope()
        self.is_responsive = False
        self.is_idle = False
        """Whether it has answered all that it was sent, and could serve another model."""
        self.place: Place | None = None
        self.start_seconds = 0.0

    @property
    def node(self) -> str:
        return node_name(self.place.host, self.place.node) if self.place else "its node"

    async def load(self, settings: PoolSettings) -> Loaded:
        is_shared = bool(self.gpus) and self.gpus[0][1] < 1
        try:
            async with asyncio.timeout(settings.load_seconds):
                place = self.place = await self.handle.place.remote()
            # vLLM takes all GPU memory that goes while it loads for its own, so sharers take turns.
            lock = settings.shared.turns[place.node, *place.gpus]
            turn = lock if is_shared else contextlib.nullcontext()
            async with turn, asyncio.timeout(settings.load_seconds):
                began = time.monotonic()
                loaded: Loaded = await self.handle.load.remote(self._hosted(settings))
        except RayTaskError as error:
            raised, has_died = f"{type(error.cause).__name__}: {error.cause}", False
        except TimeoutError:
            raised, has_died = "It took longer than cluster.load_minutes.", False
        except RayError as error:
            raised, has_died = f"Its process or node died. {_why_dead(error)}", True
        else:
            self.is_responsive, self.start_seconds = True, time.monotonic() - began
            settings.shared.digests.update(loaded.digests)
            return loaded
        output = await self._output()
        cause = causes.root_cause(raised, output, has_died)
        name = f"{engine_name(settings.key)} ({settings.config.path}, {settings.config.engine})"
        message = f"{name} failed to load on {self.node}: {cause}\n"
        texts = (message + causes.remedy(settings.key, cause)).strip(), output
        if token := settings.variables.get("HF_TOKEN"):
            texts = texts[0].replace(token, "…"), texts[1].replace(token, "…")
        raise LoadFailed(*texts, may_pass=has_died or is_shared)

    async def swap(self, settings: PoolSettings) -> Loaded | None:
        """None if it needs a fresh engine."""
        self.is_idle = self.is_responsive = False
        try:
            async with asyncio.timeout(settings.load_seconds):
                outcome: Loaded | str = await self.handle.swap.remote(self._hosted(settings))
            self.is_responsive = True
        except (RayError, TimeoutError):
            outcome = "the running one stopped answering"
        if isinstance(outcome, str):
            log.info("%s gets a fresh engine: %s.", engine_name(settings.key), outcome)
            return None
        settings.shared.digests.update(outcome.digests)
        return outcome

    async def end(self) -> None:
        """One that is loading or blocked cannot close its engine. Ray ends its process group."""
        try:
            if self.is_responsive:
                with contextlib.suppress(RayError, TimeoutError):
                    async with asyncio.timeout(_CLOSE_SECONDS):
                        await self.handle.close.remote()
        finally:
            ray.kill(self.handle)
        # A call fails only when the process is gone, and its GPU memory with it.
        with contextlib.suppress(RayError, TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                while True:
                    await self.handle.place.remote()

    def _hosted(self, settings: PoolSettings) -> HostSettings:
        config, gpus = settings.config, self.gpus
        # An engine on one node has no need to discover its address.
        variables = {} if len(gpus) > 1 else {"VLLM_HOST_IP": LOOPBACK["VLLM_HOST_IP"]}
        if not gpus:
            # Ray leaves every GPU visible to an actor that asked for none.
            variables["CUDA_VISIBLE_DEVICES"] = ""
        placed = config.kind.placed_args(len(gpus), gpus[0][1] if gpus else 1)
        return HostSettings(
            config.model_copy(update={"engine_args": placed | config.engine_args}),
            settings.date,
            self.envelope.key,
            {**variables, **settings.variables},
            0.0 if gpus else settings.cpu_share,
            settings.shared.digests,
            settings.least_context,
        )

    async def _output(self) -> str:
        """Read by a task on its node, since the actor may be dead or blocked."""
        if self.place:
            with contextlib.suppress(RayError, TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    return str(await on_node(self.place.node, causes.read_logs, self.place.logs))
        return ""


def _why_dead(error: Exception) -> str:
    """Ray's text opens with ids, and ends with the reason."""
    return str(error).strip().rpartition("\n")[2][:400]


@contextlib.asynccontextmanager
async def started(gpus: Replica, avoided: Collection[str]) -> AsyncIterator[Actor]:
    """Waits for as long as the GPUs take to appear. On exit its processes have ended."""
    allowed = {_NODE_LABEL: f"!in({','.join(avoided)})"} if avoided else {}
    async with contextlib.AsyncExitStack() as stack:
        options: dict[str, Any] = {"num_cpus": 0}
        if gpus:
            group = await stack.enter_async_context(_reserved(gpus, allowed))
            options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(group, 0, True)
            # Across nodes, vLLM starts a worker of its own on each GPU of the group.
            options["num_gpus"] = gpus[0][1] if len(gpus) == 1 else 0
        elif allowed:
            options["label_selector"] = allowed
        actor = Actor(ray.remote(Host).options(**options).remote(), gpus)
        stack.push_async_callback(actor.end)
        yield actor


@contextlib.asynccontextmanager
async def _reserved(gpus: Replica, allowed: dict[str, str]) -> AsyncIterator[Any]:
    """The planned nodes, or any others that are `allowed` if those are gone or taken."""
    if len(gpus) > 1:
        gpus = tuple((node, 1.0) for node, count in gpus for _ in range(int(count)))
    bundles = [{"GPU": count} for _, count in gpus]
    labels = [{_NODE_LABEL: node} for node, _ in gpus]
    group = ray.util.placement_group(bundles, "PACK", bundle_label_selector=labels)
    try:
        if not await _ready(group, _PLANNED_NODE_SECONDS):
            ray.util.remove_placement_group(group)
            others = [allowed] * len(bundles) if allowed else None
            group = ray.util.placement_group(bundles, "PACK", bundle_label_selector=others)
            await _ready(group, float("inf"))
        yield group
    finally:
        ray.util.remove_placement_group(group)


async def _ready(group: Any, seconds: float) -> bool:
    while ray.util.placement_group_table(group)["state"] != "CREATED":
        if seconds <= 0:
            return False
        await asyncio.sleep(0.2)
        seconds -= 0.2
    return True
