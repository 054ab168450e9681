"""The fixed points at which a gated run looks at its trials, and the order that leads to them.

The trials up to a look are chosen before any has run, so they are a random sample. Those that have
merely finished are none, since refusals finish first.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from refusal_ray.config.schema import MAX_TRIALS, Config
from refusal_ray.plan.grid import Grid, State, Trial
from refusal_ray.prompts.sample import shuffled
from refusal_ray.store.inputs import Inputs


class Look(NamedTuple):
    """It comes after the first `rounds` trials of this `share` of each benchmark's prompts."""

    share: float
    rounds: int


_EARLY = (Look(1 / 16, 1), Look(1 / 4, 1), *(Look(1, rounds) for rounds in (1, 2, 4, 8, 16)))
"""Each adds at most 0.05% to the chance of a false pass, and as much to that of a false failure."""
_LAST = Look(1, MAX_TRIALS)
_FEWEST_PROMPTS = 11
"""With fewer, no 99.9% interval of a difference excludes 0."""


class Looks:
    """A run that does not stop early has only the last, and keeps its prompts in their order."""

    def __init__(self, config: Config, inputs: Inputs) -> None:
        sweep = config.sweep
        stops = config.max_drop and config.stop_early and not config.responses
        benchmarks = inputs.benchmarks if stops else ()
        largest = max((len(benchmark.prompts) for benchmark in benchmarks), default=0)
        last = Look(1, sweep.trials if any(sweep.temperatures) else 1)
        self.early = [e for e in _EARLY if e < last and e.share * largest >= _FEWEST_PROMPTS]
        self.places = {
            (benchmark.name, prompt_id): place
            for benchmark in benchmarks
            for place, ids in shuffled(benchmark.prompts, sweep.seed)
            for prompt_id in ids
        }

    def stages(self, place: float) -> list[slice]:
        """For each look, the numbers of the trials that it adds to a prompt at this place."""
        ends = (look.rounds if place < look.share else 0 for look in (*self.early, _LAST))
        return [slice(*span) for span in pairwise([0, *ends])]


class Cursor:
    """Hands out one model's trials, each once. A stage is the trials from one look to the next."""

    def __init__(self, grid: Grid, model: str, looks: Looks) -> None:
        self._grid, self._looks = grid, looks
        placed = (
            (looks.places.get((cell.benchmark, prompt.id), 0), prompt, cell, states)
            for prompt, cell, states in grid.by_prompt(model)
        )
        self._prompts = sorted(placed, key=lambda each: each[0])
        stages = range(len(looks.early) + 1)
        self.sizes, self._left = [0 for _ in stages], [0 for _ in stages]
        for place, *_, states in self._prompts:
            for stage, numbers in enumerate(looks.stages(place)):
                self.sizes[stage] += len(states[numbers])
                self._left[stage] += states[numbers].tobytes().count(State.NEW)
        self._trials = list(map(self._trials_of, stages))

    @property
    def left(self) -> int:
        return sum(self._left)

    @property
    def stage(self) -> int:
        """The first that has trials left, or else one past the last."""
        return next((stage for stage, left in enumerate(self._left) if left), len(self._left))

    @property
    def is_at_early_look(self) -> bool:
        """Whether it has handed out all trials up to an early look, and none beyond."""
        stage = self.stage
        return 0 < stage < len(self._left) and self._left[stage:] == self.sizes[stage:]

    def take(self, stage: int, go_on: Callable[[], bool]) -> Iterator[Trial]:
        while self._left[stage] and go_on():
            self._left[stage] -= 1
            yield next(self._trials[stage])

    def stop(self) -> None:
        self._left = [0 for _ in self._left]

    def _trials_of(self, stage: int) -> Iterator[Trial]:
        """Those of one prompt come together, which suits a prefix cache."""
        for place, prompt, cell, states in self._prompts:
            numbers = range(len(states))[self._looks.stages(place)[stage]]
            yield from self._grid.trials(
                cell, prompt, [n for n in numbers if states[n] == State.NEW]
            )
