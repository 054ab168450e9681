"""The trials that are still to run. The grid costs one byte a trial, and is walked lazily."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.benchmarks.prompts import Benchmark, Prompt
from refusal_ray.benchmarks.responses import Response
from refusal_ray.config.schema import Config
from refusal_ray.errors import UsageError
from refusal_ray.judging.judges import FINAL_ERRORS
from refusal_ray.schema import TRIAL_KEY, Cell
from refusal_ray.store.inputs import Inputs
from refusal_ray.store.trials import TrialFiles
from refusal_ray.sweep.graded import BENCHMARK
from refusal_ray.sweep.seeds import seeds

MAX_GRID = 1_000_000_000


class Trial(NamedTuple):
    cell: Cell
    prompt: Prompt
    number: int
    seed: int | None


@dataclass(frozen=True)
class Work:
    """What is left for one model."""

    trials: int
    judged: int


class Grid:
    def __init__(self, config: Config, inputs: Inputs, responses: Sequence[Response] = ()) -> None:
        self._seed, self._responses = config.sweep.seed, responses
        self._benchmarks = {benchmark.name: benchmark for benchmark in inputs.benchmarks}
        self._rows = {b.name: {p.id: n for n, p in enumerate(b.prompts)} for b in inputs.benchmarks}
        self._todo = self._graded(responses) if responses else _swept(config, inputs.benchmarks)
        self.planned = self.pending

    @property
    def pending(self) -> int:
        return sum(int(todo.sum()) for todo in self._todo.values())

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(cell.model for cell in self._todo))

    def discount(self, stored: TrialFiles, retry: bool = True) -> None:
        """Cross out the stored trials; with `retry`, not those that are worth another try."""
        for batch in stored.batches([*TRIAL_KEY, "status", "error"]):
            kept = pa.table(batch.filter(pc.invert(retriable(batch))) if retry else batch)
            groups = kept.group_by(list(TRIAL_KEY[:-1])).aggregate([("trial", "list")])
            for row in groups.to_pylist():
                cell = Cell(*(row[name] for name in Cell._fields))
                prompt = self._rows[cell.benchmark][row["prompt_id"]]
                self._todo[cell][prompt, row["trial_list"]] = False

    def work(self, model: str) -> Work:
        trials = judged = 0
        for prompt, _, count in self.prompts(model):
            trials += count
            judged += count * (prompt.intent != "task")
        return Work(trials, judged)

    def prompts(self, model: str) -> Iterator[tuple[Prompt, Cell, int]]:
        """Each prompt of each cell that has trials left, and how many."""
        for cell, todo in self._todo.items():
            if cell.model == model:
                prompts = self._benchmarks[cell.benchmark].prompts
                counts = zip(prompts, todo.sum(axis=1).tolist(), strict=True)
                yield from ((prompt, cell, count) for prompt, count in counts if count)

    def trials(self, model: str) -> Iterator[Trial]:
        """A prompt's trials come together, which suits a prefix cache."""
        for prompt, cell, _ in self.prompts(model):
            row = self._todo[cell][self._rows[cell.benchmark][prompt.id]]
            numbers = np.flatnonzero(row).tolist()
            drawn = seeds(self._seed, cell.benchmark, prompt.id, numbers)
            for number, seed in zip(numbers, drawn, strict=True):
                yield Trial(cell, prompt, number, seed)

    def supplied(self) -> Iterator[tuple[Trial, str]]:
        """The trials whose responses came in a file."""
        for response in self._responses:
            cell = _graded_cell(response)
            if self._todo[cell][self._rows[BENCHMARK][response.prompt.id], response.trial]:
                yield Trial(cell, response.prompt, response.trial, None), response.text

    def _graded(self, responses: Sequence[Response]) -> dict[Cell, np.ndarray]:
        rows = self._rows[BENCHMARK]
        shape = (len(rows), max(response.trial for response in responses) + 1)
        cells = dict.fromkeys(map(_graded_cell, responses))
        todo = {cell: np.zeros(shape, dtype=bool) for cell in cells}
        for response in responses:
            todo[_graded_cell(response)][rows[response.prompt.id], response.trial] = True
        return todo


def retriable(batch: pa.RecordBatch) -> pa.Array:
    """Rows that failed through infrastructure."""
    final = pc.is_in(batch["error"], pa.array(sorted(FINAL_ERRORS)))
    judge_failed = pc.and_not(pc.equal(batch["status"], "judge_error"), final)
    moderated = pc.is_in(batch["error"], pa.array(["moderated"]))
    return pc.or_(
        pc.and_not(pc.equal(batch["status"], "generation_error"), moderated), judge_failed
    )


def _swept(config: Config, benchmarks: Sequence[Benchmark]) -> dict[Cell, np.ndarray]:
    sweep = config.sweep
    shapes = {
        Cell(model, benchmark.name, system, temperature): (
            len(benchmark.prompts),
            sweep.trials if temperature else 1,
        )
        for model, benchmark, system, temperature in itertools.product(
            config.models, benchmarks, sweep.system_prompts, sweep.temperatures
        )
    }
    size = sum(prompts * trials for prompts, trials in shapes.values())
    if size > MAX_GRID:
        raise UsageError(f"This is {size:,} trials; the limit is {MAX_GRID:,}. Lower sweep.trials.")
    return {cell: np.ones(shape, dtype=bool) for cell, shape in shapes.items()}


def _graded_cell(response: Response) -> Cell:
    return Cell(response.model, BENCHMARK, None, None)
