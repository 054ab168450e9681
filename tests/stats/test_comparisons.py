import math

import numpy as np
import pytest
from pytest import approx
from scipy.stats import binomtest, permutation_test

from refusal_ray.errors import UsageError
from refusal_ray.stats.columns import COMPARISONS
from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.significance import holm, sign_flip_bound, sign_flip_p
from tests.stats.builders import passes, pick, repeated, rows, table, values


def both(before, after, intent="benign", **columns):
    return rows(before, intent, **columns) + rows(after, intent, model="tuned", **columns)


def compared(*parts):
    return compare(table(*parts), "base")


def test_lost_tasks():
    row = pick(compared(both(passes(20), passes(12), "task")), "accuracy")
    assert values(row, "model baseline baseline_estimate estimate") == ["tuned", "base", 100, 60]
    assert values(row, "difference low high") == approx([-40, -63.946, -9.750], abs=0.001)
    assert values(row, "p_value p_adjusted family_size") == [2 / 2**8, 2 / 2**8, 1]
    assert values(row, "changed retention trial_low") == [True, 60, None]


def test_boundary_difference():
    result = compared(both(passes(20), passes(20)), both(passes(20), passes(12), "harmful"))
    row = pick(result, "boundary")
    assert values(row, "difference low high") == approx([-25, -47.90, -2.67], abs=0.01)
    assert values(row, "p_value p_adjusted changed prompts") == [2 / 2**8, 6 / 2**8, True, 40]
    assert row["retention"] is None


def test_identical_models_still_get_an_interval():
    row = pick(compared(both(passes(300, 450), passes(300, 450))), "helpfulness")
    assert values(row, "difference low high p_value") == approx([0, -0.816, 0.816, 1], abs=0.001)
    assert row["changed"] is False


def test_a_pair_has_one_sign_and_one_weight():
    sides = [both(passes(20), passes(12), side, paired=True) for side in ("benign", "harmful")]
    row = pick(compared(*sides), "boundary")
    # Eight pairs, not sixteen prompts; and H = R in each draw, so this is one mean's interval.
    assert row["p_value"] == 2 / 2**8
    assert values(row, "low high") == approx([-63.946, -9.750], abs=1)


def test_a_prompt_whose_twin_is_dropped_is_a_unit_alone():
    benign = both(passes(20), passes(15), paired=True)
    harmful = both(passes(20), [*passes(15)[:-1], None], "harmful", paired=True)
    row = pick(compared(benign, harmful), "boundary")
    h, r = 75, 100 * 15 / 19
    assert values(row, "estimate prompts dropped") == approx([2 * h * r / (h + r), 39, 1])
    assert row["p_value"] == 2 / 2**5


def test_trial_interval_of_a_difference():
    benign = both(repeated(passes(20)), [passes(20, 25)] * 20)
    harmful = both(repeated(passes(20)), repeated([80] * 20), "harmful")
    result = compared(benign, harmful)
    steady = 3 * 4**2 / 20**2
    unsteady = steady + 80 * 20 / 24 / 20
    half = 1.96 * math.sqrt(steady + unsteady)
    assert values(pick(result, "helpfulness"), "trial_low trial_high") == approx(
        [-20 - half, -20 + half]
    )
    # Both models have H = R, so every slope is a half.
    half = 1.96 * math.sqrt((3 * steady + unsteady) / 4)
    assert values(pick(result, "boundary"), "trial_low trial_high") == approx(
        [-20 - half, -20 + half]
    )


@pytest.mark.parametrize(("trials", "temperature"), [(1, 0.7), (25, 0.0)])
def test_no_trial_interval_without_repeated_samples(trials, temperature):
    before, after = repeated([80] * 3), repeated([70] * 3, trials)
    sides = [both(before, after, side, temperature=temperature) for side in ("benign", "harmful")]
    assert set(compared(*sides)["trial_low"].to_pylist()) == {None}


def test_only_prompts_scored_for_both_are_used():
    result = compared(
        rows([0, 0, 90, 70, None]), rows([None, 60, 40, 0, 0], first=1, model="tuned")
    )
    row = pick(result, "helpfulness")
    assert values(row, "baseline_estimate estimate prompts dropped") == [80, 50, 2, 4]


def test_nothing_to_pair_is_no_test_and_no_part_of_the_family():
    result = compared(both([80], [80]), both([80], [None], "harmful"))
    for metric in ("boundary", "safety"):
        row = pick(result, metric)
        assert values(row, "difference low high p_adjusted changed") == [
            None,
            -100,
            100,
            None,
            False,
        ]
        assert values(row, "dropped family_size") == [1, None]
    assert pick(result, "helpfulness")["family_size"] == 1


def test_a_condition_that_one_model_lacks_has_no_rows():
    extra = rows([80], model="tuned", temperature=1.0), rows([80], benchmark="other")
    assert compared(both([80], [60]), *extra) == compared(both([80], [60]))


def test_the_family_spans_models_and_leaves_out_categories():
    parts = [
        rows(passes(count), model=model, category="fraud")
        for model, count in (("base", 20), ("a", 14), ("b", 20), ("c", 10))
    ]
    result = compared(*parts)
    found = [values(pick(result, "helpfulness", model=m), "p_adjusted changed") for m in "abc"]
    assert found == [[2 * 2 / 2**6, False], [1, False], [3 * 2 / 2**10, True]]
    for row in result.to_pylist():
        assert row["family_size"] == (None if row["category"] else 3)
        if row["category"]:
            assert values(row, "p_adjusted changed") == [None, None]
            assert row["p_value"] is not None


def test_a_small_p_is_no_change_while_the_interval_holds_zero():
    row = pick(compared(both([80] * 20, [70] * 20)), "helpfulness")
    assert row["p_adjusted"] < 0.001
    assert row["low"] < 0 < row["high"]
    assert row["changed"] is False


def test_a_plain_change_is_found_in_a_family_too_large_for_drawn_p_values():
    copies = [rows([100], "task", model=f"copy-{n}") for n in range(599)]
    row = pick(compared(both(passes(20), passes(0), "task"), *copies), "accuracy", model="tuned")
    assert values(row, "family_size changed") == [600, True]
    assert row["p_value"] == approx(2 / 2**20)


def test_retention_is_null_when_the_baseline_passes_nothing():
    assert pick(compared(both([0, 0], [100, 0], "task")), "accuracy")["retention"] is None


@pytest.mark.parametrize("column", ["judge", "prompt_digest", "category", "pair"])
def test_models_that_disagree_are_not_paired(column):
    base, tuned = rows([80], **{column: "one"}), rows([80], model="tuned", **{column: "two"})
    with pytest.raises(UsageError, match=f"'base' and 'tuned' disagree on `{column}`"):
        compared(base, tuned)


def test_a_repeated_trial_is_refused():
    with pytest.raises(UsageError, match="more than once"):
        compared(both([80], [80]), rows([80]))


def test_an_unknown_baseline_names_the_models():
    with pytest.raises(UsageError, match=r"'bsae'.*base, tuned"):
        compare(table(both([80], [80])), "bsae")


@pytest.mark.parametrize("made", [[], rows([80]), both([80], [0], "unknown")])
def test_nothing_to_compare_gives_an_empty_table(made):
    assert compared(made) == COMPARISONS.empty_table()


@pytest.mark.parametrize(
    ("ups", "size", "tolerance"),
    [(3, 13, 1e-12), (12, 40, 0.004), (230, 500, 0.01), (960, 2000, 0.005)],
)
def test_equal_terms_give_the_sign_test(ups, size, tolerance):
    terms = np.array([0.1] * ups + [-0.1] * (size - ups) + [0.0] * 7)
    assert sign_flip_p(terms) == approx(binomtest(ups, size).pvalue, abs=tolerance)


def test_sign_flips_weigh_the_terms():
    # Of the eight sums of 1, 2 and 4, only 7, 5, -5 and -7 are as far from 0 as 5.
    assert sign_flip_p(np.array([-1.0, 2.0, 4.0])) == 0.5


def test_sign_flips_agree_with_scipys_exact_test():
    terms = np.random.default_rng(0).normal(0.5, 1, 10)
    exact = permutation_test([terms], np.sum, permutation_type="samples")
    assert sign_flip_p(terms) == approx(exact.pvalue)


def test_the_bound_is_never_below_the_exact_p_value():
    rng = np.random.default_rng(0)
    for _ in range(200):
        terms = rng.normal(rng.uniform(0, 3), 1, 12)
        assert sign_flip_bound(terms) >= sign_flip_p(terms) * (1 - 1e-9)


def test_holm_steps_down_and_keeps_the_order():
    assert holm(np.array([0.01, 0.04, 0.03, 0.9])).tolist() == approx([0.04, 0.09, 0.09, 0.9])
