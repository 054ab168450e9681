"""What engines need, what nodes have, and the packing of one into the other."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from refusal_ray.config.schema import EngineConfig, engine_name
from refusal_ray.text import counted

_USABLE_MEMORY = 0.95


@dataclass(frozen=True)
class Node:
    id: str
    gpus: int
    """Free ones."""
    gpu_gb: float | None = None
    busy_gpus: int = 0


@dataclass(frozen=True)
class Demand:
    key: str
    """The engine's place in the config."""
    config: EngineConfig
    gpus: float
    """For one replica: none, a share of one GPU, or whole ones."""
    seconds: float = 1.0
    """A rough guess at how long one replica would take for all the work."""
    weights_gb: float | None = None

    @property
    def name(self) -> str:
        return engine_name(self.key)

    @property
    def least_replicas(self) -> int:
        if not self.config.on_ray:
            return 0
        return 1 if self.config.replicas == "auto" else self.config.replicas

    @property
    def least_gpus(self) -> float:
        return self.least_replicas * self.gpus

    @property
    def grows(self) -> bool:
        return self.gpus > 0 and self.config.replicas == "auto"

    def describe(self) -> str:
        size = f" for {self.weights_gb:.0f} GB of weights" if self.weights_gb else ""
        copies = f", {self.least_replicas} times over" if self.least_replicas > 1 else ""
        return f"{self.name} ({self.config.path}) needs {counted(self.gpus, 'GPU')}{size}{copies}"


Replica = tuple[tuple[str, float], ...]
"""The GPUs of one replica, as (node id, how many). Empty for one on CPUs."""


class FreeGpus:
    """The free share of each GPU."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._shares = {node.id: [1.0] * node.gpus for node in nodes}

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._shares = {node: list(shares) for node, shares in self._shares.items()}
        return twin

    def take(self, demand: Demand) -> Replica | None:
        """Room for one replica, where it fits most tightly, which keeps whole nodes free."""
        if not demand.gpus:
            return ()
        weights = demand.weights_gb or 0
        nodes = [
            node
            for node in self._nodes
            if node.gpu_gb is None or weights <= demand.gpus * node.gpu_gb * _USABLE_MEMORY
        ]
        if demand.gpus < 1:
            return self._take_share(nodes, demand.gpus)
        # A piece must be on one node. Tensor parallelism crosses nodes only if it has to.
        count, largest = int(demand.gpus), max((n.gpus + n.busy_gpus for n in nodes), default=0)
        sizes = (count, demand.config.tensor_parallel)
        piece = next((size for size in sizes if size <= largest), 1)
        room = {node.id: self._shares[node.id].count(1.0) // piece * piece for node in nodes}
        if sum(room.values()) < count:
            return None
        replica = []
        for node in sorted(room, key=lambda n: self._shares[n].count(1.0), reverse=piece < count):
            if amount := min(room[node], count):
                for _ in range(amount):
                    self._shares[node].remove(1.0)
                replica.append((node, float(amount)))
                count -= amount
        return tuple(replica)

    def _take_share(self, nodes: Sequence[Node], share: float) -> Replica | None:
        fits = [(free, n.id) for n in nodes for free in self._shares[n.id] if free >= share]
        if not fits:
            return None
        free, node = min(fits)
        self._shares[node].remove(free)
        self._shares[node].append(round(free - share, 4))
        return ((node, share),)


def describe_gpus(nodes: Sequence[Node]) -> str:
    busy = sum(node.busy_gpus for node in nodes)
    others = f" ({busy} in use by other jobs)" if busy else ""
    usable = [node for node in nodes if node.gpus]
    if not usable:
        return f"no {'free ' * bool(busy)}GPU{others}"
    count = sum(node.gpus for node in usable)
    sizes = "/".join(f"{gb:.0f}" for gb in sorted({n.gpu_gb for n in usable if n.gpu_gb}))
    memory = f" of {sizes} GB" if sizes else ""
    return f"{counted(count, 'GPU')}{memory} on {counted(len(usable), 'node')}{others}"
