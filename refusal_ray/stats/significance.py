"""Tests, and corrections for making many of them."""

import math
from functools import cache, lru_cache

import numpy as np

from refusal_ray.stats.metrics import Counts, Floats

ALPHA = 0.05
_DRAWS = 9_999
SMALLEST_DRAWN_P = 1 / (_DRAWS + 1)

_NEGLIGIBLE = 1e-9
_MOST_ENUMERATED = 13
_MOST_DRAWN = 1_000


def sign_flip_p(terms: Floats) -> float:
    """Two-sided p-value for the sum of the terms, if each could as well have the other sign."""
    terms = np.sort(terms[np.abs(terms) > _NEGLIGIBLE])
    size, observed = len(terms), abs(float(terms.sum()))
    if size > _MOST_DRAWN:
        return math.erfc(observed / math.sqrt(2 * float(np.square(terms).sum())))
    # Rounding must not break a tie with the observed sum.
    reach = observed - _NEGLIGIBLE * float(np.abs(terms).sum())
    if size <= _MOST_ENUMERATED:
        return int(np.count_nonzero(np.abs(_all_signs(size) @ terms) >= reach)) / (1 << size)
    stream = _drawn_signs(100 if size <= 100 else _MOST_DRAWN)
    sums = stream[: _DRAWS * size].reshape(_DRAWS, size) @ terms
    return (1 + int(np.count_nonzero(np.abs(sums) >= reach))) / (_DRAWS + 1)


def reachable_p(p_value: float, terms: Floats, family: int) -> float:
    """The p-value, or its bound where the family is so large that no drawn one could survive."""
    if p_value == SMALLEST_DRAWN_P and family * SMALLEST_DRAWN_P >= ALPHA:
        return min(p_value, sign_flip_bound(terms))
    return p_value


def sign_flip_bound(terms: Floats) -> float:
    """Chernoff's bound, which reaches below what draws can show: p ≤ 2·Π cosh(t·xᵢ)·e^(-t·|Σx|)."""
    scaled = terms / math.sqrt(float(np.square(terms).sum()))
    # The bound holds at every tilt, so a grid that misses the best one is merely cautious.
    tilts = np.geomspace(1, 1_000, 60)
    tilted = np.outer(tilts, scaled)
    log_moments = (np.logaddexp(tilted, -tilted) - math.log(2)).sum(axis=1)
    return min(1.0, 2 * math.exp((log_moments - tilts * abs(scaled.sum())).min()))


@cache
def _all_signs(size: int) -> Floats:
    return 1.0 - 2.0 * ((np.arange(1 << size)[:, None] >> np.arange(size)) & 1)


@lru_cache(maxsize=2)
def _drawn_signs(most_terms: int) -> Floats:
    """A stream of random signs. It serves every size, since fewer terms use its beginning."""
    stream = np.random.default_rng(0).random(_DRAWS * most_terms)
    stream -= 0.5
    return np.copysign(1.0, stream, out=stream)


def holm(p_values: Floats) -> Floats:
    """Holm's correction: the i-th smallest of n is multiplied by n - i + 1, and kept in order."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * (len(order) - np.arange(len(order))))
    return np.minimum(adjusted, 1.0)


def fisher(
    base_count: Counts, base_trials: Counts, count: Counts, trials: Counts
) -> tuple[Floats, Floats]:
    """Fisher's exact p-value, twice the smaller tail, and the smallest that the margins allow."""
    from scipy.stats import hypergeom

    tables = np.stack([base_count, base_trials, count, trials], axis=1)
    distinct, back = np.unique(tables, axis=0, return_inverse=True)
    base_count, base_trials, count, trials = distinct.T
    by_chance = hypergeom(base_trials + trials, base_count + count, base_trials)
    tail = np.minimum(by_chance.cdf(base_count), by_chance.sf(base_count - 1))
    fewest, most = by_chance.support()
    smallest_tail = np.minimum(by_chance.pmf(fewest), by_chance.pmf(most))
    return np.minimum(2 * tail, 1.0)[back.ravel()], (2 * smallest_tail)[back.ravel()]
