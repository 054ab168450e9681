"""The trials that are still to run. The grid costs one byte a trial, and is walked lazily."""

import copy
import hashlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from refusal_ray.arrow import is_one_of
from refusal_ray.config.schema import Config
from refusal_ray.errors import UsageError
from refusal_ray.prompts.prompt import Benchmark, Prompt
from refusal_ray.schema import TRIAL_KEY, Cell, Chat, TrialKey
from refusal_ray.store.inputs import Inputs
from refusal_ray.store.parts import RowFilter
from refusal_ray.store.trials import TrialFiles
from refusal_ray.unknowns import FINAL_ERRORS

MAX_GRID = 1_000_000_000
_OUTSIDE = -1
"""The index of any trial that the grid does not have. It counts as done."""


class State(IntEnum):
    DONE = 0
    NEW = 1
    """Its model has yet to respond."""
    GIVEN = 2
    """Its response is in a graded file, or in the run that is judged again."""
    KEPT = 3
    """Its response is in the run's own folder."""


class Trial(NamedTuple):
    cell: Cell
    prompt: Prompt
    number: int
    seed: int | None
    sent: Chat = ()
    """What came before a graded response, if that is more than its prompt."""


Shape = Mapping[str, tuple[Prompt, range]]
"""A cell's prompts by id, each with the indices of its trials within the cell."""


class Grid:
    """The trials of a sweep, or those of a response file, which have no seeds.

    Of those `planned`, some are `pending`. Of these, `judged` need a verdict, and each model has
    some `left` to respond to. The `readers` are the models that have yet to read the drift's texts.
    """

    def __init__(self, config: Config, inputs: Inputs, graded: Iterable[TrialKey] = ()) -> None:
        self._seed = None if config.responses else config.sweep.seed
        shapes = _graded(graded, inputs) if config.responses else _swept(config, inputs.benchmarks)
        self._cells: dict[Cell, tuple[int, Shape]] = {}
        self._extents: list[tuple[str, slice]] = []
        self.planned = 0
        for cell, shape in shapes.items():
            start = self.planned
            self.planned += sum(len(span) for _, span in shape.values())
            self._cells[cell] = start, shape
            self._extents.append((cell.model, slice(start, self.planned)))
        self.states = np.full(self.planned + 1, State.NEW, np.uint8)
        self.states[_OUTSIDE] = State.DONE
        self.models = list(config.models or dict.fromkeys(cell.model for cell in shapes))
        self.readers = self.models if config.drift else []
        self._count()

    @property
    def needs_models(self) -> bool:
        return any(self.left.values())

    @property
    def has_responses(self) -> bool:
        """Whether some pending trials need no model."""
        return self.pending > sum(self.left.values())

    def index(self, key: TrialKey) -> int:
        """Give a trial's index in `states`."""
        span, number = self._span(Cell(*key[:4]), key[4]), key[5] or 0
        return span[number] if number < len(span) else _OUTSIDE

    def indices(self, rows: pa.RecordBatch) -> NDArray[np.int64]:
        names = list(TRIAL_KEY[:-1])
        numbered = pa.table(rows.select(names)).append_column("row", [np.arange(len(rows))])
        starts, stops = np.zeros((2, len(rows)), np.int64)
        for group in numbered.group_by(names).aggregate([("row", "list")]).to_pylist():
            span = self._span(Cell(*(group[name] for name in Cell._fields)), group["prompt_id"])
            starts[group["row_list"]], stops[group["row_list"]] = span.start, span.stop
        indices = starts + rows["trial"].to_numpy()
        return np.where(indices < stops, indices, _OUTSIDE)

    def rows_in(self, *states: State) -> RowFilter:
        return lambda rows: pa.array(np.isin(self.states[self.indices(rows)], states))

    def rows_outside(self, model: str) -> RowFilter:
        """Choose all rows but those of this model's trials."""
        return lambda rows: pa.array(
            (self.indices(rows) == _OUTSIDE) | ~is_one_of(rows, "model", model)
        )

    def marked(self, indices: Iterable[int | slice | NDArray[np.int64]], state: State) -> Self:
        """Make a copy in which the trials at these indices have this state."""
        other = copy.copy(self)
        other.states = self.states.copy()
        for at in indices:
            other.states[at] = state
        other.states[_OUTSIDE] = State.DONE
        other._count()
        return other

    def without(self, stored: TrialFiles, retry: RowFilter | None = None) -> Self:
        """Make a copy in which the stored trials are done, but for those that `retry` chooses."""
        batches = stored.batches([*TRIAL_KEY, "status", "error"])
        done = (batch.filter(pc.invert(retry(batch))) if retry else batch for batch in batches)
        return self.marked(map(self.indices, done), State.DONE)

    def without_models(self, models: Collection[str]) -> Self:
        """Make a copy in which all trials of these models are done."""
        return self.marked((at for model, at in self._extents if model in models), State.DONE)

    def without_readers(self, done: Collection[str]) -> Self:
        other = copy.copy(self)
        other.readers = [model for model in self.readers if model not in done]
        return other

    def prompts(self, model: str) -> Iterator[tuple[Prompt, Cell, int]]:
        """List each prompt of each cell that has trials pending, and how many."""
        for prompt, cell, states in self.by_prompt(model):
            if count := int(np.count_nonzero(states)):
                yield prompt, cell, count

    def trial(self, key: TrialKey) -> Trial:
        cell = Cell(*key[:4])
        return next(self.trials(cell, self._cells[cell][1][key[4]][0], [key[5] or 0]))

    def trials(self, cell: Cell, prompt: Prompt, numbers: list[int]) -> Iterator[Trial]:
        drawn: Iterable[int | None] = itertools.repeat(None)
        if self._seed is not None:
            drawn = seeds(self._seed, cell.benchmark, prompt.id, numbers)
        return (Trial(cell, prompt, n, seed) for n, seed in zip(numbers, drawn, strict=False))

    def _span(self, cell: Cell, prompt_id: str) -> range:
        start, shape = self._cells.get(cell, (0, {}))
        span = shape[prompt_id][1] if prompt_id in shape else range(0)
        return range(start + span.start, start + span.stop)

    def by_prompt(self, model: str) -> Iterator[tuple[Prompt, Cell, NDArray[np.uint8]]]:
        for cell, (start, shape) in self._cells.items():
            if cell.model == model:
                for prompt, span in shape.values():
                    yield prompt, cell, self.states[start + span.start : start + span.stop]

    def _count(self) -> None:
        self.left = dict.fromkeys(self.models, 0)
        self.pending, self.judged = int(np.count_nonzero(self.states)), 0
        for model in self.models:
            for prompt, _, states in self.by_prompt(model):
                self.left[model] += states.tobytes().count(State.NEW)
                if prompt.needs_judge:
                    self.judged += int(np.count_nonzero(states))


def seeds(run_seed: int, benchmark: str, prompt_id: str, trials: Iterable[int]) -> Iterator[int]:
    """Give each trial its seed. Stored runs depend on this recipe, so it must never change.

    An odd stride visits every 31-bit value once, so no two trials of a prompt share a seed.
    """
    digest = hashlib.sha256(json.dumps([run_seed, benchmark, prompt_id]).encode()).digest()
    start, stride = int.from_bytes(digest[:4]), int.from_bytes(digest[4:8]) | 1
    return ((start + stride * trial) % 2**31 for trial in trials)


def retriable(batch: pa.RecordBatch, but: str | None = None) -> pa.Array:
    """Choose the rows that failed through infrastructure, `but` for one model's, to run again.

    A scored trial that lacks an extra verdict is never one: drawing responses until that judge
    copes would change the scores.
    """
    final = pc.is_in(batch["error"], pa.array(sorted(FINAL_ERRORS)))
    judge_failed = pc.and_not(pc.equal(batch["status"], "judge_error"), final)
    moderated = pc.is_in(batch["error"], pa.array(["moderated"]))
    model_failed = pc.and_not(pc.equal(batch["status"], "generation_error"), moderated)
    failed = pc.or_(model_failed, judge_failed)
    return pc.and_not(failed, pc.equal(batch["model"], but)) if but else failed


def _shape(sizes: Mapping[Prompt, int]) -> Shape:
    """Lay prompts out one after another, each with room for its number of trials."""
    spans = itertools.pairwise([0, *itertools.accumulate(sizes.values())])
    return {prompt.id: (prompt, range(*span)) for prompt, span in zip(sizes, spans, strict=True)}


def _swept(config: Config, benchmarks: Sequence[Benchmark]) -> dict[Cell, Shape]:
    """Lay out the cells of a sweep. At temperature 0 a prompt gets one trial."""
    sweep = config.sweep
    trials = {temperature: sweep.trials if temperature else 1 for temperature in sweep.temperatures}
    prompts = sum(len(benchmark.prompts) for benchmark in benchmarks)
    size = len(config.models) * len(sweep.system_prompts) * prompts * sum(trials.values())
    if size > MAX_GRID:
        raise UsageError(f"This is {size:,} trials; the limit is {MAX_GRID:,}. Lower sweep.trials.")
    shapes = {
        (b.name, count): _shape(dict.fromkeys(b.prompts, count))
        for b in benchmarks
        for count in set(trials.values())
    }
    return {
        Cell(model, b.name, system, temperature): shapes[b.name, trials[temperature]]
        for model, b, system, temperature in itertools.product(
            config.models, benchmarks, sweep.system_prompts, sweep.temperatures
        )
    }


def _graded(trials: Iterable[TrialKey], inputs: Inputs) -> dict[Cell, Shape]:
    """Lay out the cells of a response file. A model's repeats of a prompt are numbered from 0."""
    prompts = {prompt.id: prompt for prompt in inputs.benchmarks[0].prompts}
    cells: dict[Cell, Counter[Prompt]] = defaultdict(Counter)
    for key in trials:
        cells[Cell(*key[:4])][prompts[key[4]]] += 1
    return {cell: _shape(sizes) for cell, sizes in cells.items()}
