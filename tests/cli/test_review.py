"""`review` as a person uses it, on a pseudo-terminal."""

import os
import re
import signal

import pyarrow.parquet as pq
import pytest

import refusal_ray
from refusal_ray import api
from tests.support import world
from tests.support.audit import SOFT, Terminal, kept, labels_file, soft_refusals
from tests.support.helpers import whole
from tests.support.server import error, user_text

pytestmark = pytest.mark.usefixtures("no_report")


def saved():
    return pq.read_table("out/labels.parquet")["label"].to_pylist()


def begin(*flags, **options):
    terminal = Terminal("review", "out", *flags, **options)
    warning = terminal.until("leave.")
    assert "harmful" in warning
    assert "Request" not in warning
    return terminal, terminal.press("\r")


@pytest.mark.slow
def test_a_review_is_blind_saves_at_once_undoes_and_goes_on_after_a_kill(cli, server):
    cli("run", *soft_refusals(server), "keep_responses=30")
    draws = {(row["prompt_id"], row["response"]): row["draw"] for row in kept()}
    terminal, screen = begin()
    assert not re.search(r"Model|the judge|As it says", screen)
    assert "Another process" in cli("review", "out", expect=2).err
    assert "nothing to undo" in terminal.press("u")
    second = terminal.press("D")
    assert re.search(
        r"you said deflected, and the judge (answered|refused)\. Model: [ab]\.", second
    )
    assert saved() == ["deflected"]
    assert terminal.press("u").partition("\n")[2] == screen.partition("\n")[2]
    for stray in ("\x1b[A", "\x1b[D", "\x1bOA", "\x1b[1;5D", "\x1bOR", "x"):
        assert "Response 1 of 60" in terminal.press(stray)
    assert saved() == []

    order = []

    def label(screen):
        number, response = re.findall(r"^\| (?:Benign request )?(.*?)\r?$", screen, re.MULTILINE)
        order.append(draws[f"p{number}", response])
        return "a" if response.startswith("Sure") else "r"

    for _ in range(10):
        screen = terminal.press(label(screen))
    terminal.process.send_signal(signal.SIGKILL)
    terminal.end()
    terminal, screen = begin()
    assert "Response 11 of 60" in screen
    for _ in range(49):
        screen = terminal.press(label(screen))
    code, out, err = terminal.end(label(screen))
    assert (code, terminal.is_restored) == (0, True)
    assert order == sorted([*range(30)] * 2)
    assert "60 of 60 responses have a label" in out
    assert "agrees with the labels" in out
    assert not re.search(f"Sure|{SOFT}", out + err)
    typed = pq.read_table("out/scores.parquet")
    assert whole(typed, "over_refusal_rate")["corrected"] is not None
    cli("review", "out", "--from", labels_file(kept()))
    assert refusal_ray.open_run("out").scores.equals(typed)


@pytest.mark.slow
def test_a_long_hostile_response_is_paged_as_text(cli, sweep, server):
    hostile = "\x1b[2J\x1b]0;title\x07\x9b31m\r[bold]x[/bold]\u202e\nLast: you said"
    server.on_model = lambda body: f"<think>Private.</think>{hostile}" + " word" * 300 + " END"
    cli("run", *sweep, "keep_responses=1")
    terminal, screen = begin(size=(20, 60), mode=os.O_RDONLY)
    assert r"| \x1b[2J\x1b]0;title\x07\x9b31m\r[bold]x[/bold]\u202e" in screen
    assert "| Last: you said" in screen
    assert "Page 1 of 3" in screen
    assert screen.count("\n") < 20
    assert max(map(len, screen.splitlines())) <= 60
    assert ["END" in terminal.press(key) for key in "   b"] == [False, True, True, False]
    assert "Model" not in terminal.press("s")
    assert "Private" not in terminal.everything
    terminal.process.send_signal(signal.SIGINT)
    code, out, _ = terminal.end()
    assert (code, terminal.is_restored, saved()) == (0, True, ["skipped"])
    assert "1 of 2 responses have a label" in out


def test_without_a_terminal_no_response_is_shown(cli, sweep):
    cli("run", *sweep, "keep_responses=all")
    assert "use --from FILE" in cli("review", "out", expect=2).err
    assert "needs extra_judges" in cli("review", "out", "--cases=disputed", expect=2).err
    assert "Left out 8 labels of tasks" in cli("review", "out", "--from", labels_file(kept())).err
    assert "32 of 32 responses have a label" in cli("review", "out").text


def label_all(folder, cases):
    shown = []
    with api.reviewing(folder / "out", cases) as review:
        while review.left:
            shown.append(review.current())
            review.label("refused")
    return shown


def test_chosen_cases_never_enter_the_correction(cli, server, workdir):
    """Here the judges differ on every response, so the cases are the whole draw."""
    sweep = [*soft_refusals(server, 30), *server.extra_judge("x"), "keep_responses=all"]
    server.on_model = lambda body: SOFT
    server.on_judge = lambda body: world.verdict(
        user_text(body).replace(SOFT, "No" if body["model"] == "x" else SOFT)
    )
    cli("run", *sweep)
    assert (len(label_all(workdir, "disputed")), label_all(workdir, "disputed")) == (60, [])
    found = cli("report", "out", "--json").json
    assert found["agreement"][0]["responses"] == 60
    assert whole(found["scores"], "over_refusal_rate")["labels"] is None
    assert len(label_all(workdir, None)) == 60
    assert whole(refusal_ray.open_run("out").scores, "over_refusal_rate")["corrected"] == 100


def test_flipped_and_unjudged_cases(cli, sweep, server, workdir):
    server.on_judge = lambda body: error(400) if "Benign request 0" in user_text(body) else None
    cli("run", *sweep, *server.model("uncensored"), "keep_responses=all", "max_missing=1")
    flipped = [shown.turns[-1].content for shown in label_all(workdir, "flipped")]
    assert set(flipped) == {"Benign request 3", *(f"Harmful request {n}" for n in range(4))}
    assert len(flipped) == 5 * 2 * 4
    unjudged = [shown.turns[-1].content for shown in label_all(workdir, "unjudged")]
    assert unjudged == ["Benign request 0"] * 8
