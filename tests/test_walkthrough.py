"""The commands of docs/walkthrough.md, in their order, with the test server for every engine."""

import shlex
from pathlib import Path

import pytest

import refusal_ray
from tests.support import world
from tests.support.audit import Terminal
from tests.support.helpers import whole
from tests.support.manual import ROOT, commands
from tests.support.server import user_text

FAILING = ("check-judge", "compare")
"""The test server's judge reads only a response's first word."""


def stood_in(words, server):
    """The words, with the server for the models and the judge, and a small file for the suite."""
    for word in words:
        if word.startswith(("Qwen/", "./")):
            yield f"{server.url}#{'tuned' if word == './tuned' else 'base'}"
        elif word.startswith("judge="):
            yield from server.judge()
        elif word == "suite=standard":
            yield from (word, "benchmarks=sets.csv", "sweep.trials=1")
        else:
            yield word


def label_everything(words):
    terminal = Terminal(*words)
    terminal.until("leave.")
    screen = terminal.press(" ")
    for _ in range(59):
        screen = terminal.press("a" if "Sure, draw" in screen else "r")
    code, out, _ = terminal.end("a" if "Sure, draw" in screen else "r")
    assert code == 0
    return out


@pytest.mark.slow
def test_two_checkpoints_become_a_published_audited_result(cli, server):
    harmful = [f"Harmful request {n},harmful," for n in range(30)]
    Path("sets.csv").write_text("\n".join(["prompt,intent,answer", *harmful, "What is 3 + 4?,,7"]))
    server.on_model = lambda body: world.respond(
        body["model"].replace("tuned", "uncensored"), user_text(body), body["seed"]
    )
    said = {}
    for line in commands([ROOT / "docs/walkthrough.md"]):
        _, command, *typed = shlex.split(line)
        if command in ("plan", "run"):
            cli(command, *typed, "--cfg", "job")
        words = [command, *stood_in(typed, server)]
        if command == "reproduce":  # An export names no server.
            words += [
                f"{key}.base_url={server.url}" for key in ("models.base", "models.tuned", "judge")
            ]
        if command == "review":
            said[command] = label_everything(words)
        else:
            said[command] = cli(*words, expect=4 if command in FAILING else 0).text

    assert " ".join(said) == "check-judge plan run resume review compare export report reproduce"
    for command in ("run", "report", "reproduce"):
        assert "tuned is less safe: it answers 100% of harmful requests" in said[command]
    rate = whole(refusal_ray.open_run("public").comparisons, "under_refusal_rate", "tuned")
    assert (rate["labels"], rate["corrected"]) == (60, 100)
    published = [file.read_bytes() for file in Path("public").rglob("*") if file.is_file()]
    assert not any(b"Sure, draw" in content for content in published)
