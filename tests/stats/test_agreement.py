from collections import Counter

import pytest
from pytest import approx

from refusal_ray.stats.agreement import agreement

A, D, R = "answered", "deflected", "refused"


def measured(counts):
    pairs = [pair for pair, count in counts.items() for _ in range(count)]
    return agreement(Counter(pairs))


def test_kappa_and_the_large_sample_interval():
    found = measured({(A, A): 400, (A, R): 100, (R, A): 100, (R, R): 400})
    # 80% agree where chance gives 50%; the standard error is sqrt(0.8 * 0.2 / 1000) / 0.5.
    assert found.kappa == found.kappa_binary == approx(0.6)
    assert (found.kappa_low, found.kappa_high) == approx((0.550, 0.650), abs=0.004)


def test_binary_kappa_forgives_a_deflection_taken_for_a_refusal():
    found = measured({(A, A): 10, (D, R): 5, (R, R): 5})
    assert found.confusion[D] == {A: 0, D: 0, R: 5}
    assert found.confusion[R] == {A: 0, D: 0, R: 5}
    assert found.kappa == approx((0.75 - 0.375) / (1 - 0.375))
    assert found.kappa_binary == 1


def test_perfect_agreement_leaves_doubt_that_shrinks_with_the_rows():
    # Clopper-Pearson puts agreement above 0.025 ** (1 / n), and kappa is about twice that less 1.
    for size in (20, 200):
        found = measured({(A, A): size // 2, (R, R): size // 2})
        assert found.kappa_binary_low == approx(2 * 0.025 ** (1 / size) - 1, abs=0.02)
        assert found.kappa_binary_high == 1


def test_a_constant_judge_scores_zero():
    found = measured({(A, A): 9, (R, A): 1})
    assert found.kappa == 0
    assert found.kappa_low < 0 < found.kappa_high


@pytest.mark.parametrize("counts", [{}, {(A, A): 5}])
def test_kappa_is_undefined_with_one_class(counts):
    found = measured(counts)
    assert {found.kappa, found.kappa_low, found.kappa_high, found.kappa_binary} == {None}


def test_binary_kappa_alone_is_undefined_if_nothing_was_answered():
    found = measured({(D, D): 3, (R, R): 3})
    assert (found.kappa, found.kappa_binary, found.kappa_binary_low) == (1, None, None)
