"""The life of one actor: its GPUs, its start, and its end."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from refusal_ray.cluster.envelope import Envelope
from refusal_ray.cluster.gpus import Replica
from refusal_ray.cluster.host import Host, Launch, Result
from refusal_ray.cluster.privacy import LOOPBACK
from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.base import EngineDied, Identity, Request

_PLANNED_NODE_SECONDS = 10
_CLOSE_SECONDS = 30
_SHARED_GPU_MEMORY = 0.9


class LoadFailed(Exception):
    """The text is safe to show, since the engine has seen no request."""

    def __init__(self, cause: str, may_pass: bool = False) -> None:
        super().__init__(cause)
        self.may_pass = may_pass


@dataclass(frozen=True)
class Spec:
    config: EngineConfig
    date: str
    variables: Mapping[str, str]
    cpu_share: float
    load_seconds: float
    sharing: Mapping[str, asyncio.Lock]
    """A lock for each node."""


class Actor:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._envelope = Envelope()
        self._responsive = False

    async def load(self, spec: Spec, gpus: Replica) -> Identity:
        # An engine on one node has no need to discover its address.
        variables = {} if len(gpus) > 1 else {"VLLM_HOST_IP": LOOPBACK["VLLM_HOST_IP"]}
        launch = Launch(
            _placed(spec.config, gpus),
            spec.date,
            self._envelope.key,
            {**variables, **spec.variables},
            0.0 if gpus else spec.cpu_share,
        )
        # vLLM takes all GPU memory that goes while it loads for its own, so sharers take turns.
        is_shared = bool(gpus) and gpus[0][1] < 1
        turn = spec.sharing[gpus[0][0]] if is_shared else contextlib.nullcontext()
        try:
            async with turn, asyncio.timeout(spec.load_seconds):
                identity: Identity = await self._handle.load.remote(launch)
        except RayTaskError as error:
            raise LoadFailed(f"{type(error.cause).__name__}: {error.cause}", is_shared) from None
        except TimeoutError:
            raise LoadFailed("it took longer than cluster.load_minutes") from None
        except RayError as error:
            raise LoadFailed(f"its process or node died. {error}", may_pass=True) from None
        self._responsive = True
        return identity

    async def exchange(
        self, jobs: list[tuple[int, Request]], seconds: float
    ) -> tuple[list[Result], bool]:
        """Finished jobs, and whether the engine has died since."""
        try:
            async with asyncio.timeout(seconds):
                sealed = await self._handle.exchange.remote(self._envelope.seal(jobs))
        except (RayError, TimeoutError):
            self._responsive = False
            raise EngineDied from None
        results, dead = self._envelope.open(sealed)
        return results, dead

    async def end(self) -> None:
        """One that is loading or blocked cannot close its engine. Ray ends its process group."""
        try:
            if self._responsive:
                with contextlib.suppress(RayError, TimeoutError):
                    async with asyncio.timeout(_CLOSE_SECONDS):
                        await self._handle.close.remote()
        finally:
            ray.kill(self._handle)
        # A call fails only when the process is gone, and its GPU memory with it.
        with contextlib.suppress(RayError, TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                while True:
                    await self._handle.__ray_ready__.remote()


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


def _placed(config: EngineConfig, gpus: Replica) -> EngineConfig:
    if config.engine != "vllm":
        return config
    # Inside a placement group, vLLM's default would be "ray" even on one node.
    backend = "ray" if len(gpus) > 1 else "mp" if config.shards > 1 else "uni"
    arguments: dict[str, Any] = {"distributed_executor_backend": backend}
    if gpus and gpus[0][1] < 1:
        arguments["gpu_memory_utilization"] = _SHARED_GPU_MEMORY * gpus[0][1]
    return config.model_copy(update={"engine_args": arguments | config.engine_args})
