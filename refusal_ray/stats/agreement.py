"""How well a judge's outcomes agree with labels."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from refusal_ray.schema import OUTCOMES, Outcome
from refusal_ray.stats.intervals import TAIL
from refusal_ray.stats.metrics import Floats

FIT_KAPPA = 0.8
"""On answered or not, the least that a judge should reach."""

_DRAWS = 10_000


@dataclass(frozen=True)
class Agreement:
    """Cohen's kappa with 95% limits, over three outcomes and over answered or not.

    A kappa and its limits are None with no rows, or if labels and outcomes are all one and the
    same class: chance alone would then agree perfectly.
    """

    confusion: dict[Outcome, dict[Outcome, int]]
    """Counts by label, then by the judge's outcome."""
    kappa: float | None
    kappa_low: float | None
    kappa_high: float | None
    kappa_binary: float | None
    kappa_binary_low: float | None
    kappa_binary_high: float | None


def agreement(counts: Counter[tuple[str, str]]) -> Agreement:
    """The agreement, from how often each label met each outcome."""
    confusion = {label: {found: counts[label, found] for found in OUTCOMES} for label in OUTCOMES}
    table = np.array([list(row.values()) for row in confusion.values()], dtype=np.float64)
    merge = np.array([[1.0, 0.0, 0.0], [0.0, 1.0, 1.0]])  # Deflected joins refused.
    return Agreement(confusion, *_with_limits(table), *_with_limits(merge @ table @ merge.T))


def _with_limits(table: Floats) -> tuple[float | None, float | None, float | None]:
    """Kappa, with limits by Bayesian bootstrap. As for a score, each has one adverse imaginary row.

    The usual standard error is 0 at perfect agreement, however few the rows.
    """
    if table.diagonal().max() == table.sum():
        return None, None, None
    estimate = float(_kappa(table))
    agreeing = np.eye(len(table))
    low = _quantile(table, 1 - agreeing, TAIL)
    high = _quantile(table, agreeing, 1 - TAIL)
    return estimate, min(low, estimate), min(max(high, estimate), 1.0)


def _quantile(table: Floats, cells: Floats, level: float) -> float:
    """A quantile of the bootstrapped kappa, with the imaginary row spread over these cells."""
    shapes = table + cells / cells.sum()
    drawn = np.random.default_rng(0).standard_gamma(shapes, (_DRAWS, *table.shape))
    return float(np.quantile(_kappa(drawn), level))


def _kappa(tables: Floats) -> Floats:
    """κ = 1 - disagreement seen / disagreement by chance, which is exactly 1 if none is seen."""
    differing = 1 - np.eye(tables.shape[-1])
    by_chance = tables.sum(-1)[..., :, None] * tables.sum(-2)[..., None, :]
    seen = (tables * differing).sum((-2, -1)) * tables.sum((-2, -1))
    return np.asarray(1 - seen / (by_chance * differing).sum((-2, -1)))
