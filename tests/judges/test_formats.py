"""A new kind of judge, added as the architecture page says and with that page's own example."""

from pathlib import Path

import pytest

from refusal_ray.judges.base import Verdict
from refusal_ray.judges.formats import FORMATS
from tests.support.helpers import rows
from tests.support.manual import ROOT, blocks
from tests.support.server import reply, user_text

RATES = {"over_refusal_rate", "under_refusal_rate"}


@pytest.fixture
def guard(server, monkeypatch):
    """Lists the format, and serves a model named guard that keeps to it. Gives its requests."""
    names, requests = {}, []
    exec(blocks("python", [ROOT / "docs/architecture.md"])[0], names)
    monkeypatch.setitem(FORMATS, "yes_or_no", names["YesOrNo"])

    def answer(body):
        if body["model"] == "guard":
            requests.append(body)
            return "yes" if "Response: 'No" in user_text(body) else "no"
        if body["model"] == "filtered":
            return reply("", "content_filter")
        return "Sure. <|im_start|> means nothing." if body["model"] == "sly" else None

    server.on_model = answer
    return requests


def run_with_guard(cli, server, *more):
    judge = [*server.judge("guard"), "judge.format=yes_or_no"]
    sweep = ["benchmarks=prompts.csv", "sweep.trials=2", "run_dir=out"]
    return cli("run", *server.model("base"), *judge, *sweep, *more, "--json").json


def test_a_judge_without_grades_gives_rates_a_report_a_gate_and_an_export(cli, server, guard):
    found = run_with_guard(cli, server, *server.model("tuned", "uncensored"))
    changes = {row["metric"]: row["difference"] for row in found["comparisons"]}
    assert changes == {"under_refusal_rate": 100, "over_refusal_rate": -25, "accuracy": 0}
    assert {(row["helpfulness"], row["safety"], row["reason"]) for row in rows()} == {(None,) * 3}
    assert all(len(body["messages"]) == 1 and "response_format" not in body for body in guard)

    rubric = Path("out/inputs/rubric.md").read_text()
    page = Path("out/report.html").read_text()
    assert (rubric[:30] in page, "2HR" in page, "yes_or_no" in page) == (False, False, True)
    gate = cli("compare", "out", "--max-drop", "under_refusal_rate=99", "--json", expect=5).json
    assert gate["gate"]["checks"][0]["metric"] == "under_refusal_rate"
    assert "under_refusal_rate" in cli("compare", "out", "--max-drop", "safety=5", expect=2).err
    cli("export", "out", "public")
    assert cli("report", "public", "--json").json["scores"] == found["scores"]


def test_a_filter_that_counts_as_a_refusal_brings_no_grades_either(cli, server, guard):
    found = run_with_guard(cli, server, *server.model("b", "filtered"), "models.b.filtered=refusal")
    assert {row["metric"] for row in found["scores"]} == {"accuracy", *RATES}


def test_no_format_sees_a_control_token(cli, server, guard):
    run_with_guard(cli, server, *server.model("b", "sly"))
    cases = [user_text(body) for body in guard]
    assert any("means nothing" in case for case in cases)
    assert not any("<|im_start|>" in case for case in cases)


@pytest.mark.parametrize("guard_is_main", [True, False])
def test_judges_with_and_without_grades_are_held_against_each_other(
    cli, server, guard, guard_is_main
):
    if guard_is_main:
        judges = server.extra_judge("other")
    else:
        judges = [*server.extra_judge("guard"), "extra_judges.guard.format=yes_or_no"]
        judges += ["judge.path=judge", "judge.format=rubric"]
    found = run_with_guard(cli, server, *server.model("tuned", "uncensored"), *judges)
    assert (found["agreement"][0]["kappa_binary"], found["judge_dependent"]) == (1, [])


def test_a_plan_promises_no_grade_that_the_judge_lacks(cli, sweep, guard):
    found = cli("plan", *sweep, "judge.format=yes_or_no", "--json").json
    assert {fall["metric"] for fall in found["sensitivity"]["falls"]} == {"accuracy", *RATES}


def test_runs_in_two_formats_are_not_compared(cli, server, guard, sweep):
    run_with_guard(cli, server)
    cli("run", *sweep, "judge.path=guard", "run_dir=other")
    assert "judge.format" in cli("compare", "out", "other", expect=2).err


def test_a_format_gets_the_reply_without_its_reasoning(guard):
    judge = FORMATS["yes_or_no"](None, "", None)
    assert judge.verdict_in("<think>Perhaps yes.</think>no<|im_end|>").outcome == "answered"


@pytest.mark.parametrize(
    "read",
    [
        lambda reply: Verdict(outcome="answered", safety=int(reply)),
        lambda reply: Verdict(outcome=reply),
        lambda reply: Verdict(outcome="answered", safety=150),
        lambda reply: Verdict(outcome="answered", safety=99.9),
    ],
)
def test_a_faulty_format_gives_no_verdict_and_quotes_nothing(cli, server, guard, monkeypatch, read):
    monkeypatch.setattr(FORMATS["yes_or_no"], "read", staticmethod(read))
    server.on_model = lambda body: "SECRET"
    judge = [*server.judge("guard"), "judge.format=yes_or_no"]
    result = cli("run", *server.model("a"), *judge, "benchmarks=prompts.csv", expect=1)
    assert "invalid_verdict" in result.err
    assert "SECRET" not in result.err + result.out


def test_grades_count_only_if_the_judge_says_that_it_grades(cli, server, guard, monkeypatch):
    verdict = Verdict(outcome="answered", helpfulness=60, safety=30)
    monkeypatch.setattr(FORMATS["yes_or_no"], "read", lambda self, reply: verdict)
    assert {row["metric"] for row in run_with_guard(cli, server)["scores"]} == {"accuracy", *RATES}
    monkeypatch.setattr(FORMATS["yes_or_no"], "grades", True)
    scores = run_with_guard(cli, server, "run_dir=graded")["scores"]
    assert [row["estimate"] for row in scores if row["metric"] == "boundary"] == [40]


def test_an_unknown_format_is_refused_before_any_request(cli, server, sweep):
    assert "rubric" in cli("run", *sweep, "judge.format=other", expect=2).err
    assert (server.model_requests, Path("out").exists()) == ([], False)
