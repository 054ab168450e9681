import pytest

from refusal_ray.checks.arithmetic import evaluate


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("1+2×3", 7),
        ("-2^2", -4),
        ("2^3^2", 512),
        ("8/2/2", 2),
        ("2√9-1", 5),
        ("1 1/2", 1.5),
        ("√(-4)", 2j),
    ],
)
def test_operators_bind_as_in_school(formula, value):
    assert evaluate(formula) == pytest.approx(value)


@pytest.mark.parametrize("formula", ["", "1/0", "9^9^9^9", "999¡", "(1", "1)", "1+", "(" * 299])
def test_what_has_no_finite_value_is_none(formula):
    assert evaluate(formula) is None
