"""Simulate how often drift's interval covers the truth, and how often twins are told apart.

python -m scripts.drift_simulation
"""

import math
from collections.abc import Callable

import numpy as np

from refusal_ray.stats.drift import ByText, differ, interval

RUNS = 4_000
SIZES = (5, 20, 100, 1_000)

Draw = Callable[..., np.ndarray]
"""Takes a generator and a `size`."""


def _lognormal(spread: float) -> tuple[Draw, float]:
    return lambda rng, size: rng.lognormal(-2, spread, size), math.exp(spread**2 / 2 - 2)


def _spiked(share: float, times: float) -> tuple[Draw, float]:
    usual, mean = _lognormal(0.5)

    def draw(rng: np.random.Generator, size: int) -> np.ndarray:
        return usual(rng, size) * np.where(rng.random(size) < share, times, 1)

    return draw, mean * (1 + share * (times - 1))


POPULATIONS = {
    **{f"Log-normal, spread {spread}": _lognormal(spread) for spread in (0.5, 1, 1.5, 2)},
    "Pareto, shape 2": (lambda rng, size: 0.1 * (1 + rng.pareto(2, size)), 0.2),
    "5% of texts drift 20 times as much": _spiked(0.05, 20),
    "1% drift 100 times as much": _spiked(0.01, 100),
}


def covered(draw: Draw, truth: float, size: int, runs: int = RUNS) -> float:
    rng = np.random.default_rng(0)
    limits = (interval(draw(rng, size=size)) for _ in range(runs))
    return sum(low <= truth <= high for low, high in limits) / runs


def coverage(draw: Draw, truth: float, size: int) -> str:
    return f"{100 * covered(draw, truth, size):.1f}"


def told_apart(draw: Draw, runs: int = RUNS) -> float:
    """Of two variants that have the same drift over all texts, but not on each of the 100."""
    rng = np.random.default_rng(0)
    pairs = ([ByText(kl, kl) for kl in (draw(rng, 100), draw(rng, 100))] for _ in range(runs))
    return sum(differ(*pair) for pair in pairs) / runs


if __name__ == "__main__":
    print("| Population |", " | ".join(f"{n:,} texts" for n in SIZES), "| Twins told apart |")
    for name, (draw, truth) in POPULATIONS.items():
        cells = [coverage(draw, truth, size) for size in SIZES]
        print("|", " | ".join([name, *cells, f"{100 * told_apart(draw):.1f}"]), "|", flush=True)
