"""Spares a judge the cases that it has seen. It keeps their digests, and no response."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable

from refusal_ray.engines.base import RequestFailed
from refusal_ray.judges.base import Verdict, case_digest
from refusal_ray.schema import Chat
from refusal_ray.unknowns import FINAL_ERRORS

Ask = Callable[[str, str, Chat], Awaitable[Verdict]]


class VerdictCache:
    """One judge sees a prompt and response once. A duplicate waits for a verdict in flight."""

    def __init__(self, size: int = 20_000) -> None:
        self._size = size
        self._known: OrderedDict[bytes, Verdict | str | asyncio.Event] = OrderedDict()
        """By digest: the verdict, the code of a final error, or an event for one in flight."""

    async def verdict(self, ask: Ask, prompt: str, response: str, history: Chat = ()) -> Verdict:
        key = case_digest(prompt, response, history)
        while isinstance(known := self._known.get(key), asyncio.Event):
            await known.wait()
        if known is None:
            return await self._ask(key, ask(prompt, response, history))
        self._known.move_to_end(key)
        if isinstance(known, str):
            raise RequestFailed(known)
        return known

    async def _ask(self, key: bytes, asking: Awaitable[Verdict]) -> Verdict:
        asked = self._known[key] = asyncio.Event()
        try:
            verdict = self._known[key] = await asking
            return verdict
        except RequestFailed as error:
            if error.code in FINAL_ERRORS:
                self._known[key] = error.code
            raise
        finally:
            if self._known.get(key) is asked:
                del self._known[key]
            asked.set()
            while len(self._known) > self._size:
                self._known.popitem(last=False)
