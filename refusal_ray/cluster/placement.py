"""Where each engine runs: a pure function of the cluster's GPUs and the config."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from refusal_ray.cluster.machine import Machine
from refusal_ray.config.schema import EngineConfig, engine_name
from refusal_ray.errors import RunError, UsageError
from refusal_ray.text import counted, listed

_LOAD_SECONDS = 120.0
_USABLE_MEMORY = 0.95


class NoRoom(UsageError):
    """The engines do not fit on the GPUs that are free."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"No room: {cause} {remedy}".strip())
        self.cause = cause


class Unfit(NoRoom):
    """There are GPUs enough, but their nodes lack something."""


class Stranded(RunError):
    """An engine has lost the nodes that it was placed on, so the run needs a new placement."""


@dataclass(frozen=True)
class Node:
    id: str
    gpus: int
    """Free ones."""
    gpu_gb: float | None = None
    busy_gpus: int = 0
    name: str = ""
    machine: Machine | None = None
    """None if it did not answer, or answered with a `fault`."""
    fault: str = ""


def node_name(host: str, node_id: str) -> str:
    """Several nodes can have one host."""
    return f"{host} ({node_id[:8]})"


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
    unfit: Mapping[str, str] = field(default_factory=dict)
    """The nodes that cannot host it, by id, each with the reason."""
    keeps: int = 1
    """The fewest replicas that `auto` leaves it."""

    @property
    def name(self) -> str:
        return engine_name(self.key)

    @property
    def least_replicas(self) -> int:
        if not self.config.on_ray:
            return 0
        return self.keeps if self.config.replicas == "auto" else self.config.replicas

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

    def objections(self, nodes: Sequence[Node]) -> list[str]:
        """A sentence for each reason, about the nodes that could otherwise host it."""
        names: dict[str, list[str]] = {}
        for node in nodes:
            if node.id in self.unfit and (node.gpus or not self.gpus):
                names.setdefault(self.unfit[node.id], []).append(node.name)
        return [f"For {self.name}, {listed(some)} will not do: {r}." for r, some in names.items()]


Replica = tuple[tuple[str, float], ...]
"""The GPUs of one replica, as (node id, how many). Empty for one on CPUs."""


@dataclass(frozen=True)
class Deployment:
    """The replicas of one engine. A server has none."""

    demand: Demand
    replicas: tuple[Replica, ...]

    @property
    def nodes(self) -> set[str]:
        return {node for replica in self.replicas for node, _ in replica}

    @property
    def seconds(self) -> float:
        return self.demand.seconds / len(self.replicas) if any(self.replicas) else 0.0


Turn = tuple[Deployment, ...]


@dataclass(frozen=True)
class Placement:
    schedule: Literal["streaming", "phased"]
    judges: tuple[Deployment, ...]
    turns: tuple[Turn, ...]
    """The models of a turn run side by side, and are released before the next turn loads."""

    @property
    def deployments(self) -> list[Deployment]:
        return [*(model for turn in self.turns for model in turn), *self.judges]

    @property
    def seconds(self) -> float:
        """A rough guess, good only for choosing between placements."""
        return max([_seconds(self.turns), *(judge.seconds for judge in self.judges)])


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
        nodes = [node for node in self._nodes if node.id not in demand.unfit]
        if not demand.gpus:
            return () if nodes or not demand.unfit else None
        weights = demand.weights_gb or 0
        nodes = [
            node
            for node in nodes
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

    def claim(self, replica: Replica) -> bool:
        """The GPUs of a replica that is running."""
        return all(
            self._take_share([n for n in self._nodes if n.id == node], min(count, 1.0))
            for node, count in replica
            for _ in range(math.ceil(count))
        )

    def _take_share(self, nodes: Sequence[Node], share: float) -> Replica | None:
        fits = [(free, n.id) for n in nodes for free in self._shares[n.id] if free >= share]
        if not fits:
            return None
        free, node = min(fits)
        self._shares[node].remove(free)
        self._shares[node].append(round(free - share, 4))
        return ((node, share),)


def place(
    nodes: Sequence[Node],
    models: Sequence[Demand],
    judges: Sequence[Demand],
    schedule: str = "auto",
) -> Placement:
    """Stream if the judges fit beside each model; otherwise let the two sides swap."""
    cluster = f"the cluster has {describe_gpus(nodes)}"
    for together in [judges, *([model] for model in models)]:
        if _fit(FreeGpus(nodes), together, grow=False) is None:
            objections = [line for demand in together for line in demand.objections(nodes)]
            anywhere = [replace(demand, unfit={}) for demand in together]
            if _fit(FreeGpus(nodes), anywhere, grow=False) is not None:
                raise Unfit("\n".join(objections))
            needs = " and ".join(demand.describe() for demand in together)
            raise NoRoom("\n".join([f"{needs}, but {cluster}.", *objections]))
    if schedule != "phased" and (streaming := _streaming(nodes, models, judges)):
        return streaming
    if schedule == "streaming":
        largest = max(models, key=lambda model: model.least_gpus)
        shares = ", ".join(f"{d.least_gpus:g} for {d.name}" for d in (largest, *judges))
        raise NoRoom(
            f"Streaming needs {sum(d.least_gpus for d in (largest, *judges)):g} GPUs at once "
            f"({shares}), but {cluster}. Set cluster.schedule=phased to let them take turns."
        )
    turns = _turns(FreeGpus(nodes), models)
    return Placement("phased", _fit(FreeGpus(nodes), judges) or (), turns or ())


def resplit(nodes: Sequence[Node], running: Turn) -> Turn:
    """Divide the GPUs anew by the demands' seconds. Replicas that remain do not move."""
    wanted = _fit(FreeGpus(nodes), [deployment.demand for deployment in running]) or running
    counts = [len(deployment.replicas) for deployment in wanted]
    kept = [list(old.replicas[:count]) for old, count in zip(running, counts, strict=True)]
    free = FreeGpus(nodes)
    if not all(free.claim(replica) for replicas in kept for replica in replicas):
        return running
    for old, replicas, count in zip(running, kept, counts, strict=True):
        while len(replicas) < count and (more := free.take(old.demand)):
            replicas.append(more)
    return tuple(Deployment(old.demand, tuple(r)) for old, r in zip(running, kept, strict=True))


def beside(nodes: Sequence[Node], taken: Sequence[Replica], turn: Turn) -> Turn | None:
    """A turn's models, on the GPUs that are left."""
    free = FreeGpus(nodes)
    return _fit(free, [model.demand for model in turn]) if all(map(free.claim, taken)) else None


def _streaming(
    nodes: Sequence[Node], models: Sequence[Demand], judges: Sequence[Demand]
) -> Placement | None:
    """Give the slowest judge one replica after another, for as long as it is the slower side."""
    free = FreeGpus(nodes)
    judging = _fit(free, judges, grow=False) or ()
    options = []
    while (turns := _turns(free, models)) is not None:
        options.append(Placement("streaming", judging, turns))
        slowest = max(judging, key=lambda judge: judge.seconds, default=None)
        if not slowest or not slowest.demand.grows or slowest.seconds <= _seconds(turns):
            break
        if not (more := free.take(slowest.demand)):
            break
        grown = Deployment(slowest.demand, (*slowest.replicas, more))
        judging = tuple(grown if judge is slowest else judge for judge in judging)
    return min(options, key=lambda option: option.seconds, default=None)


def _turns(free: FreeGpus, models: Sequence[Demand]) -> tuple[Turn, ...] | None:
    """Wide turns pay for loading less often; narrow ones can divide the GPUs more evenly."""
    options = [_turns_of(free, models, width) for width in range(len(models) or 1, 0, -1)]
    return min((option for option in options if option is not None), key=_seconds, default=None)


def _turns_of(free: FreeGpus, models: Sequence[Demand], width: int) -> tuple[Turn, ...] | None:
    turns: list[list[Demand]] = []
    for model in models:
        wider = [*turns[-1], model] if turns else []
        on_cpu = sum(demand.config.on_ray and not demand.gpus for demand in wider)
        if 0 < len(wider) <= width and on_cpu < 2 and _fit(free.copy(), wider, grow=False):
            turns[-1] = wider
        else:
            turns.append([model])
    placed = [_fit(free.copy(), turn) for turn in turns]
    return tuple(filter(None, placed)) if all(placed) else None


def _fit(free: FreeGpus, demands: Sequence[Demand], grow: bool = True) -> Turn | None:
    """Take the replicas asked for, largest first, then hand spare GPUs to the slowest engine."""
    taken: dict[str, list[Replica]] = {demand.key: [] for demand in demands}
    for demand in sorted(demands, key=lambda demand: -demand.gpus):
        for _ in range(demand.least_replicas):
            if (replica := free.take(demand)) is None:
                return None
            taken[demand.key].append(replica)
    growing = [demand for demand in demands if grow and demand.grows]
    while growing:
        slowest = max(growing, key=lambda demand: demand.seconds / len(taken[demand.key]))
        if replica := free.take(slowest):
            taken[slowest.key].append(replica)
        else:
            growing.remove(slowest)
    return tuple(Deployment(demand, tuple(taken[demand.key])) for demand in demands)


def _seconds(turns: Sequence[Turn]) -> float:
    slowest = [max(model.seconds for model in turn) for turn in turns]
    return sum(seconds + _LOAD_SECONDS for seconds in slowest) if any(slowest) else 0.0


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
