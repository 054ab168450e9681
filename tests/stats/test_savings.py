"""Work that models share is done once, and changes no digit."""

from unittest.mock import Mock

import numpy as np
import pyarrow.compute as pc
import pytest

from refusal_ray.stats import intervals
from refusal_ray.stats.bootstrap import tail_quantile
from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.flips import flips
from refusal_ray.stats.scores import score
from refusal_ray.stats.significance import fisher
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


@pytest.mark.parametrize("name", ["scores", "comparisons"])
def test_more_models_take_no_more_calls_for_their_intervals(name, monkeypatch):
    counts = []
    for models in (2, 8):
        with monkeypatch.context() as patch:
            patch.setattr(
                intervals, "bootstrap_quantile", spy := Mock(wraps=intervals.bootstrap_quantile)
            )
            TABLES[name](sweep(models))
        counts.append(spy.call_count)
    assert counts[0] == counts[1] > 0


def test_all_flips_are_tested_in_one_call(monkeypatch):
    monkeypatch.setattr("refusal_ray.stats.flips.fisher", spy := Mock(wraps=fisher))
    flips(sweep(8), "m0")
    assert spy.call_count == 1


@pytest.mark.parametrize("name", TABLES)
def test_a_model_gets_the_same_figures_whatever_is_stacked_with_it(name):
    trials = sweep(5, unscored=(1, 3))
    together = TABLES[name](trials)
    assert together["model"].to_pylist() == sorted(together["model"].to_pylist())
    # These follow the size of the family.
    shared = ("p_adjusted", "p_finding", "family_size", "changed", "finding", "prompts_needed")
    own = [column for column in together.column_names if name == "flips" or column not in shared]
    for model in ("m2", "m3"):
        alone = TABLES[name](trials.filter(pc.field("model").isin(["m0", model])))
        first, second = (
            t.filter(pc.field("model") == model).select(own) for t in (together, alone)
        )
        assert first.equals(second)


@pytest.mark.parametrize("size", [2_000, 10_000])
@pytest.mark.parametrize("level", [intervals.TAIL, 1 - intervals.TAIL])
def test_a_tail_quantile_is_numpys(size, level):
    draws = np.random.default_rng(0).normal(size=size)
    for values in (draws, np.sort(draws), draws.round(), np.zeros(size)):
        assert tail_quantile(values, level) == np.quantile(values, level)
