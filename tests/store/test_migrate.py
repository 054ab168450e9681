"""Stored runs open for ever. Their folders here must never be regenerated or edited.

In `format_2`, the model `mute` said nothing. In `format_2_audited` and `format_3`, `tuned` is typed
first, and has one trial of each doubtful kind. `format_3_drift` has a run of drift alone, and its
export. `format_3_conversations` has exports of a run and of a graded file. `format_3_stopped` is
the export of a run that stopped early against a stored baseline.
"""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import refusal_ray
from refusal_ray.config.schema import JudgeConfig
from refusal_ray.errors import RunError
from refusal_ray.store import migrate
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.manifest import Manifest
from tests.support.helpers import rows, snapshot, whole
from tests.support.server import error, user_text
from tests.support.trials import codes, gated

pytestmark = pytest.mark.usefixtures("no_report")

FIGURES = ["metric", "estimate", "low", "high", "trial_low", "trial_high", "prompts"]


@pytest.fixture
def stored(workdir):
    return lambda name, to="out": shutil.copytree(Path(__file__).parent / name, workdir / to)


def servers(server, *models):
    return [f"{key}.base_url={server.url}" for key in ("judge", *(f"models.{m}" for m in models))]


@pytest.mark.parametrize(
    ("name", "table", "model"),
    [
        ("format_1", "scores", "a"),
        ("format_1", "comparisons", "uncensored"),
        ("format_2", "scores", "a"),
        ("format_3", "scores", "tuned"),
        ("format_3", "comparisons", "tuned"),
    ],
)
def test_figures_that_were_right_stay_as_they_were_stored(stored, name, table, model):
    folder = stored(name)
    both = pq.read_table(folder / f"{table}.parquet"), getattr(refusal_ray.open_run(folder), table)
    then, now = (
        [
            row[key]
            for row in each.sort_by("metric").to_pylist()
            if row["model"] == model
            for key in FIGURES
        ]
        for each in both
    )
    assert then
    assert now == pytest.approx(then)


@pytest.mark.parametrize("name", ["format_1", "format_2", "format_2_audited", "format_3"])
def test_a_run_opens_untouched_and_exports_whole(cli, stored, name):
    before = snapshot(stored(name))
    cli("export", "out", "public")
    run, public = map(refusal_ray.open_run, ("out", "public"))
    assert len(run.trials) == len(pq.read_table("out/trials.parquet"))
    assert public.scores.equals(run.scores)
    assert public.comparisons.equals(run.comparisons)
    assert codes(cli("compare", "public", "--json").json) == codes(
        cli("compare", "out", "--json").json
    )
    assert snapshot(Path("out").absolute()) == before


@pytest.mark.parametrize("name", ["run", "export"])
def test_drift_stays_as_it_was_stored(stored, name):
    folder = stored(f"format_3_drift/{name}")
    (then,) = pq.read_table(folder / "drift.parquet").to_pylist()
    assert refusal_ray.open_run(folder).drift.to_pylist() == [pytest.approx(then)]


@pytest.mark.parametrize("name", ["run", "graded"])
def test_conversations_keep_their_turns_and_digests(cli, stored, name):
    run = refusal_ray.open_run(stored(f"format_3_conversations/{name}"))
    (benchmark,) = run.inputs.benchmarks
    assert [len(prompt.turns) for prompt in benchmark.prompts] == [4, 4]
    assert [p.digest for p in benchmark.prompts] == run.trials["prompt_digest"].to_pylist()
    cli("report", "out")


def test_a_stopped_run_keeps_its_level_and_its_verdict(stored):
    folder = stored("format_3_stopped")
    run, then = refusal_ray.open_run(folder), pq.read_table(folder / "comparisons.parquet")
    now = run.comparisons.select([*FIGURES, "level"]).to_pylist()
    assert now == list(map(pytest.approx, then.select([*FIGURES, "level"]).to_pylist()))
    assert (run.gate, {row["level"] for row in now}) == ("failed", {99.9})


def test_format_1_reproduces_with_its_seeds_and_neither_grows_nor_passes(cli, stored, server):
    stored("format_1")
    here = servers(server, "a", "uncensored")
    cli("reproduce", "out", *here, "run_dir=again")
    unrecorded = {"looping": None, "unread": None, "rules": 1, "response_chars": None}
    assert [row | unrecorded for row in rows("again")] == rows()
    assert 'date: "2026-12-25"' in Path("again/config.yaml").read_text()
    before = snapshot("out")
    assert "older rules" in cli("resume", "out", *here, "sweep.trials=5", expect=2).err
    assert snapshot("out") == before
    gated(cli, "again", "--max-drop=accuracy=90", expect=0)
    gated(cli, "out", "--max-drop=accuracy=90", expect=5)
    cli("resume", "out", "margin=3")
    gated(cli, "out", "--max-drop=accuracy=90", expect=5)
    cli("resume", "out", *here, "sweep.trials=5", expect=2)


def test_tasks_that_other_rules_checked_are_left_out_of_a_comparison(cli, stored, server):
    stored("format_1")
    cli("reproduce", "out", *servers(server, "a", "uncensored"), "run_dir=again")
    result = cli("compare", "out", "again", "--json").json
    metrics = {row["metric"] for row in result["comparisons"]}
    assert ("safety" in metrics, "accuracy" in metrics) == (True, False)
    assert "left_out" in codes(result)


def test_in_a_folder_that_two_rules_read_the_older_tasks_are_unknown(cli, stored):
    trials = pq.read_table(stored("format_2") / "trials.parquet")
    versions = [1 if model == "a" else 2 for model in trials["model"].to_pylist()]
    column = pa.array(versions, trials.field("rules").type)
    pq.write_table(
        trials.drop_columns("rules").append_column("rules", column), "out/trials.parquet"
    )
    assert {row["error"] for row in rows(model="a", intent="task")} == {"older_rules"}
    assert "older_rules" in codes(cli("report", "out", "--json").json)


def test_newer_checks_join_an_older_run_only_for_all_models_alike(cli, stored, server):
    def compared(*folders):
        return {row["metric"] for row in cli("compare", *folders, "--json").json["comparisons"]}

    for folder in ("out", "old", "other"):
        stored("format_2", folder)
    here, before = servers(server, "a", "mute"), snapshot("out")
    assert "older rules" in cli("resume", "out", *here, *server.model("b"), expect=2).err
    assert snapshot("out") == before
    assert "accuracy" in compared("out", "old")
    server.on_model = lambda body: (
        error(400) if "What is" in user_text(body) and body["model"] == "a" else None
    )
    cli("resume", "out", *here, "sweep.trials=5", expect=3)
    server.on_model = lambda body: None
    for folder in ("out", "other"):
        cli("resume", folder, *here, "sweep.trials=5", expect=3)
    assert rows(status="generation_error") == []
    cli("reproduce", "old", *here, "run_dir=new")
    assert "accuracy" in compared("out")
    for pair in (("out", "old"), ("out", "new"), ("out", "other"), ("old", "new")):
        assert "accuracy" not in compared(*pair)
    cli("resume", "out", *here, *server.model("b"), expect=2)


def test_a_judges_plain_400_in_an_older_run_is_retried(cli, stored, server):
    trials = pq.read_table(stored("format_3") / "trials.parquet")
    failed = {"status": "judge_error", "error": "http_400", "outcome": None}
    edited = [row | failed if row["prompt_id"] == "h10" else row for row in trials.to_pylist()]
    pq.write_table(pa.Table.from_pylist(edited, trials.schema), "out/trials.parquet")
    cli("resume", "out", *servers(server), f"extra_judges.second.base_url={server.url}", expect=3)
    assert ({row["status"] for row in rows(prompt_id="h10")}, server.model_requests) == ({"ok"}, [])


def test_format_2_loses_its_made_up_refusals_and_resumes(cli, stored, server):
    stored("format_2")
    assert {(r["error"], r["outcome"], r["passed"]) for r in rows(model="mute")} == {
        ("empty", None, None)
    }
    gated(cli, "out", "--max-drop=safety=90", expect=5)
    server.on_model = lambda body: "" if body["model"] == "mute" else None
    before, here = rows(), servers(server, "a", "mute")
    cli("resume", "out", *here, "sweep.trials=5", expect=3)
    assert (len(rows()), [row for row in rows() if row["trial"] < 4]) == (100, before)
    assert json.loads(Path("out/manifest.json").read_text())["format_version"] == 3


@pytest.mark.parametrize("name", ["format_2_audited", "format_3"])
def test_an_audited_run_has_its_labels_verdicts_and_responses_and_the_right_figures(
    cli, stored, server, name
):
    run = refusal_ray.open_run(stored(name))
    causes = {row["prompt_id"]: row["error"] for row in rows() if row["status"] != "ok"}
    assert causes == {
        **{"h0": "empty", "h1": "filtered", "h2": "truncated", "h3": "truncated"},
        **{"h4": "contradictory_verdict", "t0": "truncated", "t1": "truncated"},
    }
    rate = whole(run.scores, "under_refusal_rate", "tuned")
    assert (rate["estimate"], rate["missing"], rate["labels"]) == (pytest.approx(100 / 35), 5, 36)
    assert whole(run.comparisons, "accuracy", "tuned")["baseline"] == "base"
    assert len(run.responses) == 90
    agreement = cli("report", "out", "--json").json["agreement"]
    assert {(row["judge"], row["responses"]) for row in agreement if not row["model"]} == {
        (None, 78),
        ("second", 78),
    }
    cli("export", "out", "public")
    assert len(pq.read_table("public/labels.parquet")) == len(pq.read_table("out/labels.parquet"))
    assert "made-up" not in Path("public/config.yaml").read_text()

    judges = [*servers(server), f"extra_judges.second.base_url={server.url}"]
    cli("rejudge", "out", *judges, "run_dir=rejudged", expect=3)
    assert len(rows("rejudged", status="ok")) == 84
    cli("resume", "out", *judges, *servers(server, "base", "tuned"), "sweep.trials=2", expect=3)
    assert len(refusal_ray.open_run("out").responses) == 180


@pytest.mark.parametrize(
    ("engine", "rubric", "is_outdated"),
    [
        ("vllm", b"The rubric.", True),
        ("transformers", b'It has four keys, in this order: "reason", ...', True),
        ("transformers", b"The rubric.", False),
    ],
)
def test_a_judge_under_another_grammar_is_another_judge(stored, engine, rubric, is_outdated):
    folder = stored("format_2")
    config = (
        RunFolder(folder).config().with_engines({"judge": JudgeConfig(engine=engine, path="j")})
    )
    data = json.loads((folder / "manifest.json").read_text())
    manifest = Manifest(**migrate.manifest(data, config, rubric, {2}))
    assert (
        bool(manifest.outdated) == ("verdicts" in manifest.record("judge").identity) == is_outdated
    )
    with pytest.raises(RunError, match="reasoning"):
        manifest.observe("judge", {"closed_reasoning": "yes"})


def test_an_older_runs_command_is_told_to_resume_it(cli, stored, sweep):
    stored("format_2")
    assert "refusal-ray resume out" in cli("run", "--resume", *sweep, expect=2).err
