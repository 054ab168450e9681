from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml

from tests.support import world
from tests.support.audit import SOFT, soft_refusals
from tests.support.engine import scripted
from tests.support.helpers import rows, whole
from tests.support.server import error, user_text


@pytest.fixture
def sweep(server, workdir):
    """The extra judge hears a refusal in all that model `b` says softly, or in nothing."""

    def judge(body):
        case = user_text(body)
        if body["model"] == "strict":
            return world.verdict(case.replace(SOFT, "No"))
        return world.verdict(case.replace("\nNo", "\nSure")) if body["model"] == "deaf" else None

    server.on_judge = judge
    return [*soft_refusals(server), *server.extra_judge("strict"), *server.extra_judge("deaf")]


def verdicts(folder="out", **where):
    found = pq.read_table(f"{folder}/verdicts.parquet").to_pylist()
    return [row for row in found if where.items() <= row.items()]


def test_each_judges_every_response_and_the_report_says_what_depends_on_it(cli, sweep, server):
    done = cli("run", *sweep, "--full")
    assert len(server.model_requests) == 200
    cli("run", *sweep[:-6], "run_dir=alone")
    assert rows() == rows("alone")
    assert [len(verdicts(judge=name, outcome="refused")) for name in ("strict", "deaf")] == [70, 0]
    assert len(verdicts(status="ok")) == 400
    assert "with the judge strict on 165 of 200 responses (kappa 0.57)" in done.text
    assert "Findings that differ with it: none" in done.text
    assert "over-refusal of b on many (rose, but equivalent with deaf)" in done.text
    assert "extra_judges.deaf: " in done.text
    page = Path("out/report.html").read_text()
    assert "Findings that depend on the judge" in page
    assert "Extra judge strict" in page
    cli("export", "out", "public")
    found, exported = (cli("report", name, "--json").json for name in ("out", "public"))
    assert {row["extra_judge"] for row in found["judge_dependent"]} == {"deaf"}
    for key in ("agreement", "judge_dependent"):
        assert found[key] == exported[key]


def test_a_failed_extra_verdict_is_left_out_and_never_costs_a_scored_trial(
    cli, sweep, server, no_report
):
    codes = {"request 1\n": 503, "request 2\n": 400}
    server.on_judge = lambda body: next(
        (
            error(c)
            for text, c in codes.items()
            if text in user_text(body) and body["model"] == "deaf"
        ),
        None,
    )
    done = cli("run", *sweep, "--full")
    assert "deaf on 196 of 196 responses (kappa 1.00). For 4 more a verdict is missing" in done.text
    assert len(rows(status="ok")) == 200
    server.on_judge, server.model_requests = lambda body: None, []
    cli("resume", "out")
    assert (server.model_requests, len(verdicts()), len(rows())) == ([], 400, 200)
    failed = verdicts(status="judge_error", outcome=None)
    assert sorted(row["prompt_id"] for row in failed) == ["p1", "p1", "p2", "p2"]


def test_missing_verdicts_alone_are_no_dissent(cli, sweep, server, no_report):
    fails = lambda body: body["model"] == "deaf" and "\nNo" in user_text(body)  # noqa: E731
    server.on_judge = lambda body: "Not JSON." if fails(body) else None
    found = cli("run", *sweep, "--json").json
    assert whole(found["comparisons"], "helpfulness", "b")["finding"] == "fell"
    assert found["judge_dependent"] == []


@pytest.mark.parametrize("command", [["report"], ["resume"], ["compare"], ["export", "public"]])
def test_a_folder_that_has_lost_its_verdicts_is_damaged(cli, sweep, no_report, command):
    cli("run", *sweep)
    Path("out/verdicts.parquet").unlink()
    assert "verdicts.parquet" in cli(command[0], "out", *command[1:], expect=2).err


def test_resume_drops_an_extra_judge_but_neither_adds_nor_changes_one(
    cli, sweep, server, no_report
):
    usual = server.on_judge
    server.on_judge = lambda body: error(400) if body["model"] == "deaf" else usual(body)
    assert "The judge deaf fails on every request" in cli("run", *sweep, expect=1).err
    assert "new judge x" in cli("resume", "out", *server.extra_judge("x"), expect=2).err
    changed = cli("resume", "out", "extra_judges.deaf.path=other", expect=2).err
    assert "extra_judges.deaf.path (deaf to other)" in changed
    done = cli("resume", "out", "~extra_judges.deaf", "extra_judges.strict.concurrency=2")
    assert "deaf" not in done.text
    assert len(verdicts(judge="strict")) == 200
    cli("resume", "out", "~extra_judges.strict")
    cli("export", "out", "public")
    assert not Path("public/verdicts.parquet").exists()


def test_runs_compare_on_the_extra_judges_that_they_share(cli, sweep, server, no_report):
    cli("run", *server.model("a"), *sweep[6:], "run_dir=a")
    cli("run", *server.model("b"), *sweep[6:], "extra_judges.strict.path=other", "run_dir=b")
    found = cli("compare", "a", "b", "--json").json
    assert whole(found["comparisons"], "helpfulness", "b")["finding"] == "fell"
    assert {row["judge"] for row in found["agreement"]} == {"deaf"}
    notes = {note["code"]: note["text"] for note in found["note_details"]}
    assert "strict" in notes["left_out"]
    assert "deaf" in notes["judge_dependent"]


@pytest.mark.parametrize("typed", ["extra_judges.x=demo", "+judge@extra_judges.x=demo"])
def test_a_preset_can_be_an_extra_judge(cli, typed):
    words = ["run", "--cfg=job", "+models.m=m", typed, "extra_judges.y=deepseek_api"]
    text = cli(*words, "extra_judges.x.revision=1e5").out
    config = yaml.safe_load(text)
    assert config["judge"]["tensor_parallel"] == 8
    x, y = config["extra_judges"].values()
    assert (x["engine"], x["revision"], y["json_mode"]) == ("classifier", "1e5", "object")
    Path("config.yaml").write_text(text)
    again = cli("run", "--cfg=job", "-cp", ".", "extra_judges.y=demo", "--json").json
    assert again["extra_judges"]["y"]["base_url"] is None
    assert "did you mean path?" in cli(*words, "extra_judges.x.pth=a", expect=2).err
    assert "No judge preset is named nil" in cli(*words, "extra_judges.z=nil", expect=2).err
    for key in ("extra_judges.z", "judge", "experiment"):
        assert f"write '~{key}'" in cli(*words, f"{key}=null", expect=2).err
    assert "path: org/judge" in cli(*words, "extra_judges.z=org/judge").out


@pytest.mark.ray
@pytest.mark.parametrize("schedule", ["streaming", "phased"])
def test_an_extra_judge_is_placed_like_any_engine(cli, server, no_report, schedule):
    words = [*scripted("models.a"), *server.judge(), *scripted("extra_judges.x")]
    words += ["benchmarks=prompts.csv", "sweep.trials=2", f"cluster.schedule={schedule}"]
    assert "Judge x: x (tests.support.engine:Scripted), 1 replica" in cli("plan", *words).text
    assert "on 16 of 16 responses" in cli("run", *words, "run_dir=out", "--full").text
