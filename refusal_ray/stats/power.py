"""What so many prompts can show."""

import math

import numpy as np

from refusal_ray.stats.intervals import TAIL, prompt_interval
from refusal_ray.stats.significance import ALPHA, reachable_p, sign_flip_p

POWER = 0.8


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
