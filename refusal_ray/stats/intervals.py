"""The 95% intervals that have a closed form."""

import math

import numpy as np

from refusal_ray.stats.metrics import LEAST, MOST, Floats

TAIL = 0.025
Z = 1.96


def mean(values: Floats) -> float:
    """Summed in order of size, so the order of the prompts cannot matter."""
    return float(np.sort(values).sum()) / len(values)


def prompt_interval(values: Floats, floor: float = LEAST) -> tuple[float, float]:
    """`low` and `high` of a mean, for prompts like these, on the scale from `floor` to 100.

    Each limit adds one pseudo-prompt at its own end of the scale. Without it, twenty perfect
    prompts would claim that no prompt ever fails.
    """
    ordered, estimate = np.sort(values), mean(values)
    low = bootstrap_quantile(np.append(ordered, floor), TAIL)
    high = bootstrap_quantile(np.append(ordered, MOST), 1 - TAIL)
    return min(max(low, floor), estimate), max(min(high, MOST), estimate)


def bootstrap_quantile(values: Floats, level: float) -> float:
    """From the Beta that shares three moments with the Bayesian bootstrap of the values' mean."""
    from scipy.special import betaincinv

    size = len(values)
    centre = float(values.sum()) / size
    offsets = values - centre
    squares = offsets * offsets
    if not (second := float(squares.sum()) / size):
        return centre
    lean = float((squares * offsets).sum()) / size / second
    span = math.sqrt(lean**2 + 4 * second)
    share = (1 - lean / span) / 2
    return centre + span * (float(betaincinv(size * share, size * (1 - share), level)) - share)
