"""Runs the requests to one model or judge side by side, and stops the run if they all fail."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import NamedTuple, TypeVar

from refusal_ray.config.schema import EXTRA_JUDGE
from refusal_ray.engines.base import RequestFailed
from refusal_ray.errors import RunError
from refusal_ray.unknowns import REJECTIONS

log = logging.getLogger(__name__)

T = TypeVar("T")
Call = Callable[[], Awaitable[T]]
Workers = Callable[[], int]
"""Gives how many requests at once keep an engine full. That grows with its replicas."""

_SUSPICIOUS_FAILURES = 8
_PROBES_AFTER_REJECTION = 3
"""Other failures have been retried already."""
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
"""The cause and remedy of each error code, for a failure that brings no words of its own."""


class _Failure(NamedTuple):
    order: int
    code: str
    cause: str | None
    record: Callable[[], None]


def explain(key: str, error: RequestFailed) -> str:
    cause = error.cause or _CAUSES.get(error.code, "see its own log").format(key=key)
    return f"({error.code}): {cause}"


class Watchdog:
    """Stops a run whose model or judge fails on everything.

    A streak of failures may be one hard prompt, so an easy request, the probe, decides. A failure
    is held until a request that was made after it has worked, and only then recorded. Otherwise an
    outage would leave behind trials that resume must not retry.
    """

    def __init__(self, key: str, probe: Call[object]) -> None:
        """`key` is the engine's place in the config."""
        self._key, self._probe = key, probe
        self._order = itertools.count()
        self._held: list[_Failure] = []
        self._last_success = -1
        self._last_good_call: Call[object] | None = None
        self._logged_codes: set[str] = set()
        self._probing = asyncio.Lock()

    async def run(self, work: Callable[[], Coroutine[None, None, None]], workers: Workers) -> None:
        """Run copies of `work` side by side, then settle the failures that are still held."""
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work())]
            while not tasks[0].done():
                tasks += [group.create_task(work()) for _ in range(workers() - len(tasks))]
                await asyncio.wait(tasks[:1], timeout=1)
        await self.settle()

    async def settle(self) -> None:
        if self._held:
            await self._require_success()

    async def watch(self, call: Call[T]) -> T:
        """Make a call that really reaches the engine. A cached answer would prove nothing."""
        order = next(self._order)
        result = await call()
        if order > self._last_success:
            self._last_success, self._last_good_call = order, call
            self._record_earlier_failures()
        return result

    async def failed(self, error: RequestFailed, record: Callable[[], None]) -> None:
        """Hold a failure. `record` stores its row, once the engine has proved to work."""
        self._held.append(_Failure(next(self._order), error.code, error.cause, record))
        async with self._probing:
            if len(self._held) >= _SUSPICIOUS_FAILURES:
                await self._require_success()

    def _record_earlier_failures(self) -> None:
        while self._held and self._held[0].order < self._last_success:
            failure = self._held.pop(0)
            failure.record()
            if failure.cause and failure.code not in self._logged_codes:
                self._logged_codes.add(failure.code)
                log.warning("Some requests to %s fail: %s.", self._key, failure.cause)

    async def _require_success(self) -> None:
        """Send the probe, and in case that does not suit, the last request that worked."""
        began = next(self._order)
        calls = [call for call in (self._probe, self._last_good_call) if call]
        if self._held[-1].code in REJECTIONS:
            calls *= _PROBES_AFTER_REJECTION
        errors = []
        for call in calls:
            try:
                await self.watch(call)
            except RequestFailed as error:
                errors.append(error)
            if self._last_success > began:
                return
        name = self._key.replace("models.", "model ", 1).replace(EXTRA_JUDGE, "judge ", 1)
        # The first is the probe's, which alone may show a server's own words.
        raise RunError(f"The {name} fails on every request {explain(self._key, errors[0])}.")
