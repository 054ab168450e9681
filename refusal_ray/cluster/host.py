"""The code inside an actor: one local engine, fed in batches."""

import asyncio
import contextlib
import os
import pickle
import pkgutil
import socket
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import psutil
import ray
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from refusal_ray.checkpoints.identity import DIGESTS, Stamp
from refusal_ray.cluster.isolation import real_home
from refusal_ray.cluster.machine import used_gpu_gb
from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.base import (
    CannotSwap,
    Completion,
    EngineDied,
    Identity,
    LocalEngine,
    Request,
    RequestFailed,
)

HEARTBEAT_SECONDS = 0.5
_NONCE = 12

Result = tuple[int, Completion | str]
"""A job's number, with its completion or its error code."""


@dataclass(frozen=True)
class HostSettings:
    config: EngineConfig
    date: str
    key: bytes = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)
    """They can hold the Hub's token."""
    cpu_share: float
    """Of the node's cores, for an engine that has no GPU."""
    digests: Mapping[Stamp, bytes] = field(default_factory=dict)
    least_context: int = 0


@dataclass(frozen=True)
class Place:
    node: str
    host: str
    gpus: tuple[str, ...]
    logs: tuple[tuple[str, int], ...]
    """The files that take its output, each with its length before the load."""


@dataclass(frozen=True)
class Loaded:
    identity: Identity
    slots: int
    digests: Mapping[Stamp, bytes]


class Envelope:
    """Encrypts what passes between driver and actor.

    Ray may spill any large message to disk, and on a shared cluster we do not choose where. The
    key is too small for the object store, and exists only in memory.
    """

    def __init__(self, key: bytes | None = None) -> None:
        self.key = key or AESGCM.generate_key(256)
        self._cipher = AESGCM(self.key)

    def seal(self, content: object) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._cipher.encrypt(nonce, pickle.dumps(content), None)

    def open(self, sealed: bytes) -> Any:
        return pickle.loads(self._cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], None))


class Host:
    """It lets no exception out once it has seen a request: Ray would log the text."""

    async def place(self) -> Place:
        node, gpus = ray.get_runtime_context().get_node_id(), map(str, ray.get_gpu_ids())
        return Place(node, socket.gethostname(), tuple(gpus), _logs())

    async def load(self, settings: HostSettings) -> Loaded:
        os.environ.update({**real_home(), **settings.variables})
        # Ray gives an actor that reserves no CPU one thread.
        if settings.cpu_share:
            threads = max(int(len(_cores()) * settings.cpu_share), 1)
            os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
            # Threads that spin while they wait stall each other as soon as a core is shared.
            os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        elif settings.config.kind.chooses_threads and os.environ.get("OMP_NUM_THREADS") == "1":
            del os.environ["OMP_NUM_THREADS"]
        DIGESTS.update(settings.digests)
        self._envelope = Envelope(settings.key)
        self._running: set[asyncio.Task[None]] = set()
        self._results: list[Result] = []
        self._worth_sending = asyncio.Event()
        self._dead = False
        self._engine = create_engine(settings.config, settings.date)
        identity = await self._engine.load()
        context = getattr(self._engine, "shortened_context", None)
        if context is not None and context < settings.least_context:
            raise ValueError(
                f"The memory that is free holds a context of {context:,} tokens, and this run "
                f"needs about {settings.least_context:,}."
            )
        _discard_output()
        kind = settings.config.kind
        self._size: int = cast(Any, self._engine).slots if kind.queues else settings.config.slots
        # An engine with a queue of its own fills a slot from it without losing a step.
        self._slots = asyncio.Semaphore(self._size * (2 if kind.queues else 1))
        self._batch = max(self._size // 2, 8)
        self._used, self._counted = 0.0, time.monotonic()
        return Loaded(identity, self._size, DIGESTS)

    async def swap(self, settings: HostSettings) -> Loaded | str:
        """Take on another model, or say why not."""
        if self._running or self._results or self._dead:
            return "the running engine is not idle"
        DIGESTS.update(settings.digests)
        try:
            identity = await cast(Any, self._engine).swap(settings.config)
        except CannotSwap as error:
            return str(error)
        except Exception as error:
            return f"loading it into the running engine failed ({type(error).__name__})"
        return Loaded({**identity, "reused_engine": "yes"}, self._size, DIGESTS)

    async def memory(self) -> tuple[float, float | None]:
        """GB of RAM in its processes, and GB in use on its GPUs."""
        size, own = 0, psutil.Process()
        for process in (own, *own.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                size += process.memory_info().rss
        return size / 1e9, used_gpu_gb()

    async def exchange(self, sealed: bytes) -> bytes:
        """Take new jobs. Return finished ones once they make a batch, or at the next heartbeat.

        With them go whether the engine is dead, and for how many seconds it has been full.
        Half full counts half.
        """
        self._count_use()
        for number, request in self._envelope.open(sealed):
            self._running.add(asyncio.create_task(self._complete(number, request)))
        if self._running and len(self._results) < self._batch and not self._dead:
            self._worth_sending.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._worth_sending.wait()
        results, self._results = self._results, []
        self._count_use()
        used, self._used = self._used, 0.0
        return self._envelope.seal((results, self._dead, used))

    async def close(self) -> None:
        """End the engine's processes, which hold the GPU memory."""
        children = psutil.Process().children(recursive=True)
        with contextlib.suppress(Exception):
            self._engine.close()
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        psutil.wait_procs(children, timeout=20)

    async def _complete(self, number: int, request: Request) -> None:
        try:
            async with self._slots:
                completion = await self._engine.complete(request)
            self._results.append((number, completion))
        except RequestFailed as error:
            self._results.append((number, error.code))
        except EngineDied:
            self._dead = True
        except Exception as error:
            self._results.append((number, f"engine_error:{type(error).__name__}"))
        self._count_use()
        self._running.discard(asyncio.current_task())
        if self._dead or not self._running or len(self._results) >= self._batch:
            self._worth_sending.set()

    def _count_use(self) -> None:
        before, self._counted = self._counted, time.monotonic()
        self._used += (self._counted - before) * min(len(self._running) / self._size, 1)


def create_engine(config: EngineConfig, date: str) -> LocalEngine:
    """The date is for the chat templates of our own engines."""
    ours = config.kind.engine_class
    build = pkgutil.resolve_name(ours or config.engine)
    engine: LocalEngine = build(config, date) if ours else build(config)
    return engine


def _cores() -> set[int]:
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _logs() -> tuple[tuple[str, int], ...]:
    streams = {Path(f"/proc/self/fd/{number}").resolve() for number in (1, 2)}
    return tuple((str(file), file.stat().st_size) for file in sorted(streams) if file.is_file())


def _discard_output() -> None:
    """Ray keeps an actor's output in files. vLLM's engine process sees no text, and logs on."""
    sink = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os.dup2(sink, 1)
    os.dup2(sink, 2)
