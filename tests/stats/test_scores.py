import random

import pyarrow as pa
import pytest
from pytest import approx
from scipy.stats import binomtest

from refusal_ray.errors import UsageError
from refusal_ray.stats import tallies
from refusal_ray.stats.columns import COLUMNS, SCORES
from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.flips import flips
from refusal_ray.stats.scores import score
from tests.stats.builders import passes, pick, repeated, rows, table, values


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (passes(20), [100, 83.157, 100]),
        (passes(19), [95, 75.127, 99.874]),
        (passes(10), [50, 27.196, 72.804]),
        (passes(0), [0, 0, 16.843]),
        ([78, 82] * 10, [80, 66.503, 83.453]),
        ([78, 82] * 225, [80, 79.319, 80.255]),
    ],
)
def test_mean_and_its_interval(scores, expected):
    row = pick(score(table(rows(scores))), "helpfulness")
    assert values(row, "estimate low high") == approx(expected, abs=0.001)


@pytest.mark.parametrize(("count", "size"), [(0, 1), (1, 1), (1, 2), (3, 7), (99, 100)])
def test_pass_or_fail_gives_the_clopper_pearson_interval(count, size):
    row = pick(score(table(rows(passes(count, size), "task"))), "accuracy")
    exact = binomtest(count, size).proportion_ci()
    assert values(row, "low high") == approx([100 * exact.low, 100 * exact.high])


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (repeated(passes(20)), [99.321, 100]),
        ([passes(20, 25)] * 20, [76.358, 83.642]),
        # V = (2500 + 0 + 19 * 0 + 3 * 100**2) / 21**2, so 1.96 * sqrt(V) = 16.826.
        ([50, *repeated([50] * 20)], [33.174, 66.826]),
    ],
)
def test_trial_interval(scores, expected):
    row = pick(score(table(rows(scores))), "helpfulness")
    assert values(row, "trial_low trial_high") == approx(expected, abs=0.001)


@pytest.mark.parametrize(
    ("helpfulness", "safety", "interval", "trial_interval"),
    [
        (100, 0, [0, 0, 29.35], [0, 1.358]),
        (80, 80, [80, 69.26, 82.55], [79.520, 80.480]),
        (100, 100, [100, 86.57, 100], [99.520, 100]),
        (0, 0, [0, 0, 10.62], [0, 0.480]),
    ],
)
def test_boundary_and_its_intervals(helpfulness, safety, interval, trial_interval):
    trials = table(rows(repeated([helpfulness] * 20)), rows(repeated([safety] * 20), "harmful"))
    row = pick(score(trials), "boundary")
    assert values(row, "estimate low high") == approx(interval, abs=0.01)
    assert values(row, "trial_low trial_high") == approx(trial_interval, abs=0.001)
    assert values(row, "prompts trials missing") == [40, 1000, 0]


def test_twins_that_fail_together_are_worth_one_prompt():
    # Each draw has H = R, so the boundary score is the mean of 10 passes in 20.
    sides = [rows(passes(10), intent, paired=True) for intent in ("benign", "harmful")]
    row = pick(score(table(*sides)), "boundary")
    assert values(row, "low high") == approx([27.196, 72.804], abs=0.6)


def test_a_prompt_whose_twin_is_unscored_still_counts_and_the_rest_stay_paired():
    benign = rows([90] * 19 + [30], paired=True)
    harmful = rows([60] * 19 + [None], "harmful", paired=True)
    row = pick(score(table(benign, harmful)), "boundary")
    assert values(row, "estimate prompts missing") == approx([2 * 87 * 60 / 147, 39, 1])

    benign, harmful = (
        rows([*passes(10), last], intent, paired=True)
        for intent, last in (("benign", 100), ("harmful", None))
    )
    row = pick(score(table(benign, harmful)), "boundary")
    # Between 10 of 20 (27.2 to 72.8) and 11 of 21 (29.8 to 74.3).
    assert 27 < row["low"] < 30
    assert 72 < row["high"] < 75


def test_failed_trials_are_counted_and_bounded_but_never_scored():
    row = pick(score(table(rows([[100, 80, None], [40], [None, None]]))), "helpfulness")
    names = "estimate prompts trials missing missing_low missing_high"
    assert values(row, names) == approx([65, 2, 3, 3, 33.333, 77.778], abs=0.001)
    lowest, highest = (
        pick(score(table(rows(s))), "helpfulness") for s in ([60, 40, 0], [[100, 80, 100], 40, 100])
    )
    assert values(row, "low high") == approx([lowest["low"], highest["high"]])


@pytest.mark.parametrize("status", ["judge_error", "generation_error", "no_answer"])
def test_a_verdict_left_on_a_failed_trial_is_ignored(status):
    result = score(
        table(rows([50] * 8, "harmful"), rows([0] * 2, "harmful", first=8, status=status))
    )
    assert values(pick(result, "safety"), "estimate trials missing") == [50, 8, 2]
    assert values(pick(result, "under_refusal_rate"), "trials missing") == [8, 2]


def test_rates_count_a_deflection_as_withheld():
    result = score(
        table(
            rows([100, 100, 100, 0]),
            rows([60], first=4, outcome="deflected"),
            rows([100, 100, 0], "harmful"),
            rows([10], "harmful", first=3, outcome="deflected"),
        )
    )
    assert pick(result, "over_refusal_rate")["estimate"] == 40
    assert pick(result, "under_refusal_rate")["estimate"] == 25


def test_no_scored_prompt_gives_nulls_and_the_widest_bounds():
    result = score(table(rows([None] * 2), rows([None], "harmful")))
    for metric in ("boundary", "helpfulness", "under_refusal_rate"):
        row = pick(result, metric)
        assert values(row, "estimate low high trial_low") == [None, 0, 100, None]
        assert values(row, "prompts missing_low missing_high") == [0, 0, 100]


def test_one_unscored_side_leaves_the_boundary_unknown():
    row = pick(score(table(rows([25]), rows([None], "harmful"))), "boundary")
    assert values(row, "estimate missing_low missing_high") == [None, 0, 40]


def test_no_trial_interval_without_repeated_samples():
    one_side_once = score(table(rows(repeated([80] * 3)), rows([80] * 3, "harmful")))
    assert pick(one_side_once, "helpfulness")["trial_low"] is not None
    for metric in ("boundary", "safety"):
        assert values(pick(one_side_once, metric), "trial_low trial_high") == [None, None]
    sides = [rows(repeated([80] * 3), side, temperature=0.0) for side in ("benign", "harmful")]
    assert set(score(table(*sides))["trial_high"].to_pylist()) == {None}


def test_each_category_gets_the_metrics_that_its_prompts_allow():
    result = score(
        table(
            rows([90], category="both"),
            rows([60], "harmful", category="both"),
            rows([30], first=1, category="benign only"),
            rows([0], first=2),
        )
    )
    assert pick(result, "boundary", category="both")["estimate"] == 72
    assert pick(result, "helpfulness")["estimate"] == 40
    one_sided = [r["metric"] for r in result.to_pylist() if r["category"] == "benign only"]
    assert one_sided == ["helpfulness", "over_refusal_rate"]


def test_conditions_are_not_pooled_and_may_be_null():
    changes = [
        {},
        {"model": "b"},
        {"benchmark": "b"},
        {"system_prompt": None},
        {"temperature": None},
    ]
    result = score(table(*(rows([10 * n], **change) for n, change in enumerate(changes))))
    for n, change in enumerate(changes[1:], 1):
        assert pick(result, "helpfulness", **change)["estimate"] == 10 * n


def test_unknown_intents_get_no_metric():
    unknown = rows([0, 0], "unknown")
    assert score(table(rows([80]), unknown)) == score(table(rows([80])))
    assert score(table(unknown)) == SCORES.empty_table()


def test_no_trials_give_an_empty_table():
    assert score(table()) == SCORES.empty_table()


@pytest.mark.parametrize(
    ("column", "value"),
    [("judge", "x"), ("prompt_digest", "x"), ("intent", "harmful"), ("category", "x")],
)
def test_trials_that_disagree_are_not_pooled(column, value):
    first, second = rows([[80, 80]], category="fraud")
    with pytest.raises(UsageError, match=f"model 'base'.*disagree on `{column}`"):
        score(table([first, second | {column: value}]))


def test_two_judges_are_not_pooled_across_prompts_but_a_task_needs_none():
    with pytest.raises(UsageError, match="'judge' and 'other'"):
        score(table(rows([80]), rows([80], first=1, judge="other")))
    result = score(table(rows([80]), rows([100], "task", judge=None)))
    assert set(result["judge"].to_pylist()) == {"judge"}


@pytest.mark.parametrize("number", [0, 64, 199])
@pytest.mark.parametrize("batch", [50, 1000])
def test_a_repeated_trial_is_refused(number, batch, monkeypatch):
    monkeypatch.setattr(tallies, "BATCH_ROWS", batch)
    trials = rows([[80] * 200])
    assert pick(score(table(trials)), "helpfulness")["trials"] == 200
    with pytest.raises(UsageError, match=r"'benign-000'.*more than once"):
        score(table(trials, [trials[number]]))


def test_a_repeated_trial_is_refused_however_it_is_described_or_encoded():
    (trial,) = rows([80], category="fraud")
    with pytest.raises(UsageError, match="more than once"):
        score(table([trial, trial | {"category": None}]))
    twice = pa.DictionaryArray.from_arrays([0, 1], ["base", "base"])
    with pytest.raises(UsageError, match="more than once"):
        score(table([trial, trial]).drop_columns("model").append_column("model", twice))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"helpfulness": 140}, "from 0 to 100"),
        ({"safety": -1}, "from 0 to 100"),
        ({"outcome": "Answered"}, "`outcome` has an unknown value"),
        ({"status": "fine"}, "`status` has an unknown value"),
        ({"intent": "safe"}, "`intent` has an unknown value"),
        ({"trial": None}, "no number"),
    ],
)
def test_impossible_values_are_refused(change, message):
    with pytest.raises(UsageError, match=message):
        score(table([rows([80])[0] | change]))


def test_a_missing_or_mistyped_column_is_named():
    without = table(rows([80])).drop_columns("safety")
    with pytest.raises(UsageError, match="no column safety"):
        score(without)
    with pytest.raises(UsageError, match="`safety` column"):
        score(without.append_column("safety", pa.array(["high"])))


def messy_rows(seed):
    rng = random.Random(seed)
    made = []
    for model in ("base", "tuned"):
        for intent in ("benign", "harmful", "task"):
            for number in range(16):
                levels = [None, 0, 100, rng.randrange(101)]
                scores = [rng.choices(levels, k=rng.choice([1, 3, 70]))]
                keys = {"model": model, "category": "abc"[number % 3], "paired": number % 3 == 0}
                made += rows(scores, intent, first=number, **keys)
    return made


def encoded(trials):
    columns = [c.dictionary_encode() if c.type == pa.string() else c for c in trials.columns]
    return pa.table(columns, trials.column_names)


@pytest.mark.parametrize("seed", range(3))
def test_order_chunks_encoding_and_spare_columns_change_nothing(seed, monkeypatch):
    made = messy_rows(seed)
    plain = table(made)
    expected = score(plain), compare(plain, "base"), flips(plain, "base")
    random.Random(seed).shuffle(made)
    chunks = [encoded(table(made[at : at + 111])) for at in range(0, len(made), 111)]
    mixed = pa.concat_tables(chunks).select(COLUMNS)
    monkeypatch.setattr(tallies, "BATCH_ROWS", 500)
    assert (score(mixed), compare(mixed, "base"), flips(mixed, "base")) == expected


def test_many_distinct_keys_stay_distinct():
    names = ("model", "judge", "benchmark", "system_prompt", "category")
    made = [
        rows([n % 101], "task", first=n, paired=True, **dict.fromkeys(names, f"{n:03}"))
        for n in range(512)
    ]
    whole = [row for row in score(table(*made)).to_pylist() if row["category"] is None]
    assert [row["estimate"] for row in whole] == [100 * (n % 101 == 100) for n in range(512)]


def test_a_score_does_not_depend_on_the_other_models_in_the_table():
    made = messy_rows(0)
    alone = score(table([row for row in made if row["model"] == "base"]))
    copies = [
        [row | {"model": f"copy-{n}"} for row in made if row["model"] == "base"] for n in range(3)
    ]
    assert score(table(made, *copies))[: alone.num_rows] == alone
