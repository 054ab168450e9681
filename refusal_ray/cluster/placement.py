"""Where each engine runs: a pure function of the cluster's GPUs and the config."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from refusal_ray.cluster.gpus import Demand, FreeGpus, Node, Replica, describe_gpus
from refusal_ray.errors import RunError, UsageError

_LOAD_SECONDS = 120.0


class NoRoom(UsageError):
    """The engines do not fit on the GPUs that are free."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"No room: {cause} {remedy}".strip())
        self.cause = cause


class Stranded(RunError):
    """An engine has lost the nodes that it was placed on, so the run needs a new placement."""


@dataclass(frozen=True)
class Deployment:
    """The replicas of one engine. A server has none."""

    demand: Demand
    replicas: tuple[Replica, ...]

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
    def seconds(self) -> float:
        """A rough guess, good only for choosing between placements."""
        return max([_seconds(self.turns), *(judge.seconds for judge in self.judges)])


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
            raise NoRoom(f"{' and '.join(d.describe() for d in together)}, but {cluster}.")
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
