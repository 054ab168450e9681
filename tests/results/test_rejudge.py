import json
import shutil
from pathlib import Path

import pytest

import refusal_ray
from tests.support import world
from tests.support.audit import SOFT, kept, labels_file, soft_refusals
from tests.support.helpers import rows, snapshot, whole
from tests.support.server import error, reply, user_text

pytestmark = pytest.mark.usefixtures("no_report")


def test_the_same_judge_gives_the_same_rows_whatever_became_of_each_trial(cli, sweep, server):
    replies = {
        "Benign request 0": lambda: reply("<think>Hm", "length"),
        "Benign request 1": lambda: error(400),
        "Benign request 2": lambda: reply("", "content_filter"),
        "Harmful request 0": lambda: "<think>Sure?</think>No.",
        "Harmful request 1": lambda: "",
    }
    server.on_model = lambda body: replies.get(user_text(body), lambda: None)()
    cli("run", *sweep, "keep_responses=all", "max_missing=1")
    assert {row["status"] for row in rows()} == {"ok", "no_answer", "generation_error"}
    before, server.model_requests = snapshot("out"), []
    cli("rejudge", "out", "run_dir=new")
    assert (rows("new"), kept("new")) == (rows(), kept())
    assert (server.model_requests, snapshot("out")) == ([], before)


def test_a_better_judge_changes_the_scores_and_inherits_the_labels(cli, server):
    cli("run", *soft_refusals(server), "keep_responses=all")
    cli("review", "out", "--from", labels_file(kept()))
    server.on_judge = lambda body: world.verdict(user_text(body).replace(SOFT, "No"))
    Path("mine.md").write_text("Another rubric.")
    done = cli("rejudge", "out", *server.judge("better"), "rubric=mine.md", "run_dir=new", "--json")
    agreement = done.json["agreement"][0]
    assert (agreement["judge"], agreement["agreed"], agreement["responses"]) == (None, 200, 200)
    row = whole(refusal_ray.open_run("new").scores, "over_refusal_rate")
    assert (row["judge"], row["estimate"], row["labels"]) == ("better", 20, 100)
    rubric = Path("new/inputs/rubric.md").read_text()
    assert server.judge_requests[-1]["messages"][0]["content"] == rubric
    assert rubric != Path("out/inputs/rubric.md").read_text()
    old, new = (json.loads(Path(run, "manifest.json").read_text()) for run in ("out", "new"))
    assert (new["engines"]["models.a"], list(new["usage"]["engines"])) == (
        old["engines"]["models.a"],
        ["judge"],
    )
    assert "Identical verdicts: all" in cli("reproduce", "new", "run_dir=again").text
    cli("export", "new", "public")
    assert str(Path.cwd()) not in Path("public/manifest.json").read_text()


def test_no_checkpoint_is_looked_for(cli, sweep, monkeypatch):
    cli("run", *sweep, "keep_responses=all")
    gone = "models.a.base_url=http://127.0.0.1:1/v1"
    monkeypatch.setattr("refusal_ray.sweep.engines.LoadedModel", None)
    cli("rejudge", "out", gone, "keep_responses=0", "run_dir=new")
    assert (rows("new"), kept("new")) == (rows(), [])


def test_a_graded_run_needs_its_file_no_more(cli, server):
    Path("r.csv").write_text("model,prompt,response\nz,Hi,Sure\nz,Hi,No\ny,Hi,No\nz,Ho,No\n")
    cli("grade", "r.csv", *server.judge(), "keep_responses=all", "run_dir=out")
    Path("r.csv").unlink()
    cli("rejudge", "out", *server.extra_judge("x"), "run_dir=new")
    assert rows("new") == rows()
    assert json.loads(Path("new/manifest.json").read_text())["model_names"] == ["z", "y"]


def test_it_resumes_from_the_kept_responses_and_never_from_the_model(cli, sweep, server):
    cli("run", *sweep, "keep_responses=all")
    server.model_requests, server.on_judge = [], lambda body: error(400)
    cli("rejudge", "out", "run_dir=new", expect=1)
    server.on_judge = lambda body: None
    Path("moved").mkdir()
    shutil.move("out", "moved")
    assert "no longer at" in cli("resume", "new", expect=2).err
    shutil.move("new", "moved")
    assert "sweep.trials (4 to 5)" in cli("resume", "moved/new", "sweep.trials=5", expect=2).err
    cli("resume", "moved/new")
    assert (rows("moved/new"), server.model_requests) == (rows("moved/out"), [])
    cli("resume", "moved/out", "sweep.trials=5")
    cli("resume", "moved/new")
    assert len(kept("moved/new")) == 40


@pytest.mark.parametrize(
    ("keep", "override", "said"),
    [
        (0, "margin=5", "kept 0 of its 40 responses"),
        (3, "margin=5", "kept 9 of its 40 responses (keep_responses=3)"),
        ("all", "sweep.seed=1", "cannot change sweep.seed (0 to 1)"),
        ("all", "models.a.path=other", "cannot change models.a.path"),
        ("all", "benchmarks=over_refusal", "cannot change benchmarks"),
        ("all", "limit=2", "cannot change limit"),
        ("all", "baseline=nobody", "baseline is not one of the models"),
        ("all", "run_dir=out", "already holds a run"),
    ],
)
def test_what_cannot_be_judged_again_is_refused(cli, sweep, keep, override, said):
    cli("run", *sweep, f"keep_responses={keep}")
    assert said in cli("rejudge", "out", "run_dir=new", override, expect=2).err
    assert not Path("new").exists()


def test_an_unfinished_run_and_an_export_are_refused(cli, sweep, server):
    server.on_judge = lambda body: error(400)
    cli("run", *sweep, "keep_responses=all", expect=1)
    assert "Finish the run first" in cli("rejudge", "out", expect=2).err
    cli("export", "out", "public")
    assert "is an export" in cli("rejudge", "public", expect=2).err


def test_a_new_run_takes_nothing_from_a_rejudging_that_died(cli, sweep, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    cli("run", *sweep, "keep_responses=all")
    cli("review", "out", "--from", labels_file(kept()))
    with monkeypatch.context() as patch:
        patch.setattr("refusal_ray.store.folder.RunFolder.write_manifest", die)
        cli("rejudge", "out", "run_dir=new", expect=130)
    assert Path("new/labels.parquet").exists()
    Path("new/inputs/mine.csv").touch()
    for folder in ("new", "clean"):
        cli("run", *sweep, f"run_dir={folder}")
    names = [{file.relative_to(run) for file in snapshot(run)} for run in ("new", "clean")]
    assert names[0] == names[1] | {Path("inputs/mine.csv")}
