"""Keeps an engine running after its model is done, for the next model of its family."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable

from refusal_ray.cluster.actor import Actor
from refusal_ray.cluster.placement import ReplicaGpus


class Spares:
    """Idle actors, by the family of their engine and the GPUs that they hold."""

    def __init__(self) -> None:
        self._actors: dict[tuple[str | None, ReplicaGpus], list[Actor]] = defaultdict(list)

    def keep(self, family: str, actor: Actor) -> None:
        self._actors[family, actor.gpus].append(actor)

    def take(self, family: str | None, gpus: ReplicaGpus) -> Actor | None:
        actors = self._actors[family, gpus]
        return actors.pop(0) if actors else None

    async def keep_only(self, wanted: Iterable[tuple[str | None, ReplicaGpus]]) -> None:
        """Keep an actor for each family and GPUs in `wanted`. End the rest, to free their GPUs."""
        counts, unwanted = Counter(wanted), []
        for key, actors in self._actors.items():
            unwanted += actors[counts[key] :]
            del actors[counts[key] :]
        await asyncio.gather(*(actor.end() for actor in unwanted))
