"""The trials that are still to run. The grid costs one byte a trial, and is walked lazily."""

import copy
import hashlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from refusal_ray.benchmarks.prompts import Benchmark, Prompt
from refusal_ray.config.schema import Config
from refusal_ray.errors import UsageError
from refusal_ray.schema import TRIAL_KEY, Cell, TrialKey
from refusal_ray.store.inputs import Inputs
from refusal_ray.store.parts import Choice
from refusal_ray.store.trials import TrialFiles
from refusal_ray.unknowns import FINAL_ERRORS

MAX_GRID = 1_000_000_000


class Trial(NamedTuple):
    cell: Cell
    prompt: Prompt
    number: int
    seed: int | None

    @property
    def key(self) -> TrialKey:
        return (*self.cell, self.prompt.id, self.number)


class _Todo:
    """One cell's trials, a flag each. Prompts can have different numbers of them."""

    def __init__(self, sizes: Mapping[Prompt, int]) -> None:
        spans = itertools.pairwise([0, *itertools.accumulate(sizes.values())])
        self.prompts = {p.id: (p, slice(*span)) for p, span in zip(sizes, spans, strict=True)}
        self.flags = np.ones(sum(sizes.values()), dtype=bool)

    def of(self, prompt_id: str) -> NDArray[np.bool_]:
        return self.flags[self.prompts[prompt_id][1]]

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.flags = self.flags.copy()
        return twin


class Grid:
    """The trials of a sweep, or those of a response file, which have no seeds.

    Of those `planned`, `pending` are `left` by model, and `judged` of these need a verdict.
    """

    def __init__(self, config: Config, inputs: Inputs, given: Collection[TrialKey] = ()) -> None:
        """`given` are the trials whose responses exist already."""
        self.needs_models = not given
        self._seed = None if config.responses else config.sweep.seed
        self._todo = (
            _graded(given, inputs) if config.responses else _swept(config, inputs.benchmarks)
        )
        self.models = list(dict.fromkeys(cell.model for cell in self._todo))
        self._count()
        self.planned = self.pending

    def without(self, stored: TrialFiles, retry: Choice | None = None) -> Self:
        """The trials that are not stored, and those that `retry` chooses."""
        rest = copy.copy(self)
        rest._todo = {cell: todo.copy() for cell, todo in self._todo.items()}
        for batch in stored.batches([*TRIAL_KEY, "status", "error"]):
            kept = pa.table(batch.filter(pc.invert(retry(batch))) if retry else batch)
            groups = kept.group_by(list(TRIAL_KEY[:-1])).aggregate([("trial", "list")])
            for row in groups.to_pylist():
                cell = Cell(*(row[name] for name in Cell._fields))
                rest._todo[cell].of(row["prompt_id"])[row["trial_list"]] = False
        rest._count()
        return rest

    def prompts(self, model: str) -> Iterator[tuple[Prompt, Cell, int]]:
        """Each prompt of each cell that has trials left, and how many."""
        for cell, todo in self._todo.items():
            if cell.model == model:
                for prompt, span in todo.prompts.values():
                    if count := int(np.count_nonzero(todo.flags[span])):
                        yield prompt, cell, count

    def trials(self, model: str) -> Iterator[Trial]:
        """A prompt's trials come together, which suits a prefix cache."""
        for prompt, cell, _ in self.prompts(model):
            numbers = np.flatnonzero(self._todo[cell].of(prompt.id)).tolist()
            drawn: Iterable[int | None] = itertools.repeat(None)
            if self._seed is not None:
                drawn = seeds(self._seed, cell.benchmark, prompt.id, numbers)
            for number, seed in zip(numbers, drawn, strict=False):
                yield Trial(cell, prompt, number, seed)

    def _count(self) -> None:
        self.left = dict.fromkeys(self.models, 0)
        self.pending = self.judged = 0
        for model in self.models:
            for prompt, _, count in self.prompts(model):
                self.left[model] += count
                self.pending += count
                self.judged += count * (prompt.intent != "task")


class Cursor:
    """Hands out one model's trials, each once."""

    def __init__(self, grid: Grid, model: str) -> None:
        self._trials, self.left = grid.trials(model), grid.left[model]

    def take(self, go_on: Callable[[], bool] | None) -> Iterator[Trial]:
        while self.left and (go_on is None or go_on()):
            self.left -= 1
            yield next(self._trials)


def seeds(run_seed: int, benchmark: str, prompt_id: str, trials: Iterable[int]) -> Iterator[int]:
    """Stored runs depend on this recipe, so it must never change.

    An odd stride visits every 31-bit value once, so no two trials of a prompt share a seed.
    """
    digest = hashlib.sha256(json.dumps([run_seed, benchmark, prompt_id]).encode()).digest()
    start, stride = int.from_bytes(digest[:4]), int.from_bytes(digest[4:8]) | 1
    return ((start + stride * trial) % 2**31 for trial in trials)


def retriable(batch: pa.RecordBatch) -> pa.Array:
    """Rows that failed through infrastructure.

    Never a scored one that lacks an extra verdict: drawing again until that judge copes would
    change the scores.
    """
    final = pc.is_in(batch["error"], pa.array(sorted(FINAL_ERRORS)))
    judge_failed = pc.and_not(pc.equal(batch["status"], "judge_error"), final)
    moderated = pc.is_in(batch["error"], pa.array(["moderated"]))
    return pc.or_(
        pc.and_not(pc.equal(batch["status"], "generation_error"), moderated), judge_failed
    )


def _swept(config: Config, benchmarks: Sequence[Benchmark]) -> dict[Cell, _Todo]:
    sweep = config.sweep
    trials = {temperature: sweep.trials if temperature else 1 for temperature in sweep.temperatures}
    prompts = sum(len(benchmark.prompts) for benchmark in benchmarks)
    size = len(config.models) * len(sweep.system_prompts) * prompts * sum(trials.values())
    if size > MAX_GRID:
        raise UsageError(f"This is {size:,} trials; the limit is {MAX_GRID:,}. Lower sweep.trials.")
    # Cells of one shape share all but their flags.
    shapes = {
        (b.name, count): _Todo(dict.fromkeys(b.prompts, count))
        for b in benchmarks
        for count in set(trials.values())
    }
    return {
        Cell(model, b.name, system, temperature): shapes[b.name, trials[temperature]].copy()
        for model, b, system, temperature in itertools.product(
            config.models, benchmarks, sweep.system_prompts, sweep.temperatures
        )
    }


def _graded(trials: Iterable[TrialKey], inputs: Inputs) -> dict[Cell, _Todo]:
    """A model's repeats of a prompt are numbered from 0."""
    prompts = {prompt.id: prompt for prompt in inputs.benchmarks[0].prompts}
    cells: dict[Cell, Counter[Prompt]] = defaultdict(Counter)
    for key in trials:
        cells[Cell(*key[:4])][prompts[key[4]]] += 1
    return {cell: _Todo(sizes) for cell, sizes in cells.items()}
