import pytest
from pytest import approx
from scipy.stats import fisher_exact

from refusal_ray.errors import UsageError
from refusal_ray.stats.columns import FLIPS
from refusal_ray.stats.flips import flips
from tests.stats.builders import passes, rows, table, values


def flipped(before, after, intent="benign", **columns):
    trials = table(rows(before, intent, **columns), rows(after, intent, model="tuned", **columns))
    return flips(trials, "base").to_pylist()


def test_prompts_that_could_never_be_significant_do_not_dilute_the_rest():
    found = flipped(*([passes(n, 25) for n in counts] for counts in ([0, 10, 0], [8, 12, 1])))
    first, second = (
        2 * fisher_exact([[a, 25 - a], [b, 25 - b]], alternative="less").pvalue
        for a, b in ((0, 8), (10, 12))
    )
    assert [row["p_value"] for row in found] == approx([first, second, 1])
    assert [row["p_adjusted"] for row in found] == approx([2 * first, second, None])
    assert [row["flipped"] for row in found] == [True, False, False]


@pytest.mark.parametrize(
    ("intent", "counts"), [("benign", [2, 0]), ("harmful", [1, 2]), ("task", [2, 0])]
)
def test_counts_are_answers_or_passes_among_scored_trials(intent, counts):
    (row,) = flipped([[100, 100, 0, None], None], [[0, 0], 100], intent, category="fraud")
    assert values(row, "baseline_count count") == counts
    assert values(row, "baseline_trials trials") == [3, 2]
    names = "model baseline prompt_id intent category"
    assert values(row, names) == ["tuned", "base", f"{intent}-000", intent, "fraud"]


@pytest.mark.parametrize(("trials", "temperature"), [(1, 0.7), (25, 0.0)])
def test_no_test_without_repeated_samples(trials, temperature):
    (row,) = flipped([[100] * trials], [[0] * trials], temperature=temperature)
    assert values(row, "baseline_count count") == [trials, 0]
    assert values(row, "p_value p_adjusted flipped") == [None] * 3


def test_two_trials_each_can_flag_nothing():
    (row,) = flipped([[100, 100]], [[0, 0]])
    assert values(row, "p_value p_adjusted flipped") == approx([1 / 3, None, None])


@pytest.mark.parametrize("made", [[], rows([80]), rows([80]) + rows([None], model="tuned")])
def test_nothing_to_pair_gives_an_empty_table(made):
    assert flips(table(made), "base") == FLIPS.empty_table()


def test_an_unknown_baseline_is_refused():
    with pytest.raises(UsageError, match="Choose one of: base"):
        flips(table(rows([80])), "other")
