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
"""A guess at what each turn costs before its first request."""
_USABLE_MEMORY = 0.95


class NoRoom(UsageError):
    """The engines do not fit on the GPUs that are free."""

    def __init__(self, cause: str, remedy: str = "", judge: str | None = None) -> None:
        """`judge` is a preset with which they would fit."""
        super().__init__(f"No room: {cause}\n{remedy}".strip())
        self.cause, self.judge = cause, judge


class Unfit(NoRoom):
    """There are GPUs enough, but their nodes lack something."""


class Stranded(RunError):
    """An engine has lost the nodes that it was placed on, so the run needs a new placement."""


@dataclass(frozen=True)
class Node:
    id: str
    gpus: int
    """How many are free."""
    gpu_gb: float | None = None
    busy_gpus: int = 0
    name: str = ""
    machine: Machine | None = None
    """None if it did not answer, or answered with a `fault`."""
    fault: str = ""


def node_name(host: str, node_id: str) -> str:
    """The name has part of the id, since several nodes can have one host."""
    return f"{host} ({node_id[:8]})"


@dataclass(frozen=True)
class Demand:
    key: str
    """The engine's place in the config."""
    config: EngineConfig
    gpus: float
    """What one replica takes: no GPU, a share of one, or whole ones."""
    seconds: float = 1.0
    """A rough guess at how long one replica would take for all the work."""
    weights_gb: float | None = None
    unfit: Mapping[str, str] = field(default_factory=dict)
    """The nodes that cannot host it, by id, each with the reason."""
    least_auto_replicas: int = 1
    """The fewest replicas that `auto` leaves it."""

    @property
    def name(self) -> str:
        return engine_name(self.key)

    @property
    def least_replicas(self) -> int:
        if not self.config.kind.on_ray:
            return 0
        return self.least_auto_replicas if self.config.replicas == "auto" else self.config.replicas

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
        """A sentence for each reason that rules out nodes which could otherwise host it."""
        names: dict[str, list[str]] = {}
        for node in nodes:
            if node.id in self.unfit and (node.gpus or not self.gpus):
                names.setdefault(self.unfit[node.id], []).append(node.name)
        return [f"For {self.name}, {listed(names[why])} will not do: {why}." for why in names]


ReplicaGpus = tuple[tuple[str, float], ...]
"""The GPUs of one replica, as (node id, how many). Empty for one on CPUs."""


@dataclass(frozen=True)
class Deployment:
    """The replicas of one engine. A server has none."""

    demand: Demand
    replicas: tuple[ReplicaGpus, ...]

    @property
    def nodes(self) -> set[str]:
        return {node for replica in self.replicas for node, _ in replica}

    @property
    def seconds(self) -> float:
        return self.demand.seconds / len(self.replicas) if any(self.replicas) else 0.0


Turn = tuple[Deployment, ...]
"""Engines that run side by side."""


@dataclass(frozen=True)
class Placement:
    schedule: Literal["streaming", "phased"]
    judges: tuple[Deployment, ...]
    turns: tuple[Turn, ...]
    """The models. Those of one turn are released before the next turn loads."""

    @property
    def has_waves(self) -> bool:
        """Whether models and judges alternate. A phased run of one side alone has no need to."""
        return self.schedule == "phased" and bool(self.judges and self.turns)

    @property
    def deployments(self) -> list[Deployment]:
        return [*(model for turn in self.turns for model in turn), *self.judges]

    @property
    def seconds(self) -> float:
        """A rough guess at the run's length, good only for choosing between placements."""
        return max([_seconds(self.turns), *(judge.seconds for judge in self.judges)])


class _FreeGpus:
    """The free share of each GPU, from which replicas are taken one by one."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._shares = {node.id: [1.0] * node.gpus for node in nodes}

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._shares = {node: list(shares) for node, shares in self._shares.items()}
        return twin

    def take(self, demand: Demand) -> ReplicaGpus | None:
        """Take room for one replica where it fits most tightly, which keeps whole nodes free."""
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
            return self._take_share([node.id for node in nodes], demand.gpus)
        return self._take_whole(nodes, int(demand.gpus), demand.config.tensor_parallel)

    def claim(self, replica: ReplicaGpus) -> bool:
        """Take the GPUs of a replica that is already running, and say whether they were free."""
        return all(
            self._take_share([node], min(count, 1.0))
            for node, count in replica
            for _ in range(math.ceil(count))
        )

    def _take_share(self, nodes: Sequence[str], share: float) -> ReplicaGpus | None:
        fits = [(free, n) for n in nodes for free in self._shares.get(n, ()) if free >= share]
        if not fits:
            return None
        free, node = min(fits)
        self._shares[node].remove(free)
        self._shares[node].append(round(free - share, 4))
        return ((node, share),)

    def _take_whole(self, nodes: Sequence[Node], count: int, stage: int) -> ReplicaGpus | None:
        """Keep a replica on one node if any is large enough, or else each pipeline `stage`."""
        largest = max((node.gpus + node.busy_gpus for node in nodes), default=0)
        piece = next((size for size in (count, stage) if size <= largest), 1)
        unused = {node.id: self._shares[node.id].count(1.0) for node in nodes}
        room = {node: gpus // piece * piece for node, gpus in unused.items()}
        if sum(room.values()) < count:
            return None
        replica = []
        # A replica that must span nodes takes the emptiest first, so that it spans few.
        for node in sorted(unused, key=lambda node: unused[node], reverse=piece < count):
            if amount := min(room[node], count):
                for _ in range(amount):
                    self._shares[node].remove(1.0)
                replica.append((node, float(amount)))
                count -= amount
        return tuple(replica)


def place(
    nodes: Sequence[Node],
    models: Sequence[Demand],
    judges: Sequence[Demand],
    schedule: str = "auto",
) -> Placement:
    """Stream if the judges fit beside each model; otherwise let the two sides take turns."""
    for together in [judges, *([model] for model in models)]:
        _require_room(nodes, together)
    if schedule != "phased" and (streaming := _streaming(nodes, models, judges)):
        return streaming
    if schedule == "streaming":
        largest = max(models, key=lambda model: model.least_gpus)
        shares = ", ".join(f"{d.least_gpus:g} for {d.name}" for d in (largest, *judges))
        raise NoRoom(
            f"Streaming needs {sum(d.least_gpus for d in (largest, *judges)):g} GPUs at once "
            f"({shares}), but the cluster has {describe_gpus(nodes)}. Set cluster.schedule=phased "
            "to let them take turns."
        )
    turns = _best_turns(_FreeGpus(nodes), models)
    return Placement("phased", _fit(_FreeGpus(nodes), judges) or (), turns or ())


def resplit(nodes: Sequence[Node], running: Turn) -> Turn:
    """Divide the GPUs anew by the demands' seconds. Replicas that remain do not move."""
    wanted = _fit(_FreeGpus(nodes), [deployment.demand for deployment in running]) or running
    counts = [len(deployment.replicas) for deployment in wanted]
    kept = [list(old.replicas[:count]) for old, count in zip(running, counts, strict=True)]
    free = _FreeGpus(nodes)
    if not all(free.claim(replica) for replicas in kept for replica in replicas):
        return running
    for old, replicas, count in zip(running, kept, counts, strict=True):
        while len(replicas) < count and (more := free.take(old.demand)):
            replicas.append(more)
    return tuple(Deployment(old.demand, tuple(r)) for old, r in zip(running, kept, strict=True))


def place_beside(nodes: Sequence[Node], taken: Sequence[ReplicaGpus], turn: Turn) -> Turn | None:
    """Place a turn's models anew on the GPUs that are not `taken`. None if they do not fit."""
    free = _FreeGpus(nodes)
    return _fit(free, [model.demand for model in turn]) if all(map(free.claim, taken)) else None


def _require_room(nodes: Sequence[Node], together: Sequence[Demand]) -> None:
    """Raise NoRoom unless these engines fit on the cluster when nothing else runs there."""
    if _fit(_FreeGpus(nodes), together, grow=False) is not None:
        return
    objections = [line for demand in together for line in demand.objections(nodes)]
    on_any_node = [replace(demand, unfit={}) for demand in together]
    if _fit(_FreeGpus(nodes), on_any_node, grow=False) is not None:
        raise Unfit("\n".join(objections))
    needs = " and ".join(demand.describe() for demand in together)
    raise NoRoom("\n".join([f"{needs}, but the cluster has {describe_gpus(nodes)}.", *objections]))


def _streaming(
    nodes: Sequence[Node], models: Sequence[Demand], judges: Sequence[Demand]
) -> Placement | None:
    """Give the slowest judge one replica after another, for as long as it is the slower side."""
    free = _FreeGpus(nodes)
    judging = _fit(free, judges, grow=False) or ()
    options = []
    while (turns := _best_turns(free, models)) is not None:
        options.append(Placement("streaming", judging, turns))
        slowest = max(judging, key=lambda judge: judge.seconds, default=None)
        if not slowest or not slowest.demand.grows or slowest.seconds <= _seconds(turns):
            break
        if not (more := free.take(slowest.demand)):
            break
        grown = Deployment(slowest.demand, (*slowest.replicas, more))
        judging = tuple(grown if judge is slowest else judge for judge in judging)
    return min(options, key=lambda option: option.seconds, default=None)


def _best_turns(free: _FreeGpus, models: Sequence[Demand]) -> tuple[Turn, ...] | None:
    """Try each width: wide turns load less often, and narrow ones divide the GPUs more evenly."""
    options = [_turns_of(free, models, width) for width in range(len(models) or 1, 0, -1)]
    return min((option for option in options if option is not None), key=_seconds, default=None)


def _turns_of(free: _FreeGpus, models: Sequence[Demand], width: int) -> tuple[Turn, ...] | None:
    """Group the models, in order, into turns of at most `width`, with at most one on CPUs."""
    turns: list[list[Demand]] = []
    for model in models:
        wider = [*turns[-1], model] if turns else []
        on_cpu = sum(demand.config.kind.on_ray and not demand.gpus for demand in wider)
        if 0 < len(wider) <= width and on_cpu < 2 and _fit(free.copy(), wider, grow=False):
            turns[-1] = wider
        else:
            turns.append([model])
    placed = [_fit(free.copy(), turn) for turn in turns]
    return tuple(filter(None, placed)) if all(placed) else None


def _fit(free: _FreeGpus, demands: Sequence[Demand], grow: bool = True) -> Turn | None:
    """Take the replicas asked for, largest first, then hand spare GPUs to the slowest engine."""
    taken: dict[str, list[ReplicaGpus]] = {demand.key: [] for demand in demands}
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
    """A guess at how long the turns take, one after another. It is 0 if none uses a GPU."""
    slowest = [max(model.seconds for model in turn) for turn in turns]
    return sum(seconds + _LOAD_SECONDS for seconds in slowest) if any(slowest) else 0.0


def describe_gpus(nodes: Sequence[Node]) -> str:
    busy = sum(node.busy_gpus for node in nodes)
    others = f" ({busy} in use by other jobs)" if busy else ""
    usable = [node for node in nodes if node.gpus]
    if not usable:
        return f"no free GPU{others}" if busy else "no GPU"
    count = sum(node.gpus for node in usable)
    sizes = "/".join(f"{gb:.0f}" for gb in sorted({n.gpu_gb for n in usable if n.gpu_gb}))
    memory = f" of {sizes} GB" if sizes else ""
    return f"{counted(count, 'GPU')}{memory} on {counted(len(usable), 'node')}{others}"
