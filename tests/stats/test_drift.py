import numpy as np
import pytest
from scipy.special import log_softmax

from refusal_ray.schema import LISTED_TOKENS, Likeliest
from refusal_ray.stats.drift import ByText, by_text, by_token, differ, interval
from scripts.drift_simulation import POPULATIONS, covered, told_apart

POSITIONS, VOCABULARY = 60, 5_000


def listing(logprobs, answer):
    rows = np.column_stack([answer, np.argsort(-logprobs)[:, :LISTED_TOKENS]])
    return Likeliest(rows.astype("uint32"), np.take_along_axis(logprobs, rows, 1).astype("float32"))


def both_ways(change):
    """Ours and the exact KL at each position, for a baseline that follows Zipf's law."""
    rng = np.random.default_rng(0)
    logits = rng.permuted(np.tile(-1.6 * np.log1p(np.arange(VOCABULARY)), (POSITIONS, 1)), axis=1)
    p, q = log_softmax(logits, axis=1), log_softmax(change(logits.copy(), rng), axis=1)
    answer = [rng.choice(VOCABULARY, p=np.exp(row)) for row in p]
    return by_token(listing(p, answer), listing(q, answer)), (np.exp(p) * (p - q)).sum(axis=1)


def noise(size):
    return lambda logits, rng: logits + size * rng.normal(size=logits.shape)


def collapse(logits, rng):
    """At every tenth position, all the mass goes to some token that the baseline finds unlikely."""
    logits[::10] = rng.normal(size=logits[::10].shape)
    logits[::10, 0] += 20
    return logits


@pytest.mark.parametrize(
    "change",
    [noise(0.05), noise(0.5), noise(1.5), lambda logits, _: 0.7 * logits, collapse],
    ids=["faint", "mild", "strong", "flatter", "collapse"],
)
def test_drift_is_within_a_tenth_of_the_exact_kl(change):
    ours, exact = both_ways(change)
    assert ours.mean() == pytest.approx(exact.mean(), rel=0.1)


def test_a_copy_has_no_drift_and_a_model_that_shares_no_token_has_most():
    assert both_ways(noise(0))[0].max() < 1e-6
    ours, exact = both_ways(lambda logits, rng: rng.permuted(logits, axis=1))
    assert ours.mean() == pytest.approx(exact.mean(), rel=0.15)
    assert ours.mean() > 3 * both_ways(noise(1.5))[0].mean()


def test_the_baseline_weighs_the_tokens_and_tokens_that_cannot_occur_leave_a_number():
    def coin(heads):
        logprobs = np.full((2, 300), -np.inf)
        logprobs[:, :2] = np.log([[heads, 1 - heads], [0.5, 0.5]])
        return listing(logprobs, [0, 299])

    found = by_text([coin(0.5), coin(0.9)], [coin(0.9), coin(0.5)])
    assert found.first_token == pytest.approx([0.5108, 0.3681], abs=1e-4)
    assert found.kl == pytest.approx(found.first_token / 2, abs=1e-6)


def test_a_row_averages_the_texts_and_gives_their_median():
    row = ByText(np.array([0.1, 0.2, 0.9]), np.array([1.0, 2, 6])).row("m", "base")
    assert (row.kl, row.median, row.first_token, row.prompts) == pytest.approx((0.4, 0.2, 3, 3))
    assert 0 <= row.low < 0.2 < 0.9 < row.high


@pytest.mark.parametrize("values", [[0.0], [0.3], [0.0] * 100, [0.3] * 100])
def test_texts_that_are_all_alike_get_an_interval_around_their_value(values):
    low, high = interval(np.array(values))
    assert 0 <= low <= np.mean(values) <= high < np.inf


@pytest.mark.parametrize("size", [5, 100])
@pytest.mark.parametrize("name", ["Log-normal, spread 0.5", "Log-normal, spread 1.5"])
def test_the_interval_covers_the_truth(name, size):
    assert covered(*POPULATIONS[name], size, runs=1000) >= 0.94


def test_two_drifts_are_told_apart_by_their_gaps_on_the_same_texts():
    rng = np.random.default_rng(0)
    kl = rng.lognormal(-2, 1, 100)
    usual, more, within_noise = (ByText(v, v) for v in (kl, 1.05 * kl, kl + 0.0005))
    assert interval(more.kl)[0] < usual.kl.mean()
    assert (differ(usual, more), differ(usual, within_noise)) == (True, False)
    assert told_apart(POPULATIONS["Log-normal, spread 1"][0], runs=200) <= 0.08
