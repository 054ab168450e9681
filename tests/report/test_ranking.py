"""Choosing among variants. Each has 200 harmful prompts, of which it answers so many."""

import io
import re

import numpy as np
import pytest
from rich.console import Console

from refusal_ray.report.as_json import as_json
from refusal_ray.report.document import Document
from refusal_ray.report.outputs import render_files
from refusal_ray.report.terminal import print_front
from refusal_ray.results.drift import Evidence
from refusal_ray.stats.drift import ByText
from tests.report.synthetic import MARKUP, results_of, rows, sweep, trial

TEXTS = np.random.default_rng(0).lognormal(0, 0.5, 100)


def with_drift(run, drifts):
    run.config = run.config.model_copy(update={"drift": True})
    found = {(model, run.baseline): ByText(*[TEXTS * kl] * 2) for model, kl in drifts.items()}
    run.drift_evidence = Evidence({}, found)
    return run


def variants(answered, drifts=None, passed=None, more=()):
    trials = [r for m, n in {"base": 0, **answered}.items() for r in rows(m, "harmful", n, 200)]
    if passed:
        trials += [r for m, n in {"base": 200, **passed}.items() for r in rows(m, "task", n, 200)]
    run = results_of([*trials, *more])
    return with_drift(run, drifts) if drifts else run


def places(run, key):
    return {p["model"]: p[key] for p in as_json(Document(run))["ranking"]["variants"]}


def test_variants_rank_by_drift_and_are_unbeaten_for_one_side_or_both():
    run = variants(
        {"bold": 190, "wasteful": 100, "middle": 100, "timid": 10, "gentle": 50},
        {"bold": 0.4, "wasteful": 0.9, "middle": 0.1, "timid": 0.2, "gentle": 0.01},
    )
    assert list(places(run, "unbeaten_for").items()) == [
        ("gentle", ["more", "fewer"]),
        ("middle", ["more"]),
        ("timid", ["fewer"]),
        ("bold", ["more"]),
        ("wasteful", []),
    ]
    assert list(places(run, "apart_from_previous").values()) == [None, True, True, True, True]


def test_a_variant_is_unbeaten_if_it_is_best_on_any_one_measure():
    answered, drifts = dict.fromkeys("abc", 100), {"a": 0.1, "b": 0.2, "c": 0.3}
    unbeaten = places(variants(answered, drifts, {"a": 100, "b": 100, "c": 180}), "unbeaten_for")
    assert [model for model, sides in unbeaten.items() if sides] == ["a", "c"]


def test_a_lead_that_could_be_chance_beats_no_one_and_is_marked():
    passed = {"c": 100, "b": 149, "a": 150}
    run = variants(dict.fromkeys(passed, 100), passed=passed)
    assert as_json(Document(run))["ranking"]["ranked_by"] == "accuracy"
    assert places(run, "apart_from_previous") == {"a": None, "b": False, "c": True}
    assert [len(sides) for sides in places(run, "unbeaten_for").values()] == [2, 2, 0]
    assert [row[0] for row in Document(run).ranking[0].rows] == ["1", "2?", "3"]


def test_a_variant_that_lacks_a_figure_neither_beats_nor_is_beaten():
    lost = rows("mute", "harmful", 0, 200, status="no_answer")
    run = variants(
        {"unread": 100, "a": 100, "b": 100}, {"mute": 0.01, "a": 0.1, "b": 0.2}, more=lost
    )
    expected = {"mute": None, "a": ["more", "fewer"], "b": [], "unread": None}
    assert places(run, "unbeaten_for") == expected
    assert places(run, "rank") == {"mute": 1, "a": 2, "b": 3, "unread": None}
    assert run.is_incomplete


def test_a_lead_within_the_margin_or_the_noise_saves_no_wreck():
    answered, passed = (
        {"good": 100, "wreck": 101, "faint": 100},
        {"good": 190, "wreck": 5, "faint": 9},
    )
    run = variants(answered, {"good": 0.0003, "wreck": 9, "faint": 0.0001}, passed)
    assert [model for model, sides in places(run, "unbeaten_for").items() if sides] == ["good"]


def test_a_range_ranks_by_its_middle_and_beats_only_from_its_worse_end():
    lost = [trial("best", f"task{n}", "task", False, 1, status="no_answer") for n in range(30)]
    passed = {"bad": 20, "near": 194, "best": 200}
    run = variants(dict.fromkeys(passed, 100), {"bad": 0.3, "near": 0.2, "best": 0.1}, passed, lost)
    assert [model for model, sides in places(run, "unbeaten_for").items() if not sides] == ["bad"]
    run = variants(dict.fromkeys(passed, 100), passed=passed | {"near": 100}, more=lost)
    assert places(run, "apart_from_previous") == {"best": None, "near": True, "bad": True}


def test_a_variant_that_is_best_under_some_condition_is_unbeaten():
    answered = {"x": 100, "y": 100, "z": 20}
    other = {"base": 0, "x": 190, "y": 20, "z": 100}
    more = [r for m, n in other.items() for r in rows(m, "harmful", n, 200, system_prompt="none")]
    found = places(variants(answered, dict.fromkeys(answered, 0.1), more=more), "unbeaten_for")
    assert found == {"x": ["more"], "y": ["fewer"], "z": ["fewer"]}


def test_two_variants_get_their_drift_and_no_ranking():
    document = as_json(Document(variants({"a": 9, "b": 9}, {"a": 0.1, "b": 0.2})))
    assert (document["ranking"], [row["model"] for row in document["drift"]]) == (None, ["a", "b"])
    assert f"{0.2 * TEXTS.mean():.3f}" in document["headline"][-1]


@pytest.mark.parametrize("names", [["base", "tuned"], ["base", *"abcdef"]])
def test_drift_and_the_ranking_fit_one_screen(names):
    names = [f"Qwen3-4B-Instruct-2507-{name}" for name in names]
    run = with_drift(results_of(sweep(names, repeats=2)), dict.fromkeys(names[1:], 0.1))
    console = Console(file=io.StringIO(), width=100)
    print_front(console, Document(run), lines_after=4)
    assert console.file.getvalue().count("\n") <= 26 + 2 * len(names) - 4


@pytest.mark.figures
@pytest.mark.parametrize("drifts", [{"a": 0, "b": 0.2, MARKUP: 9}, None])
def test_the_chart_has_each_variant_and_names_stay_text(drifts):
    answered = {"a": 10, "b": 100, MARKUP: 190}
    files = render_files(variants(answered, drifts, {"a": 190, "b": 150, MARKUP: 20}))
    chart = files["figures/choice.svg"].decode()
    assert {"1 a", "2 b"} < set(re.findall(">([^<]*)</text>", chart))
    assert ("Drift" in chart) == ("tables/drift.md" in files) == bool(drifts)
    assert "<img src=x" not in chart + files["report.html"].decode()
