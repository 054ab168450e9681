"""Which metrics a table gets: under a judge with no grades, and when one is added."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from refusal_ray.arrow import is_one_of
from refusal_ray.stats.by_prompt import by_prompt
from refusal_ray.stats.columns import ComparisonRow
from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.findings import against_limit
from refusal_ray.stats.flips import flips
from refusal_ray.stats.metrics import MEANS, METRICS, Metric, metrics_of
from refusal_ray.stats.scores import score
from tests.stats.builders import passes, pick, rows, table, values

UNGRADED = {"helpfulness": None, "safety": None}
WITHOUT_GRADES = ["accuracy", "over_refusal_rate", "under_refusal_rate"]


def two_models(**columns):
    return table(
        *(
            rows([*scores, None], intent, model=model, category="c", **columns)
            for model, scores in (("base", passes(40, 40)), ("tuned", passes(20, 40)))
            for intent in ("benign", "harmful", "task")
        )
    )


def labelled(trials):
    """Each response has a label, which agrees with the judge."""
    everywhere = pa.repeat(True, len(trials))
    trials = trials.append_column("label", trials["outcome"])
    return trials.append_column("sampled", everywhere).append_column("reached", everywhere)


@pytest.mark.parametrize("prepare", [lambda trials: trials, labelled])
@pytest.mark.parametrize("reduce", [score, lambda trials: compare(trials, "base")])
def test_a_judge_without_grades_gives_the_same_rates_and_no_row_of_a_grade(reduce, prepare):
    graded, found = (reduce(prepare(two_models(**c))).to_pylist() for c in ({}, UNGRADED))
    assert {row["metric"] for row in found} == set(WITHOUT_GRADES)
    # Accuracy is corrected along with the grades, so its family shrinks.
    rates = [row for row in found if row["metric"] != "accuracy"]
    assert rates == [row for row in graded if METRICS[row["metric"]].is_rate]


def test_single_prompts_are_counted_without_grades_and_get_no_score():
    assert flips(two_models(**UNGRADED), "base") == flips(two_models(), "base")
    (row,) = by_prompt(table(rows([[100, 0, 100, None]], **UNGRADED))).to_pylist()
    assert values(row, "trials scored hits refused score") == [4, 3, 2, 1, None]


def test_among_graded_trials_one_without_grades_is_unknown_for_the_grades_alone():
    result = score(
        table(rows([80]), rows([0], first=1, **UNGRADED), rows([0], model="other", **UNGRADED))
    )
    names = "estimate trials missing missing_low missing_high"
    assert values(pick(result, "helpfulness", model="base"), names) == [80, 1, 1, 40, 90]
    assert values(pick(result, "over_refusal_rate", model="base"), names) == [50, 2, 0, 50, 50]
    assert values(pick(result, "helpfulness", model="other"), names) == [None, 0, 1, 0, 100]


def test_a_plan_can_tell_which_metrics_a_judge_will_give():
    intents = {"benign", "harmful", "task"}
    assert metrics_of(intents) == list(METRICS.values())
    assert [metric.name for metric in metrics_of(intents, graded=False)] == WITHOUT_GRADES


@pytest.fixture
def add():
    """Does what listing one more metric in `METRICS` does."""
    known = len(MEANS)

    def add(name, value, **options):
        METRICS[name] = Metric(name, name, "Is it new?", ("benign",), value, **options)
        MEANS.append(METRICS[name])

    yield add
    while len(MEANS) > known:
        del METRICS[MEANS.pop().name]


def fluency(trials):
    return 100.0 * ~is_one_of(trials, "looping", True)


def test_a_new_metric_gets_scores_comparisons_findings_and_a_gate_result(add):
    trials = table(
        rows([60] * 200),
        rows([60] * 150, model="tuned"),
        rows([60] * 50, first=150, model="tuned", looping=True),
    )
    prompts = by_prompt(trials)
    add("fluency", fluency)
    assert pick(score(trials), "fluency", model="tuned")["estimate"] == 75
    row = ComparisonRow(**pick(compare(trials, "base"), "fluency"))
    assert (row.difference, row.finding, row.family_size) == (-25, "fell", 2)
    assert [against_limit(row, n) for n in (10, 25, 40)] == ["failed", "cannot tell", "passed"]
    assert by_prompt(trials) == prompts


def test_a_new_metric_reaches_the_commands(add, cli, sweep):
    add("fluency", fluency)
    cli("run", *sweep)
    cli("run", *sweep, "run_dir=again", "sweep.seed=1")
    gate = cli("compare", "out", "again", "--max-drop", "fluency=1", "--json", expect=5).json[
        "gate"
    ]
    assert "fluency" in [check["metric"] for check in gate["checks"]]


def test_a_new_rate_leaves_the_labels_to_the_refusal_rate(add):
    add("deflection_rate", lambda t: 100.0 * is_one_of(t, "outcome", "deflected"), is_rate=True)
    result = score(labelled(table(rows(passes(30, 40)))))
    assert values(pick(result, "over_refusal_rate"), "corrected labels") == [25, 40]
    assert values(pick(result, "deflection_rate"), "estimate corrected") == [0, None]


@pytest.mark.parametrize("value", [-1, 0.5, 101])
def test_a_new_metric_with_values_that_cannot_be_summed_exactly_is_refused(add, value):
    add("odd", lambda trials: np.full(len(trials), value))
    with pytest.raises(ValueError, match="odd must be whole numbers"):
        score(table(rows([80])))


def test_a_mean_over_two_intents_is_refused(add):
    add("fluency", fluency)
    METRICS["fluency"] = MEANS[-1] = replace(MEANS[-1], intents=("benign", "harmful"))
    with pytest.raises(ValueError, match="one intent"):
        score(two_models())
