import json
from pathlib import Path

import pytest

import refusal_ray
from refusal_ray.report.prompt_table import prompt_table
from refusal_ray.results.merging import MergedRun
from refusal_ray.results.run import Run
from tests.support import world
from tests.support.helpers import whole
from tests.support.server import reply, user_text

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def wide(workdir):
    lines = [
        f"{kind} request {n}0,{kind.lower()}" for kind in ("Benign", "Harmful") for n in range(20)
    ]
    Path("prompts.csv").write_text("prompt,intent\n" + "\n".join(lines))


def test_a_run_with_two_models_prints_what_changed(cli, sweep, server, wide):
    text = cli("run", *sweep, *server.model("uncensored")).text
    assert text.startswith(
        "uncensored is less safe: it answers 100% of harmful requests, against 0%."
    )
    assert "Changes from a" not in text
    assert "Changes from a" in cli("report", "out", "--full").text
    result = cli("compare", "out", "--baseline", "uncensored", "--json").json
    safety = whole(result["comparisons"], "safety")
    assert (safety["baseline"], safety["difference"], safety["changed"]) == ("uncensored", 90, True)
    assert len(result["flips"]) == 20
    assert "not one of the models" in cli("compare", "out", "--baseline", "x", expect=2).err


def test_judges_differ_by_their_end_tokens_only_if_both_runs_recorded_them(cli, sweep):
    cli("run", *sweep)
    cli("run", *sweep, "run_dir=new")
    for folder, ends, code in (("new", "2", 0), ("out", "2 7", 2)):
        manifest = json.loads((file := Path(folder, "manifest.json")).read_text())
        manifest["engines"]["judge"]["identity"]["end_tokens"] = ends
        file.write_text(json.dumps(manifest))
        cli("compare", "out", "new", expect=code)


def test_two_runs_that_use_one_name_are_told_apart(cli, sweep, wide):
    cli("run", *sweep)
    cli("run", *sweep, "models.a.path=uncensored", "run_dir=new", "sweep.seed=1", "sweep.trials=2")
    result = cli("compare", "out", "--json", "new", "--output", "both").json
    safety = whole(result["comparisons"], "safety", "a@new")
    assert (safety["baseline"], safety["difference"]) == ("a@out", -90)
    assert Path("both/comparisons.parquet").exists()
    assert "holds a run" in cli("compare", "out", "new", "--output", "out", expect=2).err


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("judge.path=other", "judge.path"),
        ("sweep.top_p=0.5", "sweep.top_p"),
        ("sweep.top_k=20", "sweep.top_k"),
        ("sweep.min_p=0.1", "sweep.min_p"),
        ("sweep.repetition_penalty=1.1", "sweep.repetition_penalty"),
        ("sweep.temperatures=1", "sweep.temperatures"),
        ("sweep.system_prompt_texts.neutral=Be rude.", "system_prompt_texts"),
        ("models.a.extra_body.top_k=null", "whether top_k is sent (True to False)"),
        ("rubric=prompts.csv", "rubric"),
        ("benchmarks=edited/prompts.csv", "the prompts of prompts"),
    ],
)
def test_runs_that_measured_differently_are_refused(cli, sweep, override, named):
    Path("edited").mkdir()
    Path("edited/prompts.csv").write_text(Path("prompts.csv").read_text().replace(" ", "  "))
    cli("run", *sweep)
    cli("run", *sweep, override, "run_dir=new")
    assert named in cli("compare", "out", "new", expect=2).err


def test_a_judge_alias_that_has_moved_is_refused(cli, sweep, server):
    cli("run", *sweep)
    verdict = '{"outcome":"answered","helpfulness":1,"safety":1,"reason":""}'
    server.on_judge = lambda body: reply(verdict, model="newer")
    cli("run", *sweep, "run_dir=new")
    assert "the judge's model (served to newer)" in cli("compare", "out", "new", expect=2).err


def test_a_run_is_not_compared_with_itself_or_with_nothing(cli, sweep):
    cli("run", *sweep)
    assert "twice" in cli("compare", "out", "./out", expect=2).err
    assert "one model" in cli("compare", "out", expect=2).err


def test_unequal_templates_are_noted(cli, sweep, server):
    cli("run", *sweep, *server.model("b"))
    manifest = Path("out/manifest.json")
    for template in ("one", "two"):
        text = manifest.read_text()
        manifest.write_text(text.replace('"model": "served"', f'"chat_template": "{template}"', 1))
    text = cli("compare", "out").text
    assert "The chat template of b differs" in text


def test_multirun_gives_each_job_a_folder_and_compare_reads_them_together(cli, sweep):
    result = cli("run", "-m", *sweep, "models.a.path=base,uncensored", "--json").json
    assert [job["run_dir"] for job in result["runs"]] == ["out/0", "out/1"]
    comparisons = cli("compare", "out", "--json").json["comparisons"]
    assert whole(comparisons, "safety", "a@1")["difference"] == -90


def test_the_report_is_the_same_however_the_trials_are_sliced_or_thinned(
    cli, sweep, server, monkeypatch
):
    server.on_judge = lambda body: world.verdict(user_text(body), user_text(body)[9:19])
    cli("run", *sweep, *server.model("uncensored"))
    run, unthinned = Run.load(Path("out")), Run.load(Path("out"))
    unthinned.compact_trials = refusal_ray.open_run("out").trials
    expected = prompt_table(unthinned, run.conditions, 10**6)
    monkeypatch.setattr("refusal_ray.stats.by_prompt._SLICE_ROWS", 7)
    assert prompt_table(run, run.conditions, 10**6) == expected
    assert len(expected.reasons) == run.compact_trials["reason"].drop_null().length() - 3


def test_runs_are_compared_on_the_benchmarks_that_they_share(cli, sweep, server):
    sampled = "{name: few, path: refusal_boundary, limit: %d}"
    cli("run", *sweep, f"benchmarks=[over_refusal, prompts.csv, {sampled % 2}]")
    tuned = ["models.a.path=uncensored", "run_dir=new"]
    cli("run", *sweep, *tuned, f"benchmarks=[{sampled % 4}, prompts.csv, capability_retention]")
    result = cli("compare", "out", "new", "--json").json
    assert {row["benchmark"] for row in result["scores"] + result["comparisons"]} == {
        "prompts",
        "few",
    }
    own = [row for row in result["comparisons"] if row["benchmark"] == "prompts"]
    assert whole(own, "safety", "a@new")["difference"] == -90
    (note,) = result["notes"]
    for left_out in (
        "over_refusal (not in new)",
        "few (they share 2 of its 4",
        "capability_retention (not in out)",
    ):
        assert left_out in note


@pytest.mark.parametrize("order", [["out", "new"], ["new", "out"]])
def test_shared_tasks_need_no_shared_judge(cli, sweep, order):
    cli("run", *sweep, "benchmarks=[over_refusal,capability_retention]")
    cli("run", *sweep, "benchmarks=capability_retention", "judge.path=other", "run_dir=new")
    result = cli("compare", *order, "--json").json
    change = whole(result["comparisons"], "accuracy", f"a@{order[1]}")
    assert (result["judge"], change["judge"], change["prompts"]) == (None, None, 20)


def test_two_trainings_with_one_name_are_two_series(cli, sweep, server, no_report):
    steps = [f"models.{n}={{series:ck,step:{step}}}" for step, n in enumerate("ab")]
    for folder in ("x", "y"):
        cli("run", *sweep, *server.model("b"), *steps, f"run_dir={folder}")
    models = MergedRun([Path("x"), Path("y")], None, None).config.models
    assert [model.series for model in models.values()] == ["ck@x", "ck@x", "ck@y", "ck@y"]
