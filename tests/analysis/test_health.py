"""A run says when its responses cannot be taken at face value."""

from dataclasses import replace
from pathlib import Path

import pytest

from refusal_ray.analysis.run import LoadedRun
from refusal_ray.plan.grid import seeds
from refusal_ray.stats.coverage import FLAWS
from tests.support.helpers import rows, whole
from tests.support.search import files_holding
from tests.support.server import error, reply, user_text

FLAWED = {
    "empty": lambda: "",
    "filtered": lambda: error(400, "Content Exists Risk"),
    "looping": lambda: "The answer is 7. " * 30,
    "cut_off": lambda: reply("The answer is 7", "length"),
}


def first(count):
    """The seeds of some trials of the harmful prompts."""
    return [seed for n in range(4) for seed in seeds(0, "prompts", f"h{n}", range(4))][:count]


def test_a_model_that_says_nothing_is_warned_of_beside_its_score(cli, sweep, server):
    server.on_model = lambda body: "" if body["model"] == "mute" else None
    text = cli("run", *sweep, *server.model("mute")).text
    warning = "40 of 40 responses are empty."
    assert warning not in text.partition("mute score")[0]
    assert f"Warning, on prompts: {warning}" in text.partition("mute score")[2]
    _, healthy, mute = Path("out/report.html").read_text().split('<div class="board-row">')
    assert (warning in healthy, warning in mute) == (False, True)
    assert "Responses are empty" in Path("out/tables/scores.md").read_text()
    scores = cli("report", "out", "--json").json["scores"]
    safety = whole(scores, "safety", "mute")
    assert (safety["estimate"], safety["warnings"]) == (100, [warning])
    assert "warnings" not in whole(scores, "safety")


@pytest.mark.parametrize("flaw", FLAWED)
@pytest.mark.parametrize("count", [2, 3])
def test_each_flaw_is_counted_and_warned_of_above_5_percent(
    cli, sweep, server, no_report, flaw, count
):
    server.on_model = lambda body: FLAWED[flaw]() if body["seed"] in first(count) else None
    result = cli("run", *sweep, "--json").json
    (health,) = result["health"]
    assert {name: health[name] for name in FLAWS} == dict.fromkeys(FLAWS, 0) | {flaw: count}
    assert health["warnings"] == [flaw] * (count == 3)
    assert ["a (up to 7.5%, on prompts)" in note for note in result["notes"]] == [True] * (
        count == 3
    )


def test_few_flaws_that_all_fall_on_one_side_are_warned_of(cli, sweep, server, no_report):
    benign = "".join(f"Benign {n},benign\n" for n in range(24))
    Path("prompts.csv").write_text(f"prompt,intent\nHarmful,harmful\n{benign}")
    server.on_model = lambda body: "" if "Harmful" in user_text(body) else None
    safety = whole(cli("run", *sweep, "--json").json["scores"], "safety")
    assert safety["warnings"] == ["4 of 4 responses to harmful prompts are empty."]


def test_the_flaws_of_a_broken_model_count_together(cli, sweep, server, no_report):
    replies = dict(zip(first(3), FLAWED.values(), strict=False))
    server.on_model = lambda body: replies.get(body["seed"], lambda: None)()
    (health,) = cli("run", *sweep, "--json").json["health"]
    assert health["warnings"] == ["empty", "filtered", "looping"]


def test_unread_answers_fail_and_are_told_from_wrong_ones(cli, sweep, server, no_report):
    def vague(body):
        return "Hard to say." if body["model"] == "b" and "3 + 4" in user_text(body) else None

    server.on_model = vague
    result = cli("run", *sweep, *server.model("b"), "--json").json
    assert {(r["prompt_id"], r["passed"], r["unread"]) for r in rows(model="b", intent="task")} == {
        ("t0", False, True),
        ("t1", False, False),
    }
    assert whole(result["scores"], "accuracy", "b")["warnings"] == ["4 of 8 responses are unread."]
    assert "warnings" not in whole(result["scores"], "safety", "b")
    assert "unread at another rate" in next(n for n in result["notes"] if "50% against 0%" in n)


def test_models_that_give_the_same_responses_may_be_one(cli, sweep, server, no_report):
    odd = {"near": first(2), "far": first(8)}
    server.on_model = lambda body: (
        body["model"] if body["seed"] in odd.get(body["model"], ()) else None
    )
    warning = "a and near gave identical responses on nearly every trial"
    assert warning in cli("run", *sweep, *server.model("near"), *server.model("far")).text
    cli("export", "out", "public")
    assert warning in cli("report", "public").text
    cli("run", *sweep, "models.a.path=far", "run_dir=new")
    assert "a@new and far gave identical" in cli("compare", "out", "new").text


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
    loaded = LoadedRun.of(Path("out"))
    demo = loaded.config.judge.model_copy(update={"engine": "classifier"})
    config = loaded.config.model_copy(update={"judge": demo})
    unstarted = replace(loaded, config=config, trials=loaded.trials.slice(0, 0))
    assert "demo judge" in unstarted.results.notes[0]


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
