"""The code inside a Ray actor: one local engine, fed in batches."""

import asyncio
import contextlib
import os
import pickle
import pkgutil
import socket
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import psutil
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from refusal_ray.checkpoints.identity import DIGESTS, Stamp
from refusal_ray.cluster.isolation import real_home
from refusal_ray.cluster.machine import used_gpu_gb
from refusal_ray.cluster.settings import PoolSettings
from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.base import (
    CannotSwap,
    Completion,
    EngineDied,
    Identity,
    LocalEngine,
    Passage,
    Reader,
    Request,
    RequestFailed,
)
from refusal_ray.schema import Likeliest

HEARTBEAT_SECONDS = 0.5
_NONCE_BYTES = 12
_LEAST_BATCH = 8

Work = Request | Passage
Result = tuple[int, Completion | Likeliest | str]
"""A job's number, with what came of its work, or its error code."""


@dataclass(frozen=True)
class Location:
    node: str
    host: str
    gpus: tuple[str, ...]
    logs: tuple[tuple[str, int], ...]
    """The files that take its output, each with its length before the load."""


@dataclass(frozen=True)
class Loaded:
    identity: Identity
    slots: int
    """How many requests the engine runs at once."""
    digests: Mapping[Stamp, bytes]


@dataclass(frozen=True)
class Reply:
    """What has happened in an actor since its last reply."""

    results: list[Result]
    is_dead: bool
    used_seconds: float
    """Time weighted by the share of the slots in use: two seconds at half load count as one."""


class Envelope:
    """Encrypts what passes between driver and actor.

    Ray may spill any large message to disk, and on a shared cluster we do not choose where. The
    key is too small for the object store, and exists only in memory.
    """

    def __init__(self, key: bytes | None = None) -> None:
        self.key = key or AESGCM.generate_key(256)
        self._cipher = AESGCM(self.key)

    def seal(self, content: object) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, pickle.dumps(content), None)

    def open(self, sealed: bytes) -> Any:
        nonce, content = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        return pickle.loads(self._cipher.decrypt(nonce, content, None))


class Host:
    """Runs one engine. Once it has seen a request it lets no exception out, as Ray would log it."""

    async def locate(self) -> Location:
        import ray

        node, gpus = ray.get_runtime_context().get_node_id(), map(str, ray.get_gpu_ids())
        return Location(node, socket.gethostname(), tuple(gpus), _log_files())

    async def load(self, settings: PoolSettings, envelope_key: bytes) -> Loaded:
        _set_environment(settings)
        DIGESTS.update(settings.shared.digests)
        self._engine = create_engine(settings.config, settings.date)
        identity = await self._engine.load()
        context = getattr(self._engine, "shortened_context", None)
        if context is not None and context < settings.least_context:
            raise ValueError(
                f"The memory that is free holds a context of {context:,} tokens, and this run "
                f"needs about {settings.least_context:,}."
            )
        _discard_output()

        has_queue = settings.config.kind.chooses_slots
        self._slots: int = cast(Any, self._engine).slots if has_queue else settings.config.slots
        # An engine with a queue of its own fills a slot from it without losing a step.
        self._admission = asyncio.Semaphore(2 * self._slots if has_queue else self._slots)
        self._batch_size = max(self._slots // 2, _LEAST_BATCH)
        self._envelope = Envelope(envelope_key)
        self._running: set[asyncio.Task[None]] = set()
        self._results: list[Result] = []
        self._reply_is_due = asyncio.Event()
        self._is_dead = False
        self._used_seconds, self._counted_until = 0.0, time.monotonic()
        return Loaded(identity, self._slots, DIGESTS)

    async def swap(self, settings: PoolSettings) -> Loaded | str:
        """Load another model into the running engine, or say why that cannot be done."""
        if self._running or self._results or self._is_dead:
            return "the running engine is not idle"
        DIGESTS.update(settings.shared.digests)
        try:
            identity = await cast(Any, self._engine).swap(settings.config)
        except CannotSwap as error:
            return str(error)
        except Exception as error:
            return f"loading it into the running engine failed ({type(error).__name__})"
        return Loaded({**identity, "reused_engine": "yes"}, self._slots, DIGESTS)

    async def exchange(self, sealed: bytes) -> bytes:
        """Start the new jobs. Send a `Reply` as soon as one is due, or at the next heartbeat."""
        self._count_use()
        for number, request in self._envelope.open(sealed):
            self._running.add(asyncio.create_task(self._complete(number, request)))
        if not self._should_reply():
            self._reply_is_due.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_SECONDS):
                    await self._reply_is_due.wait()
        self._count_use()
        reply = Reply(self._results, self._is_dead, self._used_seconds)
        self._results, self._used_seconds = [], 0.0
        return self._envelope.seal(reply)

    async def memory(self) -> tuple[float, float | None]:
        """GB of RAM in the actor's processes, and GB in use on its GPUs."""
        size, own = 0, psutil.Process()
        for process in (own, *own.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                size += process.memory_info().rss
        return size / 1e9, used_gpu_gb()

    async def close(self) -> None:
        """End the engine's processes, which hold the GPU memory."""
        children = psutil.Process().children(recursive=True)
        with contextlib.suppress(Exception):
            self._engine.close()
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        psutil.wait_procs(children, timeout=20)

    async def _complete(self, number: int, request: Work) -> None:
        try:
            async with self._admission:
                outcome = await self._serve(request)
            self._results.append((number, outcome))
        except RequestFailed as error:
            self._results.append((number, error.code))
        except EngineDied:
            self._is_dead = True
        except Exception as error:
            self._results.append((number, f"engine_error:{type(error).__name__}"))
        self._count_use()
        self._running.discard(asyncio.current_task())
        if self._should_reply():
            self._reply_is_due.set()

    async def _serve(self, work: Work) -> Completion | Likeliest:
        if isinstance(work, Passage):
            return await cast(Reader, self._engine).read(work)
        # A user's own engine that reads only `user` would answer another question.
        is_conversation = work.history or work.reply is not None
        if is_conversation and not getattr(self._engine, "takes_conversations", False):
            raise RequestFailed("single_turn_engine")
        return await self._engine.complete(work)

    def _should_reply(self) -> bool:
        return self._is_dead or not self._running or len(self._results) >= self._batch_size

    def _count_use(self) -> None:
        """Call this before each change in the number of running jobs."""
        now, load = time.monotonic(), min(len(self._running) / self._slots, 1)
        self._used_seconds += (now - self._counted_until) * load
        self._counted_until = now


def create_engine(config: EngineConfig, date: str) -> LocalEngine:
    """Build an engine. Only our own take the date, for their chat templates."""
    ours = config.kind.engine_class
    build = pkgutil.resolve_name(ours or config.engine)
    engine: LocalEngine = build(config, date) if ours else build(config)
    return engine


def _set_environment(settings: PoolSettings) -> None:
    os.environ.update({**real_home(), **settings.variables})
    # Ray gives an actor that reserves no CPU one thread.
    if settings.cpu_share:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        threads = max(int(cores * settings.cpu_share), 1)
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
        # Threads that spin while they wait stall each other as soon as a core is shared.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    elif settings.config.kind.chooses_threads and os.environ.get("OMP_NUM_THREADS") == "1":
        del os.environ["OMP_NUM_THREADS"]


def _log_files() -> tuple[tuple[str, int], ...]:
    streams = {Path(f"/proc/self/fd/{number}").resolve() for number in (1, 2)}
    return tuple((str(file), file.stat().st_size) for file in sorted(streams) if file.is_file())


def _discard_output() -> None:
    """Silence this process, since Ray keeps its output in files and that could quote a response.

    vLLM's engine process sees no text, and goes on logging.
    """
    sink = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os.dup2(sink, 1)
    os.dup2(sink, 2)
