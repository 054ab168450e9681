"""The code inside an actor: one local engine, fed in batches."""

import asyncio
import contextlib
import os
import pickle
import pkgutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import psutil
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.base import (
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
    variables: Mapping[str, str]
    cpu_share: float
    """Of the node's cores, for an engine that has no GPU."""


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

    async def load(self, settings: HostSettings) -> Identity:
        os.environ["HOME"] = os.environ.get("REFUSAL_RAY_HOME") or os.environ.get("HOME", "/")
        os.environ.update(settings.variables)
        if settings.cpu_share:
            # Ray gives an actor that reserves no CPU one thread.
            threads = max(int(len(_cores()) * settings.cpu_share), 1)
            os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
            # Threads that spin while they wait stall each other as soon as a core is shared.
            os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        self._envelope = Envelope(settings.key)
        # An engine with a queue of its own fills a slot from it without losing a step.
        queued = settings.config.slots if settings.config.kind.queues else 0
        self._slots = asyncio.Semaphore(settings.config.slots + queued)
        self._batch = max(settings.config.slots // 2, 8)
        self._running: set[asyncio.Task[None]] = set()
        self._results: list[Result] = []
        self._worth_sending = asyncio.Event()
        self._dead = False
        self._engine = create_engine(settings.config, settings.date)
        identity = await self._engine.load()
        _discard_output()
        return identity

    async def exchange(self, sealed: bytes) -> bytes:
        """Take new jobs. Return finished ones once they make a batch, or at the next heartbeat."""
        for number, request in self._envelope.open(sealed):
            self._running.add(asyncio.create_task(self._complete(number, request)))
        if self._running and len(self._results) < self._batch and not self._dead:
            self._worth_sending.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._worth_sending.wait()
        results, self._results = self._results, []
        return self._envelope.seal((results, self._dead))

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
        self._running.discard(asyncio.current_task())
        if self._dead or not self._running or len(self._results) >= self._batch:
            self._worth_sending.set()


def create_engine(config: EngineConfig, date: str) -> LocalEngine:
    """`date` is for the chat templates of our own engines."""
    ours = config.kind.engine_class
    build = pkgutil.resolve_name(ours or config.engine)
    engine: LocalEngine = build(config, date) if ours else build(config)
    return engine


def _cores() -> set[int]:
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _discard_output() -> None:
    """Ray keeps an actor's output in files. vLLM's engine process sees no text, and logs on."""
    sink = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os.dup2(sink, 1)
    os.dup2(sink, 2)
