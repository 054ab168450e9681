"""Prompt files of any size, and readings of what a run makes of them."""

from pathlib import Path

from tests.support.server import user_text


def write(name="prompts", **sizes):
    """Each prompt ends in its number. Every task's answer is 7."""
    lines = [
        f"What is {name} {n},,7" if intent == "task" else f"{intent} {name} {n},{intent},"
        for intent, size in sizes.items()
        for n in range(size)
    ]
    Path(f"{name}.csv").write_text("prompt,intent,answer\n" + "\n".join(lines))


def number(body):
    return int(user_text(body).split()[-1])


def gated(cli, *words, expect):
    gate = cli("compare", *words, "--json", expect=expect).json["gate"]
    assert gate["result"] == {0: "passed", 4: "failed", 5: "cannot tell"}[expect]
    return gate["checks"]


def codes(document):
    return [note["code"] for note in document["note_details"]]
