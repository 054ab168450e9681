"""The input of every output."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from refusal_ray.schema import Cell
from refusal_ray.stats.coverage import Coverage, count_trials


@dataclass(frozen=True)
class Results:
    """A run, or several compared, with its statistics already computed."""

    trials: pa.Table
    scores: pa.Table
    comparisons: pa.Table
    flips: pa.Table
    models: tuple[str, ...]
    """In display order."""
    baseline: str
    benchmarks: tuple[str, ...]
    """In display order."""
    judge: str | None
    """None for a run of tasks alone."""
    prompts: Mapping[tuple[str, str], str]
    """(benchmark, prompt id) to the prompt's text."""
    notes: tuple[str, ...] = ()
    """Warnings, which every output shows."""
    steps: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    """Model to (series, training step), for curves over checkpoints."""
    rubric: str = ""
    command: str = ""
    """The command that reproduces the run."""

    @cached_property
    def coverage(self) -> Mapping[Cell, Coverage]:
        return count_trials(self.trials)
