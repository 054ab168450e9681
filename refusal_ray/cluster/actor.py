"""The life of one actor: its GPUs, its start, and its end."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from refusal_ray.cluster.host import Envelope, Host, HostSettings
from refusal_ray.cluster.placement import Replica
from refusal_ray.cluster.privacy import LOOPBACK
from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.base import Identity

_PLANNED_NODE_SECONDS = 10
_CLOSE_SECONDS = 30


class LoadFailed(Exception):
    """The text is safe to show, since the engine has seen no request."""

    def __init__(self, cause: str, may_pass: bool = False) -> None:
        super().__init__(cause)
        self.may_pass = may_pass


@dataclass(frozen=True)
class PoolSettings:
    config: EngineConfig
    date: str
    variables: Mapping[str, str]
    cpu_share: float
    load_seconds: float
    sharing: Mapping[str, asyncio.Lock]
    """A lock for each node."""


class Actor:
    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.envelope = Envelope()
        self.is_responsive = False

    async def load(self, settings: PoolSettings, gpus: Replica) -> Identity:
        # An engine on one node has no need to discover its address.
        variables = {} if len(gpus) > 1 else {"VLLM_HOST_IP": LOOPBACK["VLLM_HOST_IP"]}
        config, share = settings.config, gpus[0][1] if gpus else 1
        arguments = config.kind.placed_args(len(gpus), share) | config.engine_args
        hosted = HostSettings(
            config.model_copy(update={"engine_args": arguments}),
            settings.date,
            self.envelope.key,
            {**variables, **settings.variables},
            0.0 if gpus else settings.cpu_share,
        )
        # vLLM takes all GPU memory that goes while it loads for its own, so sharers take turns.
        is_shared = share < 1
        turn = settings.sharing[gpus[0][0]] if is_shared else contextlib.nullcontext()
        try:
            async with turn, asyncio.timeout(settings.load_seconds):
                identity: Identity = await self.handle.load.remote(hosted)
        except RayTaskError as error:
            raise LoadFailed(f"{type(error.cause).__name__}: {error.cause}", is_shared) from None
        except TimeoutError:
            raise LoadFailed("it took longer than cluster.load_minutes") from None
        except RayError as error:
            raise LoadFailed(f"its process or node died. {error}", may_pass=True) from None
        self.is_responsive = True
        return identity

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
                    await self.handle.__ray_ready__.remote()


@contextlib.asynccontextmanager
async def started(gpus: Replica) -> AsyncIterator[Actor]:
    """Waits for as long as the GPUs take to appear. On exit its processes have ended."""
    async with contextlib.AsyncExitStack() as stack:
        options: dict[str, Any] = {"num_cpus": 0}
        if gpus:
            group = await stack.enter_async_context(_reserved(gpus))
            options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(group, 0, True)
            # Across nodes, vLLM starts a worker of its own on each GPU of the group.
            options["num_gpus"] = gpus[0][1] if len(gpus) == 1 else 0
        actor = Actor(ray.remote(Host).options(**options).remote())
        stack.push_async_callback(actor.end)
        yield actor


@contextlib.asynccontextmanager
async def _reserved(gpus: Replica) -> AsyncIterator[Any]:
    """The planned nodes, or any others if those are gone or taken."""
    if len(gpus) > 1:
        gpus = tuple((node, 1.0) for node, count in gpus for _ in range(int(count)))
    bundles = [{"GPU": count} for _, count in gpus]
    labels = [{"ray.io/node-id": node} for node, _ in gpus]
    group = ray.util.placement_group(bundles, "PACK", bundle_label_selector=labels)
    try:
        if not await _ready(group, _PLANNED_NODE_SECONDS):
            ray.util.remove_placement_group(group)
            group = ray.util.placement_group(bundles, "PACK")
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
