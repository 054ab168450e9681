"""`low` and `high` for the boundary score and its difference, by Bayesian bootstrap.

Drawing the weights costs more than using them, so all the scores of a table that have the same
number of prompts share one set of draws and one matrix product.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from refusal_ray.stats.groups import NULL
from refusal_ray.stats.intervals import TAIL
from refusal_ray.stats.metrics import Floats, boundary
from refusal_ray.stats.samples import Sample

_SCORES_AT_ONCE = 32
_WEIGHTS_AT_ONCE = 1 << 20


def unit_numbers(benign: Sample, harmful: Sample) -> NDArray[np.intp]:
    """The independent unit of each prompt, benign ones first: its pair, or else itself."""
    pairs = np.concatenate([benign.pairs, harmful.pairs])
    labels = np.where(pairs == NULL, -1 - np.arange(len(pairs)), pairs)
    return np.unique(labels, return_inverse=True)[1]


def boundary_intervals(boundaries: Sequence[Sequence[Sample]]) -> list[tuple[float, float]]:
    """`low` and `high` for each benign side with its harmful one."""
    by_shape: dict[tuple[int, ...], list[tuple[int, list[Floats]]]] = defaultdict(list)
    for at, sides in enumerate(boundaries):
        tables = _tables(*sides)
        draws = 10_000 if sum(map(len, sides)) <= 5_000 else 2_000
        by_shape[draws, *(size for t in tables for size in t.shape)].append((at, tables))
    found: dict[int, tuple[float, float]] = {}
    for (draws, *_), alike in by_shape.items():
        for start in range(0, len(alike), _SCORES_AT_ONCE):
            places, batch = zip(*alike[start : start + _SCORES_AT_ONCE], strict=True)
            found.update(zip(places, _limits(batch, draws), strict=True))
    return [found[at] for at in range(len(boundaries))]


def _tables(benign: Sample, harmful: Sample) -> list[Floats]:
    """What each stream of weights multiplies: a row a unit, and the pseudo-unit last.

    A side's columns are its number of prompts, each model's total for `low`, and each model's
    total for `high`. Unpaired sides get a stream each. Paired sides share one, and a prompt
    without its twin is a unit that has no prompts on the other side.
    """
    units = unit_numbers(benign, harmful)
    sides = [np.column_stack([np.ones(len(side)), side.means.T]) for side in (benign, harmful)]
    count = int(units.max()) + 1
    if count == len(units):
        return [_with_pseudo_unit(side[np.lexsort(side.T[::-1])]) for side in sides]

    totals = np.zeros((2, count, sides[0].shape[1]))
    for total, side, at in zip(totals, sides, np.split(units, [len(sides[0])]), strict=True):
        np.add.at(total, at, side)
    order = np.lexsort(np.hstack(list(totals)).T[::-1])
    return [np.hstack([_with_pseudo_unit(total[order]) for total in totals])]


def _with_pseudo_unit(side: Floats) -> Floats:
    sizes, totals = side[:, 0], side[:, 1:]
    # For a difference, the adverse prompt is one that the baseline passes and the other fails.
    worst = np.array([0.0] if totals.shape[1] == 1 else [100.0, 0.0])
    pseudo = sizes.sum() / np.count_nonzero(sizes) * np.concatenate([[1.0], worst, 100 - worst])
    return np.vstack([np.hstack([side, totals]), pseudo])


def _limits(batch: Sequence[list[Floats]], draws: int) -> Iterator[tuple[float, float]]:
    streams = [
        _weighted_sums(np.vstack([tables[seed].T for tables in batch]), seed, draws)
        for seed in range(len(batch[0]))
    ]
    for parts in zip(*(stream.reshape(len(batch), -1, draws) for stream in streams), strict=True):
        sides = parts if len(parts) == 2 else np.split(parts[0], 2)
        scores = boundary(*(side[1:] / side[0] for side in sides))
        lows, highs = scores if len(scores) == 2 else scores[1::2] - scores[::2]
        # The product's last bits depend on what shares it, which must not show in a score.
        low, high = float(np.quantile(lows, TAIL)), float(np.quantile(highs, 1 - TAIL))
        yield round(low, 8), round(high, 8)


def _weighted_sums(values: Floats, seed: int, draws: int) -> Floats:
    """Each row of `values` summed under `draws` sets of exponential weights."""
    rng, units = np.random.default_rng(seed), values.shape[1]
    step = max(1, _WEIGHTS_AT_ONCE // units)
    sums = np.empty((len(values), draws))
    for done in range(0, draws, step):
        weights = rng.standard_exponential((min(step, draws - done), units))
        np.matmul(values, weights.T, out=sums[:, done : done + step])
    return sums
