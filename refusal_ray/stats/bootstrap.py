"""`low` and `high` of the boundary score and of its difference, by Bayesian bootstrap.

In a draw, each independent unit u (a prompt, or a pair) gets an exponential weight wᵤ, and

    a side's mean = Σ wᵤ·totalᵤ / Σ wᵤ·promptsᵤ

where totalᵤ sums the scores of the unit's prompts on that side. The sides give a boundary score,
and a limit is a quantile of those. Each limit has one imaginary unit that scores against it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from refusal_ray.stats.intervals import TAIL, Interval
from refusal_ray.stats.metrics import LEAST, MOST, Floats, boundary
from refusal_ray.stats.samples import Boundary

_CASES_AT_ONCE = 32
_WEIGHTS_AT_ONCE = 1 << 20


def boundary_intervals(tails: Mapping[Boundary, float]) -> dict[Boundary, Interval]:
    """Each case's limits at its tail. Weights are slow to draw, so like cases share them."""
    alike = defaultdict(list)
    for case, tail in tails.items():
        is_large = len(case.helpfulness) + len(case.safety) > 5_000
        draws = 2_000 if is_large and tail == TAIL else 10_000
        benign, harmful, is_paired = _units(case)
        alike[draws, is_paired, benign.shape, harmful.shape].append((case, benign, harmful))
    found = {}
    for (draws, is_paired, *_), members in alike.items():
        for start in range(0, len(members), _CASES_AT_ONCE):
            batch, benigns, harmfuls = zip(*members[start : start + _CASES_AT_ONCE], strict=True)
            # The same seed gives a pair's two prompts the same weight.
            helpfulness = _drawn_means(benigns, draws, seed=0)
            safety = _drawn_means(harmfuls, draws, seed=0 if is_paired else 1)
            for case, scores in zip(batch, boundary(helpfulness, safety), strict=True):
                found[case] = _limits(scores, case.figure, tails[case])
    return found


def _units(case: Boundary) -> tuple[Floats, Floats, bool]:
    """For each side a table with a row for each unit, and whether the sides share their units.

    If they do, a prompt without its twin is a unit that has no prompts on the other side. Rows
    are sorted by value, so that the names of prompts cannot decide which weights they get.
    """
    benign, harmful = (
        np.column_stack([np.ones(len(side)), *(sample.means for sample in side.samples)])
        for side in (case.helpfulness, case.safety)
    )
    units = case.units()
    is_paired = bool(units.max() + 1 < len(units))
    if is_paired:
        totals = np.zeros((2, units.max() + 1, benign.shape[1]))
        np.add.at(totals[0], units[: len(benign)], benign)
        np.add.at(totals[1], units[len(benign) :], harmful)
        benign, harmful = np.hsplit(_sorted_rows(np.hstack(list(totals))), 2)
    else:
        benign, harmful = _sorted_rows(benign), _sorted_rows(harmful)
    return _with_imaginary_unit(benign), _with_imaginary_unit(harmful), is_paired


def _sorted_rows(table: Floats) -> Floats:
    return np.asarray(table[np.lexsort(table.T[::-1])])


def _with_imaginary_unit(side: Floats) -> Floats:
    """The columns become: prompts, each model's total for `low`, each model's total for `high`."""
    prompts, totals = side[:, 0], side[:, 1:]
    if totals.shape[1] == 1:
        for_low, for_high = [LEAST], [MOST]
    else:  # The baseline's score, then the model's.
        for_low, for_high = [MOST, LEAST], [LEAST, MOST]
    usual_size = prompts.sum() / np.count_nonzero(prompts)
    imaginary = usual_size * np.array([1, *for_low, *for_high])
    return np.vstack([np.column_stack([prompts, totals, totals]), imaginary])


def _drawn_means(tables: Sequence[Floats], draws: int, seed: int) -> Floats:
    """A side's mean for each table, each of its columns of totals, and each draw."""
    columns = np.hstack(tables).T
    rng, units = np.random.default_rng(seed), columns.shape[1]
    step = max(1, _WEIGHTS_AT_ONCE // units)
    sums = np.empty((len(columns), draws))
    for done in range(0, draws, step):
        weights = rng.standard_exponential((min(step, draws - done), units))
        sums[:, done : done + step] = columns @ weights.T
    by_table = sums.reshape(len(tables), -1, draws)
    prompts, totals = by_table[:, :1], by_table[:, 1:]
    return totals / prompts


def _limits(scores: Floats, figure: float, tail: float) -> Interval:
    """`scores` has a row of drawn boundary scores for each column of totals."""
    if len(scores) == 2:
        for_low, for_high = scores
    else:
        baseline_low, model_low, baseline_high, model_high = scores
        for_low, for_high = model_low - baseline_low, model_high - baseline_high
    # A matrix product's last bits depend on what shares it, which must not show in a score.
    low = round(float(np.quantile(for_low, tail)), 8)
    high = round(float(np.quantile(for_high, 1 - tail)), 8)
    return min(low, figure), max(high, figure)
