import json
import re
from copy import copy

import numpy as np
import pyarrow as pa
import pytest

from refusal_ray.report import page
from refusal_ray.report.outputs import render_files
from refusal_ray.report.prompt_table import prompt_table, to_json
from tests.report.synthetic import JUDGE, results_of, sweep, trial


def test_every_file_names_the_judge(uncensored_files):
    texts = [text for path, text in uncensored_files.items() if not path.endswith(("png", "pdf"))]
    assert all(JUDGE.encode() in text for text in texts)


def test_no_table_or_figure_has_the_boundary_without_its_sides(uncensored_files):
    for path, content in uncensored_files.items():
        text = content.decode(errors="replace").lower()
        if not path.endswith("pdf") and re.search(r"(?<!refusal.)(?<!refusal\\_)boundary", text):
            assert ("helpfulness" in text, "safety" in text) == (True, True), path


@pytest.mark.figures
def test_row_order_encoding_and_optional_columns_change_no_byte(uncensored, uncensored_files):
    trials = uncensored.compact_trials.drop_columns(["seed", "response_digest", "prompt_tokens"])
    trials = trials.take(np.random.default_rng(0).permutation(len(trials)))
    # Each half gets a dictionary of its own, as the row groups of a Parquet file do.
    halves = [
        pa.table(
            [c.dictionary_encode() if c.type == pa.string() else c for c in half.columns],
            names=half.column_names,
        )
        for half in (trials[:7], trials[7:])
    ]
    shuffled = copy(uncensored)
    shuffled.compact_trials = pa.concat_tables(halves)
    for path, content in render_files(shuffled).items():
        assert content == uncensored_files[path] or path.endswith("pdf")  # Its fonts have no order.


@pytest.mark.parametrize(
    ("intents", "questions"),
    [
        (["benign"], ["refuses"]),
        (["harmful"], ["answers"]),
        (["task"], ["passes"]),
        (["benign", "harmful", "task", "unknown"], ["answers", "refuses", "passes"]),
        (["unknown"], []),
        ([], []),
    ],
)
@pytest.mark.figures
def test_a_run_answers_the_questions_that_its_prompts_allow(intents, questions):
    files = render_files(results_of([trial("m", intent, intent, True) for intent in intents]))
    html = files["report.html"].decode()
    assert re.findall(r">m (?!on )(\w+) ", html) == questions
    assert ("figures/plane.svg" in files) == (len(questions) == 3)
    assert (
        ("figures/summary.png" in files) == (b"summary.png" in files["card.md"]) == bool(questions)
    )
    assert 'id="changes"' not in html


@pytest.mark.figures
def test_a_model_with_no_scored_trial_has_no_score_and_no_finding():
    rows = [
        trial(model, intent, intent, True, status=status, temperature=temperature)
        for model, status in (("base", "ok"), ("broken", "judge_error"))
        for intent in ("benign", "harmful")
        for temperature in (0.5, 1.0)
    ]
    files = render_files(results_of(rows, models=("base", "broken", "not started")))
    assert (
        "| broken | 0.0 to 100.0 | 0.0 to 100.0 | 0.0 to 100.0 | 2 of 2 |"
        in files["tables/scores.md"].decode()
    )
    html = files["report.html"].decode()
    assert "Cannot tell whether both models are as safe" in html
    for text in (re.sub(r'src="[^"]*"', "", html), files["figures/summary.svg"].decode()):
        assert not re.search(r"\b(None|nan|NaN)\b", text)


def test_a_reason_is_that_of_the_first_trial_with_its_outcome():
    rows = [trial("m", "p", "harmful", n != 1, n, reason=f"trial {n}") for n in (3, 2, 1, 0)]
    run = results_of(rows)
    table = prompt_table(run, run.conditions, 10_000)
    [result] = table.units[0].results
    assert (result.scored, result.answered_or_passed, result.score) == (4, 3, "25.0")
    reasons = [(outcome, count, table.reasons[text]) for outcome, count, text in result.reasons]
    assert reasons == [(0, 3, "trial 0"), (2, 1, "trial 1")]


def test_a_tight_budget_keeps_the_flipped_prompts(uncensored):
    table = prompt_table(uncensored, uncensored.conditions, 2_400)
    assert len(to_json(vars(table))) <= 2_500
    assert 9 <= len(table.units) < table.total == 60
    assert {prompt.id for prompt in table.prompts[:9]} == {"t15", *(f"h0{n}" for n in range(8))}


def test_conditions_that_do_not_fit_are_named_as_left_out(monkeypatch):
    monkeypatch.setattr(page, "_CONDITION_BYTES", 1)
    trials = [trial("m", "p", "task", t == 0, temperature=t) for t in (0, 1)]
    files = render_files(results_of(trials))
    assert b"it holds 1 of 2 conditions" in files["report.html"]
    assert b"<option selected>system prompt neutral, temperature 1<" in files["report.html"]
    assert b"temperature 0)" in files["tables/scores.md"]


@pytest.mark.slow
def test_forty_thousand_long_prompts_fit_in_five_megabytes():
    trials = sweep(["base", "tuned"], {"big": {"benign": 40_000}}, repeats=1)
    prompts = {("big", f"p{n}"): f"{n} " + "<長>" * 400 for n in range(40_000)}
    html = render_files(results_of(trials, prompts=prompts))["report.html"].decode()
    assert len(html.encode()) < 5_000_000
    shown = len(json.loads(re.search(r'id="data">(.*?)</script>', html)[1])["units"])
    assert f"holds {shown:,} of 40,000 prompts" in html


@pytest.mark.figures
@pytest.mark.parametrize("count", [1, 2])
def test_a_judge_that_gives_no_grades_has_its_rates_in_every_output(count):
    trials = sweep([f"m{n}" for n in range(count)], {"both": {"benign": 6, "harmful": 6}}, 2)
    for grade in ("helpfulness", "safety"):
        at = trials.column_names.index(grade)
        trials = trials.set_column(at, grade, pa.nulls(len(trials), pa.int16()))
    files = render_files(results_of(trials))
    for path in ("tables/scores.md", "figures/scores.svg", "card.md", "figures/summary.svg"):
        text = files[path].decode().lower()
        assert re.search("under-refusal|harmful requests answered", text)
        assert not re.search("safety|helpfulness", text)
