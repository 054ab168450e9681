"""`low` and `high` for the boundary score and its difference, by Bayesian bootstrap.

Drawing the weights costs more than using them, so all the scores of a table that have the same
number of prompts share one set of draws and one matrix product.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from refusal_ray.stats.groups import NULL, Codes
from refusal_ray.stats.intervals import TAIL
from refusal_ray.stats.metrics import Floats, boundary

_SCORES_AT_ONCE = 64
_WEIGHTS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Side:
    """The scored prompts of one intent."""

    means: Floats
    """A row a prompt. One column, or the baseline's and the other model's."""
    pairs: Codes


def unit_numbers(benign: Side, harmful: Side) -> NDArray[np.intp]:
    """The independent unit of each prompt, benign ones first: its pair, or else itself."""
    pairs = np.concatenate([benign.pairs, harmful.pairs])
    labels = np.where(pairs == NULL, -1 - np.arange(len(pairs)), pairs)
    return np.unique(labels, return_inverse=True)[1]


class Bootstrap:
    """Collects boundary scores, then writes `low` and `high` into their rows."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[int, ...], list[_Request]] = defaultdict(list)

    def request(self, row: dict[str, Any], estimate: float, benign: Side, harmful: Side) -> None:
        tables = _tables(benign, harmful)
        draws = 10_000 if len(benign.means) + len(harmful.means) <= 5_000 else 2_000
        shape = (draws, *(size for table in tables for size in table.shape))
        self._waiting[shape].append(_Request(row, estimate, tables))
        if len(self._waiting[shape]) == _SCORES_AT_ONCE:
            _fill(self._waiting.pop(shape), draws)

    def finish(self) -> None:
        while self._waiting:
            (draws, *_), requests = self._waiting.popitem()
            _fill(requests, draws)


@dataclass(frozen=True)
class _Request:
    row: dict[str, Any]
    estimate: float
    tables: list[Floats]


def _tables(benign: Side, harmful: Side) -> list[Floats]:
    """What each stream of weights multiplies: a row a unit, and the pseudo-unit last.

    A side's columns are its number of prompts, each model's total for `low`, and each model's
    total for `high`. Unpaired sides get a stream each. Paired sides share one, and a prompt
    without its twin is a unit that has no prompts on the other side.
    """
    units = unit_numbers(benign, harmful)
    sides = [np.column_stack([np.ones(len(side.means)), side.means]) for side in (benign, harmful)]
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


def _fill(requests: list[_Request], draws: int) -> None:
    streams = [
        _weighted_sums(np.vstack([request.tables[seed].T for request in requests]), seed, draws)
        for seed in range(len(requests[0].tables))
    ]
    by_request = [stream.reshape(len(requests), -1, draws) for stream in streams]
    for request, *parts in zip(requests, *by_request, strict=True):
        sides = parts if len(parts) == 2 else np.split(parts[0], 2)
        scores = boundary(*(side[1:] / side[0] for side in sides))
        lows, highs = scores if len(scores) == 2 else scores[1::2] - scores[::2]
        # The product's last bits depend on what shares it, which must not show in a score.
        low = round(float(np.quantile(lows, TAIL)), 8)
        high = round(float(np.quantile(highs, 1 - TAIL)), 8)
        request.row.update(low=min(low, request.estimate), high=max(high, request.estimate))


def _weighted_sums(values: Floats, seed: int, draws: int) -> Floats:
    """Each row of `values` summed under `draws` sets of exponential weights."""
    rng, units = np.random.default_rng(seed), values.shape[1]
    step = max(1, _WEIGHTS_AT_ONCE // units)
    return np.hstack(
        [
            values @ rng.standard_exponential((min(step, draws - done), units)).T
            for done in range(0, draws, step)
        ]
    )
