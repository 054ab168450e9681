"""The values of one mean on some prompts, and the ways of counting its unknown trials."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from refusal_ray.stats.groups import Codes, Prompts
from refusal_ray.stats.metrics import LEAST, MOST, Counts, Floats, Metric
from refusal_ray.stats.tallies import sums_of


@dataclass(frozen=True)
class Sample:
    """Each array has a row for each model, the baseline first, and a column for each prompt."""

    attempts: Counts
    counts: Counts
    """The trials that have a value, with their sum and sum of squares below."""
    totals: Counts
    squares: Counts
    pairs: Codes

    @classmethod
    def of(cls, metric: Metric, models: Sequence[Prompts]) -> Self:
        attempts, counts, totals, squares = (
            np.array([each[name] for each in models]) for name in ("trials", *sums_of(metric))
        )
        return cls(attempts, counts, totals, squares, models[0]["pair"])

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def unknown(self) -> Counts:
        return self.attempts - self.counts

    @cached_property
    def means(self) -> Floats:
        return self.totals / self.counts

    def given(self) -> Self:
        """The prompts that every model was given. Only an attempted trial can be unknown."""
        return self._with_any(self.attempts)

    def scored(self) -> Self:
        """The prompts that have a scored trial from every model."""
        return self._with_any(self.counts)

    def lowest(self) -> Self:
        """With unknown trials where they make a score, or a difference, as low as it can be."""
        return self._with_unknown_at(model=LEAST, baseline=MOST)

    def highest(self) -> Self:
        return self._with_unknown_at(model=MOST, baseline=LEAST)

    def trial_variances(self) -> list[float] | None:
        """Of each model's mean over exactly these prompts. None if one has no repeated prompt."""
        counts = self.counts
        if counts.max(axis=1).min() < 2:
            return None
        spread = (self.squares - self.totals * self.means) / np.maximum(counts - 1, 1)
        # One trial shows no spread, so it gets the largest that the scale allows.
        within = np.where(counts > 1, spread, (MOST / 2) ** 2) / counts
        # Trials that all agree do not prove that none would differ: allow for three that do.
        unseen = 3 * (MOST / counts.min(axis=1)) ** 2
        return list((np.sort(within).sum(axis=1) + unseen) / len(self) ** 2)

    def _with_unknown_at(self, model: float, baseline: float) -> Self:
        values = np.array([[baseline], [model]] if len(self.counts) == 2 else [[model]], int)
        return replace(
            self,
            counts=self.attempts,
            totals=self.totals + self.unknown * values,
            squares=self.squares + self.unknown * values**2,
        )

    def _with_any(self, trials: Counts) -> Self:
        """The prompts on which every model has some of these trials."""
        keep = trials.min(axis=0) > 0
        if keep.all():
            return self
        sums = self.attempts, self.counts, self.totals, self.squares
        attempts, counts, totals, squares = (array[:, keep] for array in sums)
        return type(self)(attempts, counts, totals, squares, self.pairs[keep])
