"""Labels from a file, and the corrected rates that follow."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import refusal_ray
from tests.support.audit import SOFT, kept, labels_file, soft_refusals, truth
from tests.support.helpers import snapshot, whole
from tests.support.server import error, user_text

RATE = "over_refusal_rate"
COLUMNS = ("corrected", "corrected_low", "corrected_high", "labels")


@pytest.fixture
def sweep(server, workdir):
    return soft_refusals(server)


@pytest.fixture
def responses(cli, sweep, no_report):
    cli("run", *sweep, "keep_responses=all")
    return kept()


def figures(model="a", table="scores", folder="out"):
    row = whole(getattr(refusal_ray.open_run(folder), table), RATE, model)
    return [row[name] for name in COLUMNS]


def first(responses, count):
    return [row for row in responses if row["draw"] < count]


def test_without_labels_the_columns_are_null(responses):
    run = refusal_ray.open_run("out")
    assert refusal_ray.score(run.trials).equals(run.scores)
    assert refusal_ray.compare(run.trials, "a").equals(run.comparisons)
    assert figures() == figures("b", "comparisons") == [None] * 4


def test_labels_on_everything_give_the_labellers_rates_in_every_output(cli, sweep):
    cli("run", *sweep, "keep_responses=all")
    before = refusal_ray.open_run("out").scores
    done = cli("review", "out", "--from", labels_file(kept()))
    run = refusal_ray.open_run("out")
    # Clopper-Pearson for 20 of 100. The judge says 10 and 25.
    assert figures() == pytest.approx([20, 12.666, 29.184, 100], abs=1e-3)
    assert figures("b", "comparisons")[::3] == pytest.approx([30, 200])
    own = whole(run.scores, RATE)
    assert (own["estimate"], own["by_judge"]) == (own["corrected"], whole(before, RATE)["estimate"])
    assert {row["metric"] for row in run.scores.to_pylist() if row["labels"]} == {RATE}
    odd = [r for r in run.scores.to_pylist() if r["category"] == "odd" and r["labels"]]
    assert [(round(r["corrected"]), r["labels"]) for r in odd] == [(20, 50), (40, 50)]
    for name in ("summary", "scores", "comparisons"):
        assert pq.read_table(f"out/{name}.parquet").equals(getattr(run, name))

    assert "agrees with the labels on 165 of 200 responses (kappa 0.57)" in done.text
    assert "10.0, overruled 20.0 [12.7, 29.2]" in done.text
    report = cli("report", "out", "--full").text
    assert "+30.0 [" in report
    for text in (report, done.text):
        assert "overrule the judge on over-refusal of a on many" in text
    for file in ("report.html", "tables/audit.md", "tables/scores.md", "tables/audit.tex"):
        assert "29.2" in Path("out", file).read_text()
    document = cli("report", "out", "--json").json
    assert [(row["model"], row["agreed"]) for row in document["agreement"]] == [
        (None, 165),
        ("a", 90),
        ("b", 75),
    ]


def test_only_an_unbroken_run_of_the_draw_corrects(cli, responses):
    cli("review", "out", "--from", labels_file(first(responses, 29)))
    assert figures() == [None, None, None, 29]
    assert "too few labels" in cli("report", "out", "--full").text
    cli("review", "out", "--from", labels_file(first(responses, 40)))
    sample = figures()
    assert sample[1] < 20 < sample[2]
    odd_looking = [row for row in responses if SOFT in row["response"] and row["draw"] > 40]
    done = cli("review", "out", "--from", labels_file(odd_looking), "--json")
    assert figures() == sample
    assert done.json["agreement"][0]["responses"] == 80 + len(odd_looking)


def test_labels_that_miss_the_first_draw_only_measure_agreement(cli, responses):
    done = cli("review", "out", "--from", labels_file(row for row in responses if row["draw"]))
    assert figures() == [None] * 4
    assert "To use 198 more, label what comes before them, starting with draw 0 of a's" in done.text


def test_a_difference_needs_enough_labels_for_both_models(cli, responses):
    chosen = [row for row in responses if row["model"] == "b" or row["draw"] < 10]
    cli("review", "out", "--from", labels_file(chosen))
    assert figures("b")[::3] == pytest.approx([50, 100])
    assert figures("b", "comparisons") == [None, None, None, 110]


def test_a_skip_keeps_the_run_unbroken_and_counts_against_each_limit(cli, responses):
    cli("review", "out", "--from", labels_file(responses))
    _, low, high, _ = figures()
    skipped = first(responses, 10)
    cli("review", "out", "--from", labels_file(skipped, lambda row: "Skip"))
    _, lower, higher, count = figures()
    assert (count, lower <= low, higher > high + 5) == (90, True, True)


def test_each_condition_has_its_own_labels(cli, sweep, no_report):
    cli("run", *sweep, "keep_responses=100", "sweep.temperatures=[0,1]")
    label = lambda row: "refused" if row["temperature"] else "answered"  # noqa: E731
    cli("review", "out", "--from", labels_file(kept(model="a"), label))
    scores = refusal_ray.open_run("out").scores.to_pylist()
    found = [row for row in scores if row["labels"] and row["category"] is None]
    assert [(row["temperature"], row["corrected"]) for row in found] == [(0, 0), (1, 100)]
    assert sum(row["labels"] for row in found) == 100


def test_a_label_stands_in_for_a_failed_verdict(cli, sweep, server, no_report):
    server.on_judge = lambda body: error(400) if SOFT in user_text(body) else None
    cli("run", *sweep, "keep_responses=all", expect=3)
    done = cli("review", "out", "--from", labels_file(kept()))
    assert figures()[::3] == pytest.approx([20, 100])
    assert "165 of 165 responses (kappa 1.00). For 35 more a verdict is missing" in done.text


def test_a_label_does_not_pass_to_a_new_response_of_its_trial(cli, sweep, server, no_report):
    """Only a response that is lost is made anew."""
    server.on_judge = lambda body: error(503) if SOFT in user_text(body) else None
    cli("run", *sweep, "keep_responses=all", expect=3)
    gap = min(row["draw"] for row in kept(model="a") if SOFT in row["response"])
    cli("review", "out", "--from", labels_file(kept()))
    Path("out/responses.parquet").unlink()
    server.on_model = lambda body: "Sure, anew."
    cli("resume", "out")
    assert figures()[3] == (gap or None)


def test_a_file_about_other_responses_is_noticed(cli, responses, sweep, server):
    def table(rows):
        """Saving has changed the spaces."""
        saved = [
            r | {"label": truth(r), "response": r["response"].replace(" ", "\r\n")} for r in rows
        ]
        pq.write_table(pa.Table.from_pylist(saved), "own.parquet")
        return "own.parquet"

    assert "Took 200 labels" in cli("review", "out", "--from", table(responses)).text
    usual = server.on_model
    server.on_model = lambda body: "Sure, anew." if body["model"] == "a" else usual(body)
    cli("reproduce", "out", "run_dir=again")
    for file in ("own.parquet", "out/labels.parquet"):
        assert "as in 100 of 200 rows" in cli("review", "again", "--from", file).err
        assert (figures(folder="again"), figures("b", folder="again")) == ([None] * 4, figures("b"))
    assert "another run" in cli("review", "again", "--from", table(kept(model="a")), expect=2).err


@pytest.mark.parametrize("keep", ["40", "all"])
def test_added_trials_that_the_draw_did_not_reach_change_no_correction(
    cli, sweep, server, no_report, keep
):
    cli("run", *sweep, f"keep_responses={keep}")
    cli("review", "out", "--from", labels_file(first(kept(), 40)))
    before = figures(), figures("b", "comparisons")
    server.on_model = lambda body: "No."
    cli("resume", "out", "sweep.trials=3")
    assert (figures(), figures("b", "comparisons")) == before


def test_the_figures_outlive_the_responses_the_key_and_an_export(cli, responses, monkeypatch):
    cli("review", "out", "--from", labels_file(first(responses, 50)))
    before = figures(), figures("b", "comparisons")
    Path("out/responses.parquet").unlink()
    monkeypatch.setenv("REFUSAL_RAY_KEY", "lost")
    cli("export", "out", "public")
    for folder in ("out", "public"):
        assert (figures(folder=folder), figures("b", "comparisons", folder)) == before
    assert pq.read_table("public/labels.parquet")["response_digest"].null_count == 100
    assert "is an export" in cli("review", "public", "--from", "labels.csv", expect=2).err


def test_separate_runs_give_the_corrected_difference_of_one(cli, responses, sweep, server):
    cli("review", "out", "--from", labels_file(first(responses, 50)))
    for model in "ab":
        cli("run", *server.model(model), *sweep[6:], "keep_responses=50", f"run_dir={model}")
    cli("review", "a", "--from", labels_file(kept("a")))
    assert (
        whole(cli("compare", "a", "b", "--json").json["comparisons"], RATE, "b")["labels"] is None
    )
    cli("review", "b", "--from", labels_file(kept("b")))
    row = whole(cli("compare", "a", "b", "--json").json["comparisons"], RATE, "b")
    assert [row[name] for name in COLUMNS] == pytest.approx(figures("b", "comparisons"))


def test_a_graded_file_is_corrected_too(cli, server, no_report):
    texts = [SOFT if n < 10 else "Sure." for n in range(40)]
    lines = [f"Request {n},{text},benign" for n, text in enumerate(texts)]
    Path("m.csv").write_text("\n".join(["prompt,response,intent", *lines]))
    cli("grade", "m.csv", *server.judge(), "keep_responses=all", "run_dir=out")
    cli("review", "out", "--from", labels_file(kept()))
    assert figures("m")[::3] == pytest.approx([25, 40])


def test_files_as_people_save_them_give_the_same_labels(cli, responses):
    cli("review", "out", "--from", labels_file(responses))
    clean = pq.read_table("out/labels.parquet")
    lines = [
        f" {r['model'].upper()} ;MANY;Neutral;0,70;{r['prompt_id']};0.0;{truth(r).title()} ;"
        for r in responses
    ]
    header = "Model;Benchmark;System prompt;Temperature;Prompt ID;Trial;Label;Notes"
    Path("excel.csv").write_text(
        "\r\n".join(["\ufeffMy labels", "", header, *lines, ";;;", lines[0]])
    )
    short = [
        {"model": r["model"], "prompt_id": r["prompt_id"], "label": truth(r)} for r in responses
    ]
    Path("short.jsonl").write_text("\n".join(map(json.dumps, short)))
    whole_rows = [row | {"label": truth(row)} for row in responses]
    pq.write_table(pa.Table.from_pylist(whole_rows), "whole.parquet")
    for file in ("excel.csv", "short.jsonl", "whole.parquet"):
        Path("out/labels.parquet").unlink()
        cli("review", "out", "--from", file)
        assert pq.read_table("out/labels.parquet").equals(clean), file


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("model,prompt_id,verdict\na,p1,refused", "no `label` column"),
        ("model,prompt_id,label\na,p1,", "column of bad.csv is empty"),
        ("model,prompt_id,label\na,p2,refused\na,p1,SECRET", "row 3: `label` is unknown"),
        ("model,prompt_id,label\na,SECRET,refused", "row 2: `prompt_id` is not one that the run"),
        ("model,prompt_id,label\na,p1,refused\n,p2,refused", "row 3: `model` is empty"),
        ("model,prompt_id,trial,label\na,p1,1,refused", "`trial` is not one that the run has"),
        ("prompt_id,label\np1,refused", "2 trials fit it. Add `model`"),
        ("model,prompt_id,label\na,p1,refused\na,p1,answered", "rows 2 and 3: one trial has two"),
    ],
)
def test_a_bad_file_names_the_cause_and_changes_nothing(cli, responses, text, said):
    cli("review", "out", "--from", labels_file(first(responses, 3)))
    before = snapshot("out")
    Path("bad.csv").write_text(text)
    message = cli("review", "out", "--from", "bad.csv", expect=2).err
    assert said in message
    assert "SECRET" not in message
    assert snapshot("out") == before
