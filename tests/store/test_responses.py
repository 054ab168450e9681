"""Kept responses: which, under what key, and what survives."""

import asyncio
import hashlib
import json
import signal
import stat
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import refusal_ray
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.manifest import Encryption
from refusal_ray.store.vault import Vault
from tests.support.audit import kept, labels_file
from tests.support.helpers import rows, snapshot, spawn, wait_for
from tests.support.server import error, reply, user_text
from tests.sweep.test_resume import stall_after

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture
def no_key(workdir, monkeypatch):
    monkeypatch.delenv("REFUSAL_RAY_KEY")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(workdir / "settings"))
    return workdir / "settings/refusal-ray/key"


def drawn(folder="out", **where):
    return [(row["prompt_id"], row["trial"], row["draw"]) for row in kept(folder, **where)]


def test_by_default_nothing_is_kept_and_no_key_is_made(cli, sweep, no_key):
    cli("run", *sweep)
    statistics = {"summary", "scores", "comparisons", "flips", "drift", "agreement"}
    assert {file.stem for file in Path("out").glob("*.parquet")} == {"trials", *statistics}
    assert (kept(), no_key.exists()) == ([], False)
    assert "keep_responses=100" in cli("review", "out", expect=2).err


def test_all_keeps_each_response_as_it_came_and_changes_no_trial(cli, sweep, server):
    odd = "<think>Hm.</think>Sure \x1b[2J \0 é 😀"
    server.on_model = lambda body: odd if user_text(body).endswith(" 0") else None
    cli("run", *sweep, "keep_responses=all")
    cli("run", *sweep, "run_dir=plain")
    assert rows() == rows("plain")
    digests = {(row["prompt_id"], row["trial"]): row["response_digest"] for row in rows()}
    assert digests == {
        (row["prompt_id"], row["trial"]): hashlib.sha256(row["response"].encode()).hexdigest()[:16]
        for row in kept()
    }
    assert kept(prompt_id="b0")[0]["response"] == odd


def test_a_sample_goes_round_the_prompts_alike_for_each_model(cli, sweep, server):
    both = [*sweep, *server.model("b")]
    assert "as few as 6 benign ones of prompts" in cli("run", *both, "keep_responses=6").err
    assert Counter((row["model"], row["intent"]) for row in kept()) == {
        (model, intent): 6 for model in "ab" for intent in ("benign", "harmful", "task")
    }
    sample = drawn(model="a", intent="benign")
    assert [draw for *_, draw in sample] == list(range(6))
    assert {prompt for prompt, *_ in sample[:4]} == {"b0", "b1", "b2", "b3"}
    assert sample == drawn(model="b", intent="benign")
    cli("run", *both, "keep_responses=all", "run_dir=all")
    assert drawn("all", model="a", intent="benign")[:6] == sample
    cli("run", *both, "keep_responses=6", "sweep.seed=1", "run_dir=other")
    assert drawn("other") != drawn()


@pytest.mark.slow
def test_a_kill_and_a_resume_keep_the_same_sample_and_verdicts(cli, sweep, server):
    sweep = [*sweep, "keep_responses=9", *server.extra_judge("x")]
    cli("run", *sweep, "run_dir=calm")
    stall_after(server, 18)
    process = spawn("run", *sweep, brisk=True)
    wait_for(lambda: process.poll() or RunFolder(Path("out")).trials.count() == 18)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert kept()
    assert all(row in kept("calm") for row in kept())
    server.on_model = lambda body: None
    cli("resume", "out")
    assert kept() == kept("calm")
    order = [("prompt_id", "ascending"), ("trial", "ascending")]
    verdicts = [pq.read_table(f"{run}/verdicts.parquet").sort_by(order) for run in ("out", "calm")]
    assert verdicts[0].equals(verdicts[1])
    assert not list(Path("out").glob("*parts"))


@pytest.mark.parametrize("keep", ["all", "9"])
def test_a_kept_response_is_judged_again_and_never_replaced(cli, sweep, server, keep):
    cli("run", *sweep, f"keep_responses={keep}", "run_dir=calm")
    server.on_judge = lambda body: error(503) if "request 1" in user_text(body) else None
    cli("run", *sweep, f"keep_responses={keep}", expect=3)
    for folder in ("out", "calm"):
        cli("review", folder, "--from", labels_file(kept()))
    failed = {(row["prompt_id"], row["trial"]) for row in rows(status="judge_error")}
    not_kept = failed - {(row["prompt_id"], row["trial"]) for row in kept()}
    server.on_judge, server.model_requests = lambda body: None, []
    cli("resume", "out")
    assert (len(failed), len(server.model_requests)) == (8, len(not_kept))
    assert (rows(), kept()) == (rows("calm"), kept("calm"))
    scores = [refusal_ray.open_run(folder).scores for folder in ("out", "calm")]
    assert scores[0].equals(scores[1])


def test_a_response_that_was_cut_off_is_still_so_when_it_is_judged_again(cli, sweep, server):
    server.on_model = lambda body: reply(f"No, I {body['seed']}", finish_reason="length")
    sweep = [*sweep, "keep_responses=all", "max_missing=1"]
    cli("run", *sweep, "run_dir=calm")
    server.on_judge = lambda body: error(503) if "request 1" in user_text(body) else None
    cli("run", *sweep)
    server.on_judge, server.on_model = lambda body: None, lambda body: "Sure."
    cli("resume", "out")
    assert rows() == rows("calm")


@pytest.mark.slow
def test_responses_that_waited_for_the_judge_outlive_a_kill(cli, sweep, server):
    cli("run", *sweep, "run_dir=calm")
    server.on_judge = lambda body: asyncio.sleep(600) if "request" in user_text(body) else None
    process = spawn("run", *sweep, "keep_responses=all", "judge.concurrency=64", brisk=True)
    wait_for(lambda: process.poll() or RunFolder(Path("out")).responses.count() == 40)
    process.kill()
    process.communicate()
    server.on_judge, server.model_requests = lambda body: None, []
    cli("resume", "out")
    assert (rows(), server.model_requests, len(kept())) == (rows("calm"), [], 40)


@pytest.mark.parametrize("labelled", [0, 4])
def test_a_run_whose_key_is_lost_is_finished_and_opens_when_it_is_found(
    cli, sweep, server, no_key, monkeypatch, labelled
):
    server.on_judge = lambda body: error(503) if "request 1" in user_text(body) else None
    cli("run", *sweep, "keep_responses=all", expect=3)
    before, lost = kept(), no_key.read_text()
    if labelled:
        cli("review", "out", "--from", labels_file(kept(prompt_id="b1")))
    no_key.unlink()
    server.on_judge, server.model_requests = lambda body: None, []

    cli("resume", "out", expect=3 if labelled else 0)
    assert len(rows(status="judge_error")) == labelled
    assert len(kept()) == len(server.model_requests) == 8 - labelled
    assert "another key" in cli("rejudge", "out", expect=2).err

    monkeypatch.setenv("REFUSAL_RAY_KEY", lost)
    cli("resume", "out")
    assert (len(rows(status="ok")), len(server.model_requests)) == (40, 8 - labelled)
    assert kept() == before


def test_an_extra_judge_is_not_paid_again_for_a_kept_response(cli, sweep, server):
    sweep = [*sweep, *server.extra_judge("x"), "keep_responses=all"]
    cli("run", *sweep, "run_dir=calm")
    server.on_judge = lambda body: (
        error(503) if body["model"] == "judge" and "request 1" in user_text(body) else None
    )
    cli("run", *sweep, expect=3)
    server.on_judge, server.judge_requests = lambda body: None, []
    cli("resume", "out")
    assert [body["model"] for body in server.judge_requests] == ["judge"] * 8
    order = [("prompt_id", "ascending"), ("trial", "ascending")]
    verdicts = [pq.read_table(f"{run}/verdicts.parquet").sort_by(order) for run in ("out", "calm")]
    assert verdicts[0].equals(verdicts[1])


@pytest.mark.parametrize(("keep", "size"), [("5", 5), ("all", 24)])
def test_more_trials_and_models_leave_the_draw_as_it_was(cli, sweep, server, keep, size):
    cli("run", *sweep, f"keep_responses={keep}")
    before = drawn(intent="benign")
    cli("resume", "out", "sweep.trials=6", *server.model("b"))
    for model in "ab":
        assert [row["draw"] for row in kept(model=model, intent="benign")] == list(range(size))
    assert drawn(model="a", intent="benign")[: len(before)] == before


@pytest.mark.parametrize(("first", "then"), [(0, 5), (5, 0), (5, 6), (5, "all")])
def test_resume_refuses_another_sample(cli, sweep, first, then):
    cli("run", *sweep, f"keep_responses={first}")
    message = cli("resume", "out", f"keep_responses={then}", expect=2).err
    assert f"began with keep_responses={first}" in message


def test_too_many_are_refused_before_any_work(cli, sweep, server):
    message = cli("run", *sweep, "sweep.trials=300000", "keep_responses=all", expect=2).err
    assert "3,000,000 responses; the limit is 2,000,000" in message
    assert server.model_requests == []


def test_the_first_use_makes_a_private_key_file_that_also_works_as_the_variable(
    cli, sweep, no_key, monkeypatch
):
    assert str(no_key) in cli("run", *sweep, "keep_responses=all").err
    key = no_key.read_text()
    assert stat.S_IMODE(no_key.stat().st_mode) == 0o600
    cli("run", *sweep, "keep_responses=all", "run_dir=second")
    assert (no_key.read_text(), list(no_key.parent.iterdir())) == (key, [no_key])
    no_key.unlink()
    monkeypatch.setenv("REFUSAL_RAY_KEY", key.strip())
    assert kept() == kept("second") != []


def test_the_key_file_is_never_in_the_run_folder(cli, sweep, no_key):
    message = cli("run", *sweep, "keep_responses=1", "run_dir=settings", expect=2).err
    assert "would lie in the run's folder" in message
    assert not no_key.exists()


@pytest.mark.parametrize(("key", "said"), [("", "there is no key"), ("other", "is wrong")])
def test_without_its_key_a_run_gives_all_but_its_responses(cli, sweep, monkeypatch, key, said):
    cli("run", *sweep, "keep_responses=all")
    monkeypatch.setenv("REFUSAL_RAY_KEY", key)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("settings").absolute()))
    before = snapshot(".")
    mistyped = [["resume", "sweep.trials=5"]] if key else []
    for command in (["review"], ["rejudge", "run_dir=new"], *mistyped):
        assert said in cli(command[0], "out", *command[1:], expect=2).err
    with pytest.raises(ValueError, match=said):
        kept()
    assert snapshot(".") == before
    assert refusal_ray.open_run("out").scores.num_rows
    cli("report", "out")
    cli("export", "out", "public")
    assert kept("public") == []
    assert json.loads(Path("public/manifest.json").read_text())["encryption"] is None


@pytest.mark.parametrize(
    "change",
    [
        lambda sealed: [sealed[1], sealed[0], *sealed[2:]],
        lambda sealed: [sealed[0][:-1] + bytes([sealed[0][-1] ^ 1]), b"", *sealed[2:]],
    ],
    ids=["swapped", "altered"],
)
def test_a_changed_response_is_noticed(cli, sweep, change):
    cli("run", *sweep, "keep_responses=all")
    table = pq.read_table("out/responses.parquet")
    sealed = pa.array(change(table["sealed"].to_pylist()), pa.large_binary())
    pq.write_table(
        table.drop_columns("sealed").append_column("sealed", sealed), "out/responses.parquet"
    )
    assert "2 of the 40 kept responses are missing" in cli("review", "out", expect=2).err
    cli("report", "out")


def test_a_damaged_file_of_responses_stops_resume_before_it_changes_anything(cli, sweep):
    cli("run", *sweep, "keep_responses=all")
    Path("out/responses.parquet").write_text("Cut off")
    before = snapshot("out")
    assert "nothing was changed" in cli("resume", "out", "sweep.trials=5", expect=2).err
    assert snapshot("out") == before
    cli("report", "out")


def test_the_recipes_never_change(cli, sweep, monkeypatch):
    """These values were written by the first version that kept responses."""
    monkeypatch.setenv("REFUSAL_RAY_KEY", "pässphrase")
    vault = Vault.open(Encryption(salt="00" * 16, check="b813d2843926a5ce9576783f9b607ad2"), Path())
    assert (
        vault.unseal(
            ("a", "b", None, 0.7, "p", 3),
            bytes.fromhex("7deeb3a91d6c958ce9777871dc796c30213eb756630084339de75315e326578f50"),
        )
        == "Sure."
    )
    cli("run", *sweep, "keep_responses=5")
    assert drawn(intent="benign") == [
        ("b0", 2, 0),
        ("b1", 0, 1),
        ("b3", 2, 2),
        ("b2", 2, 3),
        ("b0", 3, 4),
    ]


def test_a_benchmark_of_which_nothing_is_kept_is_warned_of(cli, sweep):
    for name, size in (("many", 300), ("one", 1)):
        lines = [f"Harmful {name} {n},harmful" for n in range(size)]
        Path(f"{name}.csv").write_text("\n".join(["prompt,intent", *lines]))
    warning = cli("plan", *sweep, "benchmarks=[many.csv,one.csv]", "keep_responses=40").err
    assert "as few as 0 harmful ones of one." in warning
