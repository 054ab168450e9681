"""Stops a run whose model or judge fails on everything."""

import asyncio
from collections.abc import Awaitable, Callable

from refusal_ray.engines.base import RequestFailed
from refusal_ray.errors import RunError

_STREAK = 8
_CAUSES = {
    "invalid_verdict": "its replies are not valid verdicts. Choose a stronger judge, turn its "
    "thinking off or raise judge.max_tokens",
    "context_length": "prompt and max_tokens exceed its context. Lower max_tokens or raise "
    "engine_args.max_model_len",
    "connection": "the connection fails. Check the server",
    "timeout": "it does not answer in time. Check the server, or raise its timeout",
    "bad_reply": "its replies are not chat completions. Check base_url",
    "http_403": "it denies access. Check the key's permissions",
    "http_400": "it rejects the requests. Its log says why; check max_tokens, and json_mode "
    "for a judge",
}


class Watchdog:
    """A streak of failures may be one hard prompt, so a trivial request decides.

    Failures are recorded only once the engine is seen to work. Otherwise an outage would leave
    behind trials that resume must not retry.
    """

    def __init__(self, name: str, probe: Callable[[], Awaitable[object]]) -> None:
        self._name, self._probe = name, probe
        self._streak: list[tuple[str, Callable[[], None]]] = []
        self._has_worked = False
        self._checking = asyncio.Lock()

    def passed(self) -> None:
        self._has_worked = True
        while self._streak:
            _, record = self._streak.pop()
            record()

    async def failed(self, code: str, record: Callable[[], None]) -> None:
        self._streak.append((code, record))
        async with self._checking:
            if len(self._streak) >= _STREAK:
                await self._check()

    async def finish(self) -> None:
        """A run too short for a streak is checked at its end."""
        if self._streak and not self._has_worked:
            await self._check()
        self.passed()

    async def _check(self) -> None:
        try:
            await self._probe()
        except RequestFailed:
            if self._streak:
                code, _ = self._streak[-1]
                cause = _CAUSES.get(code, "see its own log")
                raise RunError(f"{self._name} fails on every request ({code}): {cause}.") from None
        self.passed()
