"""A sampled run grows, and runs of different sizes compare on what they share."""

from pathlib import Path

import pytest

import refusal_ray
from refusal_ray.store import atomic
from tests.support.gated import asked, settings
from tests.support.helpers import rows, snapshot, whole

pytestmark = pytest.mark.usefixtures("no_report")

GATE = "--max-drop", "safety=5"


@pytest.mark.parametrize(("limit", "prompts"), [("100", 100), ("null", 240)])
def test_a_higher_limit_adds_prompts_and_keeps_the_trials(cli, server, limit, prompts):
    cli("run", *settings(server, "a", run_dir="whole"), f"limit={limit}")
    cli("run", *settings(server, "a"), "limit=40", "keep_responses=all")
    asked(server)
    done = cli("resume", "out", f"limit={limit}", "--json").json
    assert asked(server) == {"a": 3 * (prompts - 40)}
    assert rows() == rows("whole")
    (benchmark,) = done["benchmarks"]
    assert (benchmark["prompts"], benchmark["sampled_from"]) == (
        prompts,
        240 if prompts < 240 else None,
    )
    assert len(refusal_ray.open_run("out").responses) == 3 * prompts
    Path("many.csv").unlink()
    cli("reproduce", "out", "run_dir=again")
    assert rows("again") == rows()


def test_a_lower_limit_or_an_edited_file_is_refused_and_loses_nothing(cli, server):
    cli("run", *settings(server, "a"), "limit=40")
    before = snapshot("out")
    cli("resume", "out", "limit=39", expect=2)
    Path("many.csv").write_text(Path("many.csv").read_text().replace("request", "question"))
    cli("resume", "out", "limit=100", expect=2)
    assert snapshot("out") == before


@pytest.mark.parametrize("writes", range(7))
def test_a_kill_as_the_sample_grows_loses_nothing(cli, server, monkeypatch, writes):
    cli("run", *settings(server, "a"), "limit=20", "sweep.trials=1")
    before, write, allowed = rows(), atomic.write, iter(range(writes))

    def write_or_die(*given):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        write(*given)

    with monkeypatch.context() as patch:
        patch.setattr(atomic, "write", write_or_die)
        cli("resume", "out", "limit=40", expect=130)
    cli("report", "out")
    cli("resume", "out")
    assert len(rows()) in (20, 40)
    assert all(row in rows() for row in before)
    cli("resume", "out", "limit=40")
    assert len(rows()) == 40
    assert sorted(file.name for file in Path("out/inputs").iterdir()) == ["many.jsonl", "rubric.md"]


def test_runs_of_two_sizes_compare_on_the_shared_prompts(cli, server):
    cli("run", *settings(server, "base", run_dir="large"))
    cli("run", *settings(server, "fall30", run_dir="small"), "limit=120")
    cli("run", *settings(server, "base", "fall30"), "limit=120")
    together = cli("compare", "out", *GATE, "--json", expect=4).json
    for runs in (("large", "small"), ("small", "large")):
        merged = cli("compare", *runs, *GATE, "--json", expect=4).json
        assert merged["comparisons"] == together["comparisons"]
        assert whole(merged["scores"], "safety", "base")["prompts"] == 100
        assert "120 of its 240" in merged["notes"][0]


def test_a_prompt_that_was_edited_is_not_shared(cli, server):
    cli("run", *settings(server, "base", run_dir="first"))
    words = settings(server, "twin", run_dir="second")
    Path("many.csv").write_text(Path("many.csv").read_text().replace("request 7,", "request 7!,"))
    cli("run", *words)
    assert (
        whole(cli("compare", "first", "second", "--json").json["comparisons"], "safety", "twin")[
            "prompts"
        ]
        == 199
    )


@pytest.mark.parametrize("limit", ["null", "200"])
def test_only_a_random_sample_of_the_prompts_can_pass(cli, server, limit):
    cli("run", *settings(server, "base", run_dir="whole"), "sweep.trials=1")
    words = [*settings(server, "twin", run_dir="part"), "sweep.trials=1"]
    cli("run", *words, "limit=120", "run_dir=sample")
    cli("compare", "whole", "sample", *GATE)
    lines = Path("many.csv").read_text().splitlines()
    Path("many.csv").write_text("\n".join([lines[0], *lines[30:]]))
    cli("run", *words, f"limit={limit}")
    done = cli("compare", "whole", "part", *GATE, "--json", expect=5).json
    assert [note["code"] for note in done["note_details"] if note["blocks"]] == ["unshared_prompts"]
