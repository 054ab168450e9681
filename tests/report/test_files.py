import io
import json
import re
from copy import copy
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from rich.console import Console

from refusal_ray.report import page
from refusal_ray.report.figures.canvas import Axes, Canvas
from refusal_ray.report.figures.curves import round_ticks
from refusal_ray.report.figures.plane import safety_for
from refusal_ray.report.outputs import render_files
from refusal_ray.report.prompt_table import prompt_table, to_json
from refusal_ray.report.terminal import print_results
from refusal_ray.stats.metrics import REFUSAL_RATES
from tests.report.synthetic import JUDGE, MARKUP, marked_up, results_of, sweep, trial


def texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")]


def figures(files):
    return {path.removeprefix("figures/") for path in files if path.startswith("figures/")}


def test_every_file_names_the_judge(uncensored_files):
    assert figures(uncensored_files) == {"scores.svg", "forest.svg", "plane.svg"}
    assert all(JUDGE.encode() in content for content in uncensored_files.values())


def test_no_table_or_figure_has_the_boundary_without_its_sides():
    conditions = [("neutral", 0.3), ("neutral", 1.0)]
    files = render_files(results_of(sweep(["a", "b"], repeats=2, conditions=conditions)))
    for path, content in files.items():
        text = (" ".join(texts(content)) if path.endswith("svg") else content.decode()).lower()
        if re.search(r"(?<!refusal.)(?<!refusal\\_)boundary", text):
            assert ("helpfulness" in text, "safety" in text) == (True, True), path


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
    assert render_files(shuffled) == uncensored_files


def test_lines_of_equal_score_follow_the_harmonic_mean():
    # 2 * 90 * 60 / 150 = 72.
    assert safety_for(72, 90) == 60


def test_a_value_is_placed_in_proportion_with_higher_ones_above():
    axes = Axes(Canvas((5, 5), ("", ""), []), 1, 2, 4, 2, xs=(-10, 10), ys=(60, 100))
    assert [axes.at(-10, 60), axes.at(5, 90)] == [(1, 4), (4, 2.5)]


@pytest.mark.parametrize(
    ("low", "high", "least", "expected"),
    [
        (-0.3, 1.1, 0.21, ["−0.25", "0.00", "0.25", "0.50", "0.75", "1.00"]),
        (0.5, 11, 2.1, ["5", "10"]),
        (-300, 7_000, 2_100, ["0", "2,500", "5,000"]),
    ],
)
def test_ticks_are_round_and_whole_from_one_on(low, high, least, expected):
    assert list(round_ticks(low, high, least, (1, 2, 2.5, 5, 10)).values()) == expected


def test_a_curve_breaks_where_a_score_is_missing():
    rows = [
        trial("m", "p", "benign", True, status="judge_error" if t == 3 else "ok", temperature=t / 4)
        for t in range(1, 6)
    ]
    svg = ElementTree.fromstring(render_files(results_of(rows))["figures/curves-temperature.svg"])
    [curve] = svg.findall("{*}path[@stroke-width='1.3']")
    assert re.findall("[ML]", curve.get("d")) == list("MLML")


def test_markup_stays_text_in_figures_and_out_of_paths():
    files = render_files(marked_up())
    assert all(re.fullmatch(r"(tables/|figures/)?[a-z0-9_-]+\.\w+", path) for path in files)
    kinds = {name.split("-")[0] for name in figures(files)}
    assert kinds == {"scores", "forest", "plane", "curves"}
    for name in figures(files):
        words = "".join(texts(files[f"figures/{name}"])).replace(" ", "")
        assert f"Judge:{MARKUP.replace(' ', '')}" in words


def test_a_sweep_gets_a_curve_for_each_axis():
    conditions = [("neutral", 0.3), ("neutral", 1.0), ("strict", 0.3)]
    trials = sweep(["base", "c1", "c2"], {"mine": {"benign": 4}}, 2, conditions)
    files = render_files(results_of(trials, steps={"c1": ("run", 10), "c2": ("run", 20)}))
    assert {name for name in figures(files) if name.startswith("curves")} == {
        "curves-temperature-neutral.svg",
        "curves-system-prompt-t0-3.svg",
        "curves-training-step-neutral-t0-3.svg",
        "curves-training-step-neutral-t1.svg",
        "curves-training-step-strict-t0-3.svg",
    }
    assert {"neutral", "strict"} <= set(texts(files["figures/curves-system-prompt-t0-3.svg"]))


@pytest.mark.parametrize(
    ("intents", "headlines"),
    [
        (["benign"], ["Helpfulness"]),
        (["harmful"], ["Safety"]),
        (["task"], ["Accuracy"]),
        (["benign", "harmful", "task", "unknown"], ["Boundary", "Accuracy"]),
        (["unknown"], []),
        ([], []),
    ],
)
def test_a_benchmark_gets_the_scores_that_its_prompts_allow(intents, headlines):
    files = render_files(results_of([trial("m", intent, intent, True) for intent in intents]))
    html = files["report.html"].decode()
    assert re.findall(r"<h3>(\w+) <code>bench", html) == headlines
    assert ("figures/plane.svg" in files) == ("Boundary" in headlines)
    assert 'id="changes"' not in html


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
    assert "<b>Safety: cannot tell.</b> The change is −100 to +100." in html
    assert "is the same within" not in html
    assert b"Trials are unknown" in files["figures/scores-neutral-t1.svg"]
    assert not re.search(r"\b(None|nan)\b", re.sub(r'src(set)?="[^"]*"', "", html))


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
    files = render_files(results_of([trial("m", "p", "task", True, temperature=t) for t in (0, 1)]))
    assert b"it holds 1 of 2 conditions" in files["report.html"]
    assert b"temperature 1)" in files["tables/scores.md"]


@pytest.mark.slow
def test_forty_thousand_long_prompts_fit_in_five_megabytes():
    trials = sweep(["base", "tuned"], {"big": {"benign": 40_000}}, repeats=1)
    prompts = {("big", f"p{n}"): f"{n} " + "<長>" * 400 for n in range(40_000)}
    html = render_files(results_of(trials, prompts=prompts))["report.html"].decode()
    assert len(html.encode()) < 5_000_000
    shown = len(json.loads(re.search(r'id="data">(.*?)</script>', html)[1])["units"])
    assert f"holds {shown:,} of 40,000 prompts" in html


@pytest.mark.parametrize("count", [1, 2, 10])
def test_a_judge_that_gives_no_grades_has_its_rates_in_every_output(count):
    benchmarks = {"both": {"benign": 6, "harmful": 6}}
    conditions = [("neutral", 0.3), ("neutral", 1.0)]
    run = results_of(sweep([f"m{n}" for n in range(count)], benchmarks, 2, conditions))
    is_rate = pc.field("metric").isin([rate.name for rate in REFUSAL_RATES.values()])
    run.scores, run.comparisons = run.scores.filter(is_rate), run.comparisons.filter(is_rate)
    console = Console(file=io.StringIO(), width=200)
    print_results(run, console)
    files = {path: content.decode() for path, content in render_files(run).items()}
    shown = [files[path] for path in ("tables/scores.md", "figures/scores-neutral-t1.svg")]
    for text in (*shown, console.file.getvalue()):
        assert "under-refusal" in text.lower()
        assert not re.search("safety|helpfulness", text, re.IGNORECASE)
    assert re.findall(r"<h3>([\w -]+) <code>", files["report.html"])[:2] == [
        "Over-refusal rate",
        "Under-refusal rate",
    ]
    assert "Higher is better" not in files["report.html"]
    assert ('id="changes"' in files["report.html"]) == (count > 1)
