"""Watches each request to a model or judge: whether it fails, and whether it keeps us waiting."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from typing import NamedTuple, TypeVar

from refusal_ray.config.schema import EXTRA_JUDGE, EngineConfig
from refusal_ray.engines.base import Completion, Engine, Request, RequestFailed
from refusal_ray.errors import RunError
from refusal_ray.text import counted
from refusal_ray.unknowns import REJECTIONS

log = logging.getLogger(__name__)

T = TypeVar("T")
Call = Callable[[], Awaitable[T]]
Workers = Callable[[], int]
"""The requests at once that keep an engine full. They grow with its replicas."""

_FIRST_STALL_SECONDS, _LATER_STALL_SECONDS = 30.0, 120.0
_STREAK, _ROUNDS = 8, 3
_CAUSES = {
    "invalid_verdict": "its replies are not valid verdicts. Choose a stronger judge",
    "truncated_verdict": "its replies are cut off. Raise {key}.max_tokens, or turn thinking off",
    "context_length": "prompt and max_tokens exceed its context. Lower max_tokens, or give it a "
    "longer context ({key}.engine_args.max_model_len on vLLM)",
    "connection": "the connection fails. Check the server",
    "timeout": "it does not answer in time. Check the server, or raise {key}.timeout",
    "bad_reply": "its replies are not chat completions, hold an error, or never end. Check "
    "{key}.base_url and the server's log",
    "redirect": "it redirects elsewhere. Set {key}.base_url to the final address",
    "http_401": "it rejected the API key. Check the variable that {key}.api_key_env names",
    "http_402": "it says that the account has no balance. Top it up",
    "http_403": "it denies access. Check the key's permissions",
    "http_404": "it knows no such model or address. Check {key}.path and {key}.base_url",
    "http_429": "it is over its server's rate limit. Lower {key}.concurrency, or wait for the "
    "limit to pass",
}
"""For a failure that comes with no words of its own."""


class _Failure(NamedTuple):
    turn: int
    code: str
    cause: str | None
    record: Callable[[], None]


def explain(key: str, error: RequestFailed) -> str:
    cause = error.cause or _CAUSES.get(error.code, "see its own log").format(key=key)
    return f"({error.code}): {cause}"


class Watchdog:
    """Stops a run whose model or judge fails on everything.

    A streak of failures may be one hard prompt, so an easy request decides. A failure is recorded
    only once a request that was made after it has worked. Otherwise an outage would leave behind
    trials that resume must not retry.
    """

    def __init__(self, key: str, probe: Call[object]) -> None:
        """`key` is the engine's place in the config."""
        self._key, self._probe = key, probe
        self._turns = itertools.count()
        self._streak: list[_Failure] = []
        self._worked: tuple[int, Call[object] | None] = (-1, None)
        self._told: set[str] = set()
        self._checking = asyncio.Lock()

    async def watch(self, call: Call[T]) -> T:
        """Only for what really reaches the engine: a cached answer proves nothing."""
        turn = next(self._turns)
        result = await call()
        if turn > self._worked[0]:
            self._worked = turn, call
            self._release()
        return result

    async def failed(self, error: RequestFailed, record: Callable[[], None]) -> None:
        self._streak.append(_Failure(next(self._turns), error.code, error.cause, record))
        async with self._checking:
            if len(self._streak) >= _STREAK:
                await self._check()

    async def run(self, work: Callable[[], Coroutine[None, None, None]], workers: Workers) -> None:
        """Run copies of `work` side by side, then settle the failures that are still held."""
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work())]
            while not tasks[0].done():
                tasks += [group.create_task(work()) for _ in range(workers() - len(tasks))]
                await asyncio.wait(tasks[:1], timeout=1)
        if self._streak:
            await self._check()

    def _release(self) -> None:
        held, self._streak = self._streak, []
        for failure in held:
            if failure.turn > self._worked[0]:
                self._streak.append(failure)
                continue
            failure.record()
            if failure.cause and failure.code not in self._told:
                self._told.add(failure.code)
                log.warning("Some requests to %s fail: %s.", self._key, failure.cause)

    async def _check(self) -> None:
        """The last request that worked is a second chance, should the easy one not suit."""
        began, last = next(self._turns), self._streak[-1]
        calls = [call for call in (self._probe, self._worked[1]) if call]
        errors = []
        # Other failures come after retries of their own.
        for call in calls * (_ROUNDS if last.code in REJECTIONS else 1):
            try:
                await self.watch(call)
            except RequestFailed as error:
                errors.append(error)
            if self._worked[0] > began:
                return
        name = self._key.replace("models.", "model ", 1).replace(EXTRA_JUDGE, "judge ", 1)
        # The first is the easy request's, which alone has a server's own words.
        raise RunError(f"The {name} fails on every request {explain(self._key, errors[0])}.")


class Meter:
    """An engine is fully busy when it has a request for each slot of each replica."""

    def __init__(self) -> None:
        self.sharing: Sequence[Meter] = [self]
        """Those of all engines on its server. Waiting in turn behind them is no stall."""
        self.in_flight = self.requests = 0
        self.prompt_tokens = self.cached_tokens = self.response_tokens = 0
        self.loading = self.serving = self.busy = 0.0
        self._watched: tuple[Workers, Callable[[], bool]] | None = None
        self._sampled = 0.0
        self._state: tuple[int, bool] | None = None
        self._stalled = self._told = 0.0

    @property
    def busy_share(self) -> float:
        return self.busy / (self.serving or 1)

    @contextlib.contextmanager
    def watching(self, slots: Workers, is_ready: Callable[[], bool]) -> Iterator[None]:
        self._watched, self._sampled = (slots, is_ready), time.monotonic()
        try:
            yield
        finally:
            self.sample()
            self._watched = None

    def sample(self) -> None:
        if self._watched is None:
            return
        (slots, is_ready), now = self._watched, time.monotonic()
        seconds, self._sampled = now - self._sampled, now
        if is_ready():
            self.serving += seconds
            self.busy += seconds * min(self.in_flight / (slots() or 1), 1)
        else:
            self.loading += seconds
        state = sum(meter.requests for meter in self.sharing), is_ready()
        if state == self._state and (self.in_flight or not is_ready()):
            self._stalled += seconds
        else:
            self._state, self._stalled, self._told = state, 0.0, 0.0

    def stall(self, key: str, config: EngineConfig) -> str | None:
        """Now and then, what is being waited for, if nothing has come for a while."""
        pause = _LATER_STALL_SECONDS if self._told else _FIRST_STALL_SECONDS
        if not self._watched or self._stalled <= self._told + pause:
            return None
        self._told = self._stalled
        if not self._watched[1]():
            return f"Waiting for {key} to load, {self._told:.0f} s so far."
        waiting = [meter for meter in self.sharing if meter.in_flight]
        if waiting[:1] != [self]:  # One line for a server.
            return None
        requests = counted(sum(meter.in_flight for meter in waiting), "request")
        return (
            f"Waiting for {key} ({config.base_url or config.engine}): no answer for "
            f"{self._told:.0f} s, with {requests} open. {key}.timeout is {config.patience:g} s."
        )


class Metered:
    def __init__(self, engine: Engine, meter: Meter) -> None:
        self._engine, self._meter = engine, meter

    async def complete(self, request: Request) -> Completion:
        meter = self._meter
        meter.in_flight += 1
        try:
            completion = await self._engine.complete(request)
        finally:
            meter.in_flight -= 1
        meter.requests += 1
        meter.prompt_tokens += completion.prompt_tokens or 0
        meter.cached_tokens += completion.cached_tokens or 0
        meter.response_tokens += completion.response_tokens or 0
        return completion
