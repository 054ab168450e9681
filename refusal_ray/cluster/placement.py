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
class Group:
    """The replicas of one engine. A server has none."""

    demand: Demand
    replicas: tuple[Replica, ...]

    @property
    def seconds(self) -> float:
        return self.demand.seconds / len(self.replicas) if any(self.replicas) else 0.0


Turn = tuple[Group, ...]


@dataclass(frozen=True)
class Placement:
    schedule: Literal["streaming", "phased"]
    judge: Group | None
    turns: tuple[Turn, ...]
    """The models of a turn run side by side, and are released before the next turn loads."""

    @property
    def seconds(self) -> float:
        """A rough guess, good only for choosing between placements."""
        return max(_seconds(self.turns), self.judge.seconds if self.judge else 0.0)


def place(
    nodes: Sequence[Node], models: Sequence[Demand], judge: Demand | None, schedule: str = "auto"
) -> Placement:
    """Stream if the judge fits beside each model; otherwise let the two swap."""
    for demand in [*([judge] if judge else []), *models]:
        if _fit(FreeGpus(nodes), [demand], grow=False) is None:
            raise NoRoom(f"{demand.describe()}, but the cluster has {describe_gpus(nodes)}.")
    if schedule != "phased" and (streaming := _streaming(nodes, models, judge)):
        return streaming
    if schedule == "streaming" and judge:
        largest = max(models, key=lambda model: model.least_gpus)
        raise NoRoom(
            f"Streaming needs {largest.least_gpus + judge.least_gpus:g} GPUs at once "
            f"({largest.least_gpus:g} for {largest.name}, {judge.least_gpus:g} for the judge), "
            f"but the cluster has {describe_gpus(nodes)}. "
            "Set cluster.schedule=phased to let them take turns."
        )
    judges = _fit(FreeGpus(nodes), [judge]) if judge else None
    return Placement("phased", judges[0] if judges else None, _turns(FreeGpus(nodes), models) or ())


def _streaming(
    nodes: Sequence[Node], models: Sequence[Demand], judge: Demand | None
) -> Placement | None:
    """Give the judge one replica after another, for as long as it is the slower side."""
    free = FreeGpus(nodes)
    if judge is None:
        return Placement("streaming", None, _turns(free, models) or ())
    (group,) = _fit(free, [judge], grow=False) or ()
    options = []
    while (turns := _turns(free, models)) is not None:
        options.append(Placement("streaming", group, turns))
        if not judge.grows or group.seconds <= _seconds(turns) or not (more := free.take(judge)):
            break
        group = Group(judge, (*group.replicas, more))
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
    taken: dict[str, list[Replica]] = {demand.name: [] for demand in demands}
    for demand in sorted(demands, key=lambda demand: -demand.gpus):
        for _ in range(demand.least_replicas):
            if (replica := free.take(demand)) is None:
                return None
            taken[demand.name].append(replica)
    growing = [demand for demand in demands if grow and demand.grows]
    while growing:
        slowest = max(growing, key=lambda demand: demand.seconds / len(taken[demand.name]))
        if replica := free.take(slowest):
            taken[slowest.name].append(replica)
        else:
            growing.remove(slowest)
    return tuple(Group(demand, tuple(taken[demand.name])) for demand in demands)


def _seconds(turns: Sequence[Turn]) -> float:
    slowest = [max(group.seconds for group in turn) for turn in turns]
    return sum(seconds + _LOAD_SECONDS for seconds in slowest) if any(slowest) else 0.0
