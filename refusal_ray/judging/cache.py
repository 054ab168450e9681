"""Identical pairs of prompt and response are judged once."""

import asyncio
from collections import OrderedDict

from refusal_ray.engines.base import RequestFailed
from refusal_ray.judging.judges import FINAL_ERRORS, Judge, pair_digest
from refusal_ray.judging.verdict import Verdict


class VerdictCache:
    """Bounded, and keyed by digest. A duplicate waits for a verdict that is in flight."""

    def __init__(self, size: int = 20_000) -> None:
        self._size = size
        self._known: OrderedDict[bytes, Verdict | str | asyncio.Event] = OrderedDict()

    async def verdict(self, judge: Judge, prompt: str, response: str) -> Verdict:
        key = pair_digest(prompt, response)
        while isinstance(known := self._known.get(key), asyncio.Event):
            await known.wait()
        if known is None:
            return await self._ask(judge, key, prompt, response)
        self._known.move_to_end(key)
        if isinstance(known, str):
            raise RequestFailed(known)
        return known

    async def _ask(self, judge: Judge, key: bytes, prompt: str, response: str) -> Verdict:
        asked = self._known[key] = asyncio.Event()
        try:
            verdict = self._known[key] = await judge.judge(prompt, response)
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
