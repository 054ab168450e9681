"""Keeps an engine running after its model is done, for the next model of its family."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, NamedTuple

from refusal_ray.cluster.placement import Replica
from refusal_ray.cluster.settings import PoolSettings

if TYPE_CHECKING:
    from refusal_ray.cluster.actor import Actor

Sort = tuple[str | None, Replica]
"""A family, and where one of its engines runs."""


class _Spare(NamedTuple):
    sort: Sort
    actor: "Actor"
    life: AsyncExitStack


class Spares:
    def __init__(self) -> None:
        self._waiting: list[_Spare] = []

    @asynccontextmanager
    async def actor(self, settings: PoolSettings, gpus: Replica) -> AsyncIterator["Actor"]:
        """One that is still idle has an engine. Any other is new."""
        from refusal_ray.cluster.actor import started  # It imports Ray.

        sort = settings.family, gpus
        if spare := next((spare for spare in self._waiting if spare.sort == sort), None):
            self._waiting.remove(spare)
        else:
            life = AsyncExitStack()
            actor = await life.enter_async_context(started(gpus, settings.avoided))
            spare = _Spare(sort, actor, life)
        try:
            yield spare.actor
        finally:
            if spare.actor.is_idle and settings.family:
                self._waiting.append(spare)
            else:
                await spare.life.aclose()

    async def keep_only(self, wanted: Iterable[Sort]) -> None:
        """End the others, which frees their GPUs."""
        room, ending = Counter(wanted), []
        for spare in list(self._waiting):
            room[spare.sort] -= 1
            if room[spare.sort] < 0:
                self._waiting.remove(spare)
                ending.append(spare.life.aclose())
        await asyncio.gather(*ending)
