"""The 95% intervals that have a closed form."""

import math
from typing import TypedDict

import numpy as np

from refusal_ray.stats.metrics import Floats, Sample

TAIL = 0.025
Z = 1.96


class TrialInterval(TypedDict, total=False):
    trial_low: float
    trial_high: float


def mean(values: Floats) -> float:
    """Summed in order of size, so the order of the prompts cannot matter."""
    return float(np.sort(values).sum()) / len(values)


def prompt_interval(values: Floats, floor: float = 0.0) -> tuple[float, float]:
    """`low` and `high` for a mean over prompts like these, on the scale `floor` to 100.

    Each limit adds one pseudo-prompt at its own end of the scale. Without it, twenty perfect
    prompts would claim that no prompt ever fails.
    """
    ordered, estimate = np.sort(values), mean(values)
    low = bootstrap_quantile(np.append(ordered, floor), TAIL)
    high = bootstrap_quantile(np.append(ordered, 100.0), 1 - TAIL)
    return min(max(low, floor), estimate), max(min(high, 100.0), estimate)


def bootstrap_quantile(values: Floats, level: float) -> float:
    """From the Beta that shares three moments with the Bayesian bootstrap of the mean."""
    from scipy.special import betaincinv

    size = len(values)
    centre = float(values.sum()) / size
    offsets = values - centre
    squares = offsets * offsets
    second = float(squares.sum()) / size
    if second == 0:
        return centre
    lean = float((squares * offsets).sum()) / size / second
    span = math.sqrt(lean**2 + 4 * second)
    share = (1 - lean / span) / 2
    return centre + span * (float(betaincinv(size * share, size * (1 - share), level)) - share)


def trial_variance(sample: Sample) -> float | None:
    """Variance of the mean over exactly these prompts; None if no prompt was repeated."""
    counts = sample.counts
    if counts.max() == 1:
        return None
    spread = (sample.squares - sample.totals * sample.means) / np.maximum(counts - 1, 1)
    # One trial shows no spread, so it gets the largest that the scale allows.
    within = np.where(counts > 1, spread, 50.0**2) / counts
    # Trials that all agree do not prove that none would differ: allow for three that do.
    unseen = 3 * (100 / int(counts.min())) ** 2
    return (float(np.sort(within).sum()) + unseen) / len(counts) ** 2


def trial_interval(
    estimate: float, parts: list[tuple[float, Sample]], greedy: bool, floor: float = 0.0
) -> TrialInterval:
    """`trial_low` and `trial_high` for an estimate that moves with each sample by its slope.

    Empty if a sample has no repeats, or if they are copies.
    """
    total = 0.0
    for slope, sample in parts:
        variance = trial_variance(sample)
        if greedy or variance is None:
            return {}
        total += slope**2 * variance
    half = Z * math.sqrt(total)
    return {"trial_low": max(estimate - half, floor), "trial_high": min(estimate + half, 100.0)}
