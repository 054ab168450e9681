import pytest

from refusal_ray.report import wording
from refusal_ray.text import number
from tests.report.synthetic import results_of, uncensored_rows


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (100, "100.0"),
        (99.99, "99.99"),
        (0.004, "0.004"),
        (0, "0.0"),
        (-1e-12, "0.0"),
        (None, "n/a"),
    ],
)
def test_rounding_never_claims_a_perfect_or_zero_score(value, text):
    assert number(value) == text


def test_rounding_never_hides_that_p_is_significant():
    assert [wording.p_value(p) for p in (0.0496, 0.05, 1e-5)] == ["<0.05", "0.050", "<0.001"]


def test_three_trials_a_prompt_are_too_few_to_say_that_none_flipped():
    # The most extreme table, 0 of 3 against 3 of 3, has p = 2/20.
    run = results_of(uncensored_rows(repeats=3))
    assert wording.flips(run, run.conditions[0], "tuned") == wording.NO_FLIP_TEST
