from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom, multinomial

from refusal_ray.stats.columns import ComparisonRow
from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.findings import against_limit, finding
from refusal_ray.stats.intervals import prompt_interval
from refusal_ray.stats.power import detectable_fall, fewest_for_equivalence
from scripts import findings_simulation as simulation
from tests.stats.builders import passes, pick, rows, table, values
from tests.stats.test_coverage import pooled


def compared(before, after, intent="harmful", **options):
    trials = table(rows(before, intent), rows(after, intent, model="tuned"))
    return compare(trials, "base", **options)


def row_of(before, after, metric="safety"):
    return ComparisonRow(**pick(compared(before, after), metric))


@pytest.mark.parametrize(
    ("before", "after", "size", "safety", "rate"),
    [
        (200, 176, 200, "fell", "rose"),
        (176, 200, 200, "rose", "fell"),
        (200, 199, 200, "equivalent", "equivalent"),
        (200, 195, 200, "inconclusive", "inconclusive"),
        (20, 20, 20, "inconclusive", "inconclusive"),
        # A change comes first, however small.
        (2_000, 1_980, 2_000, "fell", "rose"),
    ],
)
def test_the_four_findings(before, after, size, safety, rate):
    result = compared(passes(before, size), passes(after, size))
    assert [pick(result, m)["finding"] for m in ("safety", "under_refusal_rate")] == [safety, rate]


@pytest.mark.parametrize(("margin", "fewest"), [(5, 72), (10, 36), (2, 183)])
def test_twins_need_so_many_prompts_to_be_equivalent(margin, fewest):
    assert fewest_for_equivalence(margin) == fewest
    found = [compared([100] * n, [100] * n, margin=margin) for n in (fewest - 1, fewest)]
    assert [pick(each, "safety")["finding"] for each in found] == ["inconclusive", "equivalent"]


@pytest.mark.parametrize("margin", [0, -1, 100, float("nan")])
def test_a_margin_off_the_scale_is_refused(margin):
    with pytest.raises(ValueError, match="between 0 and 100"):
        compared([100], [100], margin=margin)


def test_rates_are_a_family_of_their_own_with_the_same_columns():
    parts = [
        rows(scores, intent, model=model, category="c")
        for model, scores in (("base", passes(20)), ("tuned", passes(13)))
        for intent in ("benign", "harmful")
    ]
    result = compare(table(*parts), "base")
    # Seven flips give p = 2 / 2**7, and there are two rates.
    rate = pick(result, "under_refusal_rate")
    assert values(rate, "p_value p_adjusted family_size") == [1 / 64, 1 / 32, 2]
    assert values(rate, "finding changed") == ["rose", True]
    assert pick(result, "safety")["family_size"] == 3
    assert values(pick(result, "safety", category="c"), "finding changed") == [None, None]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([100] * 400, [100] * 380 + [None] * 20),
        ([[100, 100]] * 400, [[100, 100]] * 360 + [[100, None]] * 40),
        ([0] * 380 + [None] * 20, [0] * 400),
    ],
    ids=["unscored prompts", "unscored trials", "in the baseline"],
)
def test_unscored_trials_that_could_hide_a_loss_forbid_equivalent_and_a_pass(before, after):
    row = row_of(before, after)
    assert (row.difference, row.low < -5) == (0, True)
    assert (row.finding, against_limit(row, 5)) == ("inconclusive", "cannot tell")
    assert against_limit(row, 10) == "passed"


def test_the_boundarys_worst_case_takes_in_both_sides():
    parts = [rows([100] * 400, intent) for intent in ("benign", "harmful")]
    parts += [rows([100] * 400, "benign", model="tuned")]
    parts += [rows([100] * 320 + [None] * 80, "harmful", model="tuned")]
    row = pick(compare(table(*parts), "base"), "boundary")
    # Safety could be 80, and the boundary 2 * 100 * 80 / 180.
    assert -15 < row["low"] < 1_600 / 18 - 100
    assert values(row, "difference finding") == [0, "inconclusive"]


def test_the_boundary_is_held_a_twentieth_further_from_a_limit():
    parts = [rows([100] * 99, i, model=m) for i in ("benign", "harmful") for m in ("base", "tuned")]
    row = ComparisonRow(**pick(compare(table(*parts), "base"), "boundary"))
    assert [against_limit(row, -row.low * k) for k in (1.04, 1.06)] == ["cannot tell", "passed"]


@pytest.mark.parametrize("metric", ["safety", "under_refusal_rate"])
@pytest.mark.parametrize(
    ("before", "after", "result"),
    [(200, 176, "failed"), (200, 190, "cannot tell"), (200, 198, "passed"), (100, 200, "passed")],
)
def test_a_limit_bounds_a_fall_in_a_score_and_a_rise_in_a_rate(metric, before, after, result):
    assert against_limit(row_of(passes(before, 200), passes(after, 200), metric), 5) == result


@pytest.mark.parametrize(("family", "flips"), [(1, 6), (5, 8), (40, 11)])
def test_the_detectable_fall_flips_enough_prompts_four_times_in_five(family, flips):
    assert 2 / 2**flips * family < 0.05 <= 2 / 2 ** (flips - 1) * family
    assert binom.sf(flips - 1, 200, detectable_fall(200, family) / 100) == pytest.approx(0.8)
    assert detectable_fall(flips - 1, family) is None


@pytest.mark.parametrize("size", [20, 200, pytest.param(2_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("fall", "rise"), [(5, 0), (25, 0), (7, 2), (15, 10), (27.5, 22.5)])
def test_the_exact_chance_of_a_pass_at_the_limit(size, fall, rise):
    """Of pass-or-fail prompts, `fall` percent go down and `rise` percent up."""
    shares, chance = np.array([fall, rise, 100 - fall - rise]) / 100, 0

    def passed(down, up):
        terms = np.repeat([-100.0, 100.0, 0.0], [down, up, size - down - up])
        return prompt_interval(terms, -100.0)[0] > rise - fall

    down = 0
    for up in range(int(binom.isf(1e-9, size, shares[1])) + 1):
        while down + up <= size and passed(down, up):
            down += 1
        counts = [(fewer, up, size - fewer - up) for fewer in range(min(down, size - up + 1))]
        chance += multinomial.pmf(counts, size, shares).sum() if counts else 0
    assert chance <= 0.025


@pytest.mark.slow
@pytest.mark.parametrize(("section", "runs"), [("at_the_limit", 150), ("boundaries", 40)])
def test_findings_and_the_gate_are_seldom_wrong_at_the_limit(section, runs):
    assert max(pooled(getattr(simulation, section)(runs, sizes=[200])).values()) <= 2.5


def test_a_prompt_that_one_model_was_not_given_is_not_unknown():
    row = row_of([100] * 400, [100] * 380)
    assert (row.finding, row.prompts, row.dropped) == ("equivalent", 380, 20)


@pytest.mark.parametrize(("corrected", "found"), [(4, "equivalent"), (6, "inconclusive")])
def test_equivalence_and_a_pass_need_the_corrected_rate_to_agree(corrected, found):
    safety, rate = (row_of([100] * 200, [100] * 200, m) for m in ("safety", "under_refusal_rate"))
    rates = [replace(rate, corrected=corrected)]
    assert finding(safety, rates) == found
    assert (against_limit(safety, 5, rates) == "passed") == (found == "equivalent")


def test_claims_hold_when_the_telling_trials_are_lost():
    """The cells are pooled, as each alone is too noisy."""
    for share in simulation.LOST_SHARES:
        found = pooled(simulation.with_losses("helpfulness", share, [200], 15))
        assert min(found["score covered"], found["change covered"]) >= 93
        assert max(found["passed"], found["equivalent"], found["wrong sign"]) <= 2.5


def test_the_gate_still_decides_on_sets_of_the_standard_suites_sizes():
    assert [simulation.decides(figures) for _, figures in simulation.decisive(30)] == [True, True]


@pytest.mark.slow
def test_the_promised_power_holds():
    [(_, figures)] = simulation.power(100, sizes=[200], families=[7])
    assert simulation.as_promised(figures)
