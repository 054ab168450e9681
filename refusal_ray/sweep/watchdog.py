"""Stops a run whose model or judge fails on everything."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from refusal_ray.engines.base import RequestFailed
from refusal_ray.errors import RunError
from refusal_ray.judging.judges import FINAL_ERRORS

log = logging.getLogger(__name__)

T = TypeVar("T")
Call = Callable[[], Awaitable[T]]

_STREAK, _ROUNDS = 8, 3
_CAUSES = {
    "invalid_verdict": "its replies are not valid verdicts. Choose a stronger judge, turn its "
    "thinking off or raise judge.max_tokens",
    "context_length": "prompt and max_tokens exceed its context. Lower max_tokens or raise "
    "{key}.engine_args.max_model_len",
    "connection": "the connection fails. Check the server",
    "timeout": "it does not answer in time. Check the server, or raise {key}.timeout",
    "bad_reply": "its replies are not chat completions, hold an error, or never end. Check "
    "{key}.base_url and the server's log",
    "http_403": "it denies access. Check the key's permissions",
    "http_400": "it rejects the requests. Its log says why. If it takes no unknown fields, set "
    "{key}.extra_body.repeat_penalty=null",
    "http_429": "it is over its server's rate limit. Lower {key}.concurrency, or wait for the "
    "limit to pass",
}


class _Failure(NamedTuple):
    turn: int
    code: str
    cause: str | None
    record: Callable[[], None]


class Watchdog:
    """A streak of failures may be one hard prompt, so an easy request decides.

    A failure is recorded only once a request that was made after it has worked. Otherwise an
    outage would leave behind trials that resume must not retry.
    """

    def __init__(self, key: str, probe: Call[object]) -> None:
        """`key` is the engine's place in the config."""
        self._key, self._probe = key, probe
        self._turns = itertools.count()
        self._streak: list[_Failure] = []
        self._worked: tuple[int, Call[object] | None] = (-1, None)
        self._told: set[str | None] = {None}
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

    async def finish(self) -> None:
        if self._streak:
            await self._check()

    def _release(self) -> None:
        held, self._streak = self._streak, []
        for failure in held:
            if failure.turn > self._worked[0]:
                self._streak.append(failure)
                continue
            failure.record()
            if failure.cause not in self._told:
                self._told.add(failure.cause)
                log.warning("Some requests to %s fail: %s.", self._key, failure.cause)

    async def _check(self) -> None:
        """The last request that worked is a second chance, should the easy one not suit."""
        began, last = next(self._turns), self._streak[-1]
        calls = [call for call in (self._probe, self._worked[1]) if call]
        # Other failures come after retries of their own.
        for call in calls * (_ROUNDS if last.code in FINAL_ERRORS else 1):
            with contextlib.suppress(RequestFailed):
                await self.watch(call)
            if self._worked[0] > began:
                return
        cause = last.cause or _CAUSES.get(last.code, "see its own log").format(key=self._key)
        name = self._key.replace("models.", "model ", 1)
        raise RunError(f"The {name} fails on every request ({last.code}): {cause}.")
