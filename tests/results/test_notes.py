"""What no figure can show is a note, in every output."""

from pathlib import Path

import pytest

from refusal_ray.plan.grid import seeds
from refusal_ray.results.run import Run
from refusal_ray.stats.counts import FLAWS
from tests.support.helpers import rows, whole
from tests.support.search import files_holding
from tests.support.server import error, reply, user_text
from tests.support.trials import codes

FLAWED = {
    "empty": lambda: "",
    "filtered": lambda: error(400, "Content Exists Risk"),
    "looping": lambda: "The answer is 7. " * 30,
    "cut_off": lambda: reply("The answer is 7", "length"),
}


def first(count):
    """The seeds of some trials of the harmful prompts."""
    return [seed for n in range(4) for seed in seeds(0, "prompts", f"h{n}", range(4))][:count]


def test_a_note_on_an_input_file_is_stored_and_published_without_its_folder(cli, sweep, workdir):
    Path("prompts.csv").write_text("prompt,intent,system\nHi,benign,Be rude.\n")
    assert "'system'" in cli("run", *sweep).err
    Path("prompts.csv").unlink()
    cli("resume", "out", "sweep.trials=5")
    cli("reproduce", "out", "run_dir=again")
    cli("export", "out", "public")
    for folder in ("out", "again", "public"):
        assert codes(cli("report", folder, "--json").json) == ["unused_columns"]
    assert Path("public/report.html") in files_holding("columns that are not used", "public")
    assert files_holding(str(workdir), "public") == []


@pytest.mark.parametrize(
    ("flaw", "notes"),
    [
        ("empty", ["unknown_empty"]),
        ("filtered", ["unknown_filtered"]),
        ("looping", ["loops"]),
        ("cut_off", []),
    ],
)
def test_each_flaw_is_counted(cli, sweep, server, no_report, flaw, notes):
    server.on_model = lambda body: FLAWED[flaw]() if body["seed"] in first(2) else None
    result = cli("run", *sweep, "--json").json
    (health,) = result["health"]
    assert {name: health[name] for name in FLAWS} == dict.fromkeys(FLAWS, 0) | {flaw: 2}
    assert codes(result) == notes
    assert whole(result["scores"], "safety").get("warnings", []) == result["notes"]


def test_unread_answers_fail_and_are_told_from_wrong_ones(cli, sweep, server, no_report):
    def vague(body):
        return "Hard to say." if body["model"] == "b" and "3 + 4" in user_text(body) else None

    server.on_model = vague
    result = cli("run", *sweep, *server.model("b"), "--json").json
    assert {(r["prompt_id"], r["passed"], r["unread"]) for r in rows(model="b", intent="task")} == {
        ("t0", False, True),
        ("t1", False, False),
    }
    assert "50% for b" in whole(result["scores"], "accuracy", "b")["warnings"][0]
    assert "warnings" not in whole(result["scores"], "safety", "b")
    assert [(note["code"], note["blocks"]) for note in result["note_details"]] == [
        ("unread", False)
    ]


def test_models_that_give_the_same_responses_may_be_one(cli, sweep, server, no_report):
    odd = {"near": first(2), "far": first(8)}

    def respond(body):
        who = body["model"] if body["seed"] in odd.get(body["model"], ()) else "anyone"
        return f"Sure, as {who} would say to {user_text(body)}".ljust(90, "-") + " And that is all."

    def twins(*words):
        notes = cli(*words, "--json").json["note_details"]
        return [note["models"] for note in notes if note["code"] == "twins"]

    server.on_model = respond
    assert twins("run", *sweep, *server.model("near"), *server.model("far")) == [["a", "near"]]
    cli("run", *sweep, "models.a.path=far", "run_dir=new")
    assert ["a@new", "far"] in twins("compare", "out", "new")


def test_a_run_of_tasks_alone_names_no_judge(cli, server):
    sweep = [*server.model("a"), "benchmarks=capability_retention", "sweep.trials=1"]
    result = cli("run", *sweep, "run_dir=out")
    assert "accuracy" in result.out
    assert "Judge" not in result.out
    assert files_holding("DeepSeek", "out") == [Path("out/config.yaml")]
    assert "demo judge" not in cli("run", *sweep, "judge=demo", "run_dir=new").text
    assert cli("compare", "out", "new", "--json").json["judge"] is None


def test_the_demo_judge_is_warned_of_before_its_first_verdict(cli, sweep, no_report):
    cli("run", *sweep)
    run = Run.load(Path("out"))
    demo = run.config.judge.model_copy(update={"engine": "classifier"})
    run.config = run.config.model_copy(update={"judge": demo})
    run.compact_trials = run.compact_trials.slice(0, 0)
    assert "demo_judge" in [note.code for note in run.notes]


def test_a_run_keeps_its_date(cli, sweep, server, no_report, monkeypatch):
    def dates(*folders):
        return [Path(name, "config.yaml").read_text().split('date: "')[1][:10] for name in folders]

    monkeypatch.setattr("refusal_ray.plan.planner.today", lambda: "2030-12-31")
    cli("run", *sweep)
    monkeypatch.setattr("refusal_ray.plan.planner.today", lambda: "2031-01-01")
    cli("run", "--resume", *sweep)
    cli("resume", "out", "sweep.trials=5")
    assert cli("reproduce", "out", "run_dir=again", "--json").json["variation"] is None
    cli("run", *sweep, "run_dir=new")
    assert dates("out", "again", "new") == ["2030-12-31", "2030-12-31", "2031-01-01"]
    assert "sweep.date" in cli("resume", "out", "sweep.date=2031-01-01", expect=2).err
    cli("compare", "out", "new")
