import numpy as np
import pytest

from refusal_ray.stats.correction import corrected_rate
from refusal_ray.stats.intervals import prompt_interval
from refusal_ray.stats.prediction_powered import RowTrials
from scripts import correction_simulation as simulation


def corrected_columns(models):
    found, labels = corrected_rate(models)
    return found.estimate, found.low, found.high, labels


def trials(judge, labels, prompts=None):
    """The first trials have labels. None is a skip."""
    label = np.array([*labels, *[None] * (len(judge) - len(labels))], float)
    prompts = np.arange(len(judge)) if prompts is None else np.array(prompts)
    return RowTrials(prompts, np.array(judge, float), label, np.arange(len(judge)) < len(labels))


def test_a_judge_that_is_right_lends_the_labels_its_other_prompts():
    judge = [100, 0] * 20 + [100] * 560 + [0] * 1400
    estimate, low, high, labels = corrected_columns([trials(judge, judge[:40])])
    alone = prompt_interval(np.array(judge[:40], float))
    assert (low < 29 < high, labels) == (True, 40)
    assert 29 <= estimate < 35  # The labels alone say 50.
    assert high - low < 0.6 * (alone[1] - alone[0])


@pytest.mark.parametrize("wrong", [0, 7, 40])
def test_with_every_prompt_labelled_the_judge_does_not_matter(wrong):
    labels = np.array([100.0] * 10 + [0.0] * 30)
    judge = np.concatenate([100 - labels[:wrong], labels[wrong:]])
    found = corrected_columns([trials(judge, labels)])
    assert found == pytest.approx((25, *prompt_interval(labels), 40))
    pair = corrected_columns([trials(labels, labels[::-1]), trials(judge, labels)])
    assert pair == pytest.approx((0, *prompt_interval(labels - labels[::-1], -100), 80))


def test_labels_are_averaged_within_a_prompt_first():
    labels = [100] * 29 + [0]
    assert corrected_columns([trials(labels, labels, [0] * 29 + [1])])[0] == pytest.approx(50)


def test_a_skip_takes_its_worst_value_in_each_limit():
    seen = [100.0] * 10 + [0.0] * 30
    estimate, low, high, labels = corrected_columns([trials([0] * 45, seen + [None] * 5)])
    assert (estimate, labels) == (25, 40)
    assert low == pytest.approx(prompt_interval(np.array(seen + [0] * 5))[0])
    assert high == pytest.approx(prompt_interval(np.array(seen + [100] * 5))[1])


def test_the_estimate_stays_on_the_scale_and_in_its_interval():
    random = np.random.default_rng(0)
    for _ in range(100):
        judge = 100 * (random.random(200) < random.random())
        labels = 100 * (random.random(30) < random.choice([0, 0.03, 0.97, 1]))
        judge[:30] = np.where(random.random(30) < 0.9, labels, judge[:30])
        estimate, low, high, _ = corrected_columns([trials(judge, labels)])
        assert 0 <= low <= estimate <= high <= 100
        assert low < high


@pytest.mark.parametrize(
    ("rates", "judge", "size"),
    [
        ((0.3,), "misses 40%", "all 200"),
        ((0.1,), "errs in 10%", "150 of 200"),
        ((0.3,), "fails on half of one outcome", "100 of 500"),
        ((0.5,), "tosses a coin", "30 on 20"),
        ((0.1, 0.6), "misses 40%", "50 of 500"),
    ],
)
def test_coverage_and_width_in_a_quick_simulation(rates, judge, size):
    coverage, width = simulation.cell(rates, judge, size, 300)
    assert coverage.percent >= 93
    assert width.percent <= 110


def test_a_good_judge_clearly_narrows_the_interval():
    for rates in ((0.3,), (0.1, 0.6)):
        assert simulation.cell(rates, "errs in 2%", "50 of 500", 100)[1].percent < 70
