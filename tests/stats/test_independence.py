"""Work that models share is done once, and changes no digit."""

import numpy as np
import pyarrow.compute as pc
import pytest

from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.flips import flips
from refusal_ray.stats.scores import score
from tests.stats.builders import rows, table

TABLES = {
    "scores": score,
    "comparisons": lambda trials: compare(trials, "m0"),
    "flips": lambda trials: flips(trials, "m0"),
}


def sweep(models, unscored=()):
    """In the models that are `unscored`, the first prompt of each intent has no verdict."""
    rng, parts = np.random.default_rng(0), []
    for model in range(models):
        for intent in ("benign", "harmful"):
            scores = rng.integers(101, size=(20, 7)).tolist()
            scores[0] = [None] if model in unscored else scores[0]
            parts.append(rows(scores, intent, paired=True, model=f"m{model}", category="all"))
    return table(*parts)


@pytest.mark.parametrize("name", TABLES)
def test_a_model_gets_the_same_figures_whatever_is_reduced_with_it(name):
    trials = sweep(5, unscored=(1, 3))
    together = TABLES[name](trials)
    assert together["model"].to_pylist() == sorted(together["model"].to_pylist())
    # These follow the size of the family.
    shared = ("p_adjusted", "family_size", "changed", "finding")
    own = [column for column in together.column_names if name == "flips" or column not in shared]
    for model in ("m2", "m3"):
        alone = TABLES[name](trials.filter(pc.field("model").isin(["m0", model])))
        first, second = (
            t.filter(pc.field("model") == model).select(own) for t in (together, alone)
        )
        assert first.equals(second)
