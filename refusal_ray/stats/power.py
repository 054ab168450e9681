"""What so many prompts can show, and how many it takes to show something."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from refusal_ray.stats.columns import ComparisonRow
from refusal_ray.stats.findings import stretch
from refusal_ray.stats.intervals import TAIL, Z, prompt_interval
from refusal_ray.stats.significance import ALPHA, reachable_p, sign_flip_p

POWER = 0.8
MOST_PROMPTS = 1_000_000

# Chosen so that prompts which all agree give Clopper and Pearson's limit, -ln(TAIL) / prompts.
_UNSEEN_SPREAD = (-math.log(TAIL) - 1) / Z


class Noise(NamedTuple):
    """What widens the interval of a difference, in points."""

    error: float
    """The standard error, which shrinks with the square root of the prompts."""
    unseen: float
    """The pull of the imaginary prompt, which shrinks in proportion to them."""


def detectable_fall(prompts: int, family: int) -> float | None:
    """The smallest fall that is found with `POWER`, if that share of prompts goes from 100 to 0
    and the rest stay. None if even all of them would not do."""
    from scipy.special import betaincinv

    for flips in range(1, prompts + 1):
        terms = np.full(flips, -100.0)
        is_significant = reachable_p(sign_flip_p(terms), terms, family) * family < ALPHA
        if is_significant and prompt_interval(np.pad(terms, (0, prompts - flips)), -100.0)[1] < 0:
            return 100 * float(betaincinv(flips, prompts - flips + 1, POWER))
    return None


def fewest_for_equivalence(margin: float) -> int:
    """The prompts that it takes even if the two models agree on every one."""
    return math.ceil(math.log(TAIL) / math.log1p(-margin / 100))


def prompts_needed(row: ComparisonRow, noise: Noise, family: int) -> int | None:
    """The prompts in all that would give a finding with `POWER`, if they were like the row's.

    None if `MOST_PROMPTS` would not, as when unscored trials alone could span the margin.
    """
    from scipy.special import ndtr

    span, worst = row.span, row.worst_span
    if span is None or worst is None:
        return None
    has = row.prompts + row.dropped
    sizes = np.geomspace(1.1 * has, max(MOST_PROMPTS, 2 * has), 400)
    error = max(noise.error, 1e-9) * np.sqrt(has / sizes)
    unseen = noise.unseen * has / sizes
    reach = stretch(row.metric) * (unseen + Z * np.hypot(error, _UNSEEN_SPREAD * unseen))

    by_chance = np.hypot(error, span.estimate / np.sqrt(sizes))
    significant = np.maximum(reach, NormalDist().inv_cdf(1 - TAIL / family) * by_chance)
    lowest = reach + (span.low - worst.low) - row.margin
    highest = row.margin - reach - (worst.high - span.high)

    def between(start: np.ndarray, end: np.ndarray) -> np.ndarray:
        shares = ndtr((end - span.estimate) / error) - ndtr((start - span.estimate) / error)
        return np.asarray(np.maximum(shares, 0))

    undecided = between(-significant, significant) - between(
        np.maximum(lowest, -significant), np.minimum(highest, significant)
    )
    if not (enough := sizes[undecided <= 1 - POWER]).size:
        return None
    step = 10 ** max(0, int(math.log10(enough[0])) - 1)  # Two digits, rounded up.
    return int(math.ceil(enough[0] / step) * step)
