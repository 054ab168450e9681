"""The 95% intervals that have a closed form."""

import math
from collections.abc import Iterable
from typing import TypedDict

import numpy as np

from refusal_ray.stats.columns import Span
from refusal_ray.stats.metrics import Floats, Sample

TAIL = 0.025
Z = 1.96


class TrialInterval(TypedDict, total=False):
    trial_low: float
    trial_high: float


def mean(values: Floats) -> float:
    """Summed in order of size, so the order of the prompts cannot matter."""
    return float(np.sort(values).sum()) / len(values)


def means(rows: Floats) -> list[float]:
    """The `mean` of each row."""
    return [total / rows.shape[1] for total in _ordered(rows).sum(axis=1).tolist()]


def _ordered(rows: Floats) -> Floats:
    """NumPy sums a row as it would sum that row alone only if it is contiguous."""
    return np.sort(np.ascontiguousarray(rows))


def prompt_spans(rows: Floats, floor: float = 0.0) -> list[Span]:
    """Each row's mean, with `low` and `high` for prompts like these, on the scale `floor` to 100.

    Each limit adds one pseudo-prompt at its own end of the scale. Without it, twenty perfect
    prompts would claim that no prompt ever fails.
    """
    ordered = _ordered(rows)
    lows, highs = (
        bootstrap_quantile(np.hstack([ordered, np.full((len(rows), 1), end)]), level).tolist()
        for end, level in ((floor, TAIL), (100.0, 1 - TAIL))
    )
    return [
        Span(estimate, min(max(low, floor), estimate), max(min(high, 100.0), estimate))
        for estimate, low, high in zip(means(ordered), lows, highs, strict=True)
    ]


def prompt_interval(values: Floats, floor: float = 0.0) -> tuple[float, float]:
    return prompt_spans(values[None], floor)[0][1:]


def bootstrap_quantile(values: Floats, level: float) -> Floats:
    """From the Beta that shares three moments with the Bayesian bootstrap of each row's mean."""
    from scipy.special import betaincinv

    size = values.shape[-1]
    centre = values.sum(axis=-1) / size
    offsets = values - centre[..., None]
    squares = offsets * offsets
    second = squares.sum(axis=-1) / size
    # Values that are all alike have a span of 0. Adding `is_flat` only keeps the divisions finite.
    is_flat = second == 0
    lean = (squares * offsets).sum(axis=-1) / size / (second + is_flat)
    # Python's power, which can differ from `lean**2` in the last bit.
    span = np.sqrt(np.float_power(lean, 2) + 4 * second)
    share = (1 - lean / (span + is_flat)) / 2
    return np.asarray(centre + span * (betaincinv(size * share, size * (1 - share), level) - share))


def trial_variances(sample: Sample) -> list[float | None]:
    """Variance of each row's mean over exactly these prompts; None if no prompt was repeated."""
    counts = sample.counts
    spread = (sample.squares - sample.totals * sample.means) / np.maximum(counts - 1, 1)
    # One trial shows no spread, so it gets the largest that the scale allows.
    within = np.where(counts > 1, spread, 50.0**2) / counts
    columns = _ordered(within).sum(axis=1), counts.min(axis=1), counts.max(axis=1)
    # Trials that all agree do not prove that none would differ: allow for three that do.
    return [
        (total + 3 * (100 / fewest) ** 2) / counts.shape[1] ** 2 if most > 1 else None
        for total, fewest, most in zip(*(column.tolist() for column in columns), strict=True)
    ]


def trial_interval(
    estimate: float, parts: Iterable[tuple[float, float | None]], greedy: bool, floor: float = 0.0
) -> TrialInterval:
    """`trial_low` and `trial_high` for an estimate, from each sample's slope and variance.

    Empty if a sample has no repeats, or if they are copies.
    """
    total = 0.0
    for slope, variance in parts:
        if greedy or variance is None:
            return {}
        total += slope**2 * variance
    half = Z * math.sqrt(total)
    return {"trial_low": max(estimate - half, floor), "trial_high": min(estimate + half, 100.0)}
