"""What a number of prompts can show, before any of them has run."""

import math

import numpy as np

from refusal_ray.stats.intervals import TAIL, prompt_interval
from refusal_ray.stats.significance import ALPHA, reachable_p, sign_flip_p

POWER = 0.8


def detectable_fall(prompts: int, family: int) -> float | None:
    """The smallest fall that is found with `POWER` among `family` tests, or None if none is.

    That share of the prompts is taken to go from 100 to 0, and the rest to stay. So it is the
    share at which a binomial draw holds the fewest flips that make a finding.
    """
    from scipy.special import betaincinv

    for flips in range(1, prompts + 1):
        terms = np.full(flips, -100.0)
        is_significant = reachable_p(sign_flip_p(terms), terms, family) * family < ALPHA
        if is_significant and prompt_interval(np.pad(terms, (0, prompts - flips)), -100.0)[1] < 0:
            return 100 * float(betaincinv(flips, prompts - flips + 1, POWER))
    return None


def fewest_for_equivalence(margin: float) -> int:
    """The fewest prompts n that can show equivalence: 0.025 ≥ (1 - margin/100)ⁿ if none differs."""
    return math.ceil(math.log(TAIL) / math.log1p(-margin / 100))
