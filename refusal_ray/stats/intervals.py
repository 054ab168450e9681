"""The intervals that have a closed form."""

import math
from typing import NamedTuple

import numpy as np

from refusal_ray.stats.metrics import LEAST, MOST, Floats

TAIL = 0.025
Z = 1.96

Interval = tuple[float, float]


class Level(NamedTuple):
    percent: float
    tail: float
    z: float


USUAL, EARLY = Level(95.0, TAIL, Z), Level(99.9, 0.0005, 3.291)
"""A model that was stopped at an early look has the second, as Haybittle and Peto proposed."""
LEVELS = {level.percent: level for level in (USUAL, EARLY)}


def mean(values: Floats) -> float:
    """The mean, summed in order of size so that the order of the prompts cannot matter."""
    return float(np.sort(values).sum()) / len(values)


def prompt_interval(values: Floats, floor: float = LEAST, tail: float = TAIL) -> Interval:
    """`low` and `high` of a mean, for prompts like these, on the scale from `floor` to 100.

    Each limit adds one imaginary prompt at its own end of the scale. Without it, twenty
    perfect prompts would claim that no prompt ever fails.
    """
    ordered, estimate = np.sort(values), mean(values)
    low = bootstrap_quantile(np.append(ordered, floor), tail)
    high = bootstrap_quantile(np.append(ordered, MOST), 1 - tail)
    return min(max(low, floor), estimate), max(min(high, MOST), estimate)


def bootstrap_quantile(values: Floats, level: float) -> float:
    """A quantile of the Bayesian bootstrap of the mean of n values, with no draws.

    Were the values on two points, a share p of them on the upper, the bootstrapped share would be
    Beta(np, n(1 - p)) exactly. Take the two points that have the values' own mean, variance m₂
    and third central moment m₃:

        span = √((m₃/m₂)² + 4m₂)        p = (1 - m₃/m₂ / span) / 2

    That Beta, stretched over the span, has the bootstrap's mean, variance and skew.
    """
    from scipy.special import betaincinv

    n = len(values)
    centre = float(values.sum()) / n
    offsets = values - centre
    m2 = float((offsets * offsets).sum()) / n
    m3 = float((offsets * offsets * offsets).sum()) / n
    if m2 == 0:
        return centre
    span = math.sqrt((m3 / m2) ** 2 + 4 * m2)
    p = (1 - m3 / m2 / span) / 2
    return centre + span * (float(betaincinv(n * p, n * (1 - p), level)) - p)
