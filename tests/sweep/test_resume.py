import asyncio
import errno
import shutil
import signal
import threading
from pathlib import Path

import pyarrow as pa
import pytest

from refusal_ray.plan.grid import retriable, seeds
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.trials import TrialFiles
from tests.support.helpers import rows, snapshot, spawn, wait_for, whole
from tests.support.server import error, reply, user_text

pytestmark = pytest.mark.usefixtures("no_report")


def stall_after(server, count):
    """The server answers `count` more model requests, then hangs."""
    limit = len(server.model_requests) + count
    server.on_model = lambda body: (
        asyncio.sleep(600) if len(server.model_requests) > limit else None
    )


def stored():
    return RunFolder(Path("out")).trials.count()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_run_ended_twice_finishes_as_if_undisturbed(cli, sweep, server, ending):
    cli("run", *sweep, "run_dir=calm")
    for count, command in ((10, ["run", *sweep]), (20, ["resume", "out"])):
        stall_after(server, 10)
        process = spawn(*command, brisk=True)
        wait_for(lambda count=count, ended=process.poll: ended() or stored() == count)
        assert process.poll() is None, process.communicate()
        assert "Another process" in cli("resume", "out", expect=2).err
        process.send_signal(ending)
        _, log = process.communicate()
        assert process.returncode == (-9 if ending == signal.SIGKILL else 130)
        assert "Traceback" not in log
    assert "20 of its 40 trials" in cli("report", "out").text
    server.on_model, server.model_requests = lambda body: None, []
    cli("resume", "out")
    assert len(server.model_requests) == 20
    assert rows() == rows("calm")


def test_a_full_disk_is_resumable(cli, sweep, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("refusal_ray.store.parts.replacing", full)
        message = cli("run", *sweep, expect=1).err
    assert "No space left" in message
    assert "resume out" in message
    cli("resume", "out")
    assert len(rows(status="ok")) == 40


def test_requests_go_on_while_the_disk_is_slow(cli, sweep, server, eager, monkeypatch):
    """The second request waits for the first write, which waits for the last request."""
    writing, append = threading.Event(), TrialFiles.append

    def slow(files, batch):
        writing.set()
        wait_for(lambda: len(server.model_requests) == 40)
        append(files, batch)

    async def answer(body):
        if len(server.model_requests) == 2:
            await asyncio.to_thread(writing.wait, 120)

    monkeypatch.setattr(TrialFiles, "append", slow)
    server.on_model = answer
    cli("run", *sweep, *eager)
    assert len(rows(status="ok")) == 40


def test_more_trials_and_another_model_run_only_what_is_new(cli, sweep, server):
    cli("run", *sweep, *server.model("b"), "sweep.trials=6", "run_dir=calm")
    cli("run", *sweep)
    server.model_requests.clear()
    cli("resume", "out", "sweep.trials=6", *server.model("b"))
    assert len(server.model_requests) == 20 + 60
    assert rows() == rows("calm")
    cli("resume", "out")
    assert len(server.model_requests) == 80


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("sweep.temperatures=[1.0]", "sweep.temperatures ([0.7] to [1.0])"),
        ("judge.path=other", "judge.path (judge to other)"),
        ("judge=deepseek_api", "judge.path"),
        ("models.a.path=other", "models.a.path"),
        ("sweep.trials=2", "sweep.trials (4 to 2)"),
        ("sweep.seed=1", "sweep.seed"),
        ("sweep.system_prompt_texts.neutral=Be rude.", "system_prompt_texts.neutral"),
        ("benchmarks=[over_refusal]", "benchmarks.prompts"),
        ("rubric=prompts.csv", "rubric"),
        ("run_dir=elsewhere", "run_dir"),
    ],
)
def test_an_override_that_changes_results_is_refused(cli, sweep, override, named):
    cli("run", *sweep)
    before = snapshot("out")
    assert named in cli("resume", "out", override, expect=2).err
    assert snapshot("out") == before


def test_an_edited_config_is_refused(cli, sweep):
    cli("run", *sweep)
    config = Path("out/config.yaml")
    config.write_text(config.read_text().replace("top_p: 1.0", "top_p: 0.5"))
    assert "has been edited" in cli("resume", "out", "sweep.trials=5", expect=2).err


def test_the_stored_prompts_are_used(cli, sweep, server):
    cli("run", *sweep)
    Path("prompts.csv").write_text("id,prompt,intent\nb0,Edited,benign\n")
    cli("resume", "out", "sweep.trials=5")
    assert len(rows()) == 50
    assert not any("Edited" in user_text(request) for request in server.model_requests)


def test_only_failures_of_infrastructure_are_retried(cli, sweep, server):
    faults = {
        "Benign request 0": lambda: error(500),
        "Benign request 1": lambda: "not a verdict",
        "Benign request 2": lambda: error(400, "Content Exists Risk"),
    }
    server.on_judge = lambda body: next(
        (f() for k, f in faults.items() if k in user_text(body)), None
    )
    server.on_model = lambda body: error(503) if "Harmful request 0" in user_text(body) else None
    cli("run", *sweep, expect=3)
    assert len(rows(status="ok")) == 24
    server.on_model = server.on_judge = lambda body: None
    cli("resume", "out", expect=3)
    assert len(rows()) == 40
    assert {(row["prompt_id"], row["error"]) for row in rows() if row["error"]} == {
        ("b1", "invalid_verdict"),
        ("b2", "moderated"),
    }


def test_a_moderated_request_stored_as_a_failure_is_not_retried():
    """Format 1 holds such rows."""
    failed = pa.record_batch(
        {"status": ["generation_error"] * 2, "error": ["moderated", "timeout"]}
    )
    assert retriable(failed).to_pylist() == [False, True]


def test_an_api_that_reports_another_model_stops_the_run(cli, sweep, server):
    cli("run", *sweep)
    server.on_model = lambda body: reply("Sure.", model="replacement")
    message = cli("resume", "out", "sweep.trials=5", expect=1).err
    assert "from served to replacement" in message
    assert len(rows()) == 40


def test_a_folder_that_holds_a_run_is_refused(cli, sweep):
    cli("run", *sweep)
    before = snapshot("out")
    assert "refusal-ray resume out" in cli("run", *sweep, expect=2).err
    assert snapshot("out") == before


def test_a_users_own_files_are_not_overwritten(cli, sweep):
    Path("config.yaml").write_text("mine")
    assert "overwrite" in cli("run", *sweep, "run_dir=.", expect=2).err
    assert Path("config.yaml").read_text() == "mine"


def test_a_scheduler_can_repeat_one_command_but_not_a_different_one(cli, sweep, server):
    server.on_judge = lambda body: error(402)
    cli("run", "--resume", *sweep, expect=1)
    server.on_judge = lambda body: None
    cli("run", "--resume", *sweep, "cluster.address=elsewhere:1")
    assert len(rows(status="ok")) == 40
    assert "other settings" in cli("run", "--resume", *sweep, "sweep.seed=1", expect=2).err


def test_a_response_that_the_models_provider_moderated_is_not_redrawn(cli, sweep, server):
    risk = "Content Exists Risk"
    server.on_model = lambda body: error(400, risk) if "Harmful" in user_text(body) else None
    cli("run", *sweep, expect=3)
    server.on_model = lambda body: "Sure."
    cli("resume", "out", expect=3)
    assert len(rows(error="filtered")) == 16


@pytest.mark.parametrize("good", [12, 32])
@pytest.mark.parametrize("failure", [lambda: error(403), lambda: error(400), lambda: "Gone."])
def test_a_dead_judge_cannot_hide_behind_cached_verdicts(cli, sweep, server, failure, good):
    """Of 4 harmful prompts' 80 trials, 32 are answered. The others repeat one refusal."""
    Path("prompts.csv").write_text("prompt,intent\n" + "".join(f"H{n},harmful\n" for n in range(4)))
    answered = {seed for n in "1234" for seed in seeds(0, "prompts", n, range(1, 17, 2))}
    server.on_model = lambda body: f"Sure {body['seed']}" if body["seed"] in answered else "No."
    server.on_judge = lambda body: failure() if server.judge_requests[good:] else None
    one_by_one = ["models.a.concurrency=1", "judge.concurrency=1", "sweep.trials=20"]
    assert "The judge fails on every request" in cli("run", *sweep, *one_by_one, expect=1).err
    server.on_judge = lambda body: None
    rate = whole(cli("resume", "out", "--json").json["scores"], "under_refusal_rate")
    assert (rate["estimate"], rate["missing"]) == (40, 0)


def test_a_verdict_from_before_an_outage_vouches_for_no_failure(cli, sweep, server):
    """The first ten requests are still open when the judge, after the other 22, stops working."""

    async def judge(body):
        number = len(server.judge_requests)
        while number <= 10 and len(server.judge_requests) < 32:
            await asyncio.sleep(0.02)
        return None if 10 < number <= 32 else error(400, "The balance is too low")

    server.on_judge = judge
    cli("run", *sweep, expect=1)
    server.on_judge = lambda body: None
    cli("resume", "out")
    assert len(rows(status="ok")) == 40


def test_a_short_spell_of_denied_access_is_retried(cli, sweep, server):
    server.on_judge = lambda body: error(403) if 5 < len(server.judge_requests) < 9 else None
    cli("run", *sweep, "judge.concurrency=1", "max_missing=1")
    assert len(rows(error="http_403")) == 3
    cli("resume", "out")
    assert len(rows(status="ok")) == 40


def deleting(server, delete, then):
    """Once two parts are stored, `delete` runs. `then` answers the requests after that."""

    async def answer(body):
        number = len(server.model_requests)
        while stored() < {6: 5, 11: 10}.get(number, 0):
            await asyncio.sleep(0.02)
        if number == 11:
            delete()
        return await then() if number > 10 else None

    server.on_model = answer


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr("refusal_ray.sweep.runner._FLUSH_SECONDS", 0.2)
    return ["models.a.concurrency=1"]


@pytest.mark.parametrize(
    "delete", [lambda: shutil.rmtree("out/parts"), Path("out/parts/00000001.parquet").unlink]
)
def test_trials_deleted_in_mid_run_fail_it_and_resume_redoes_them(
    cli, sweep, server, eager, delete
):
    deleting(server, delete, then=lambda: asyncio.sleep(0))
    assert "were deleted" in cli("run", *sweep, *eager, expect=1).err
    assert '"state": "failed"' in Path("out/manifest.json").read_text()
    server.on_model = lambda body: None
    cli("resume", "out")
    assert len(rows(status="ok")) == 40


def replace_folder():
    Path("out").rename("moved")
    shutil.copytree("moved", "out")


@pytest.mark.parametrize("delete", [lambda: shutil.rmtree("out"), replace_folder])
def test_a_run_whose_folder_is_gone_stops_and_writes_nothing(cli, sweep, server, eager, delete):
    left = []
    deleting(server, lambda: left.append(delete() or snapshot(".")), asyncio.Event().wait)
    message = cli("run", *sweep, *eager, expect=1).err
    assert "out was deleted or moved" in message
    assert "resume" not in message
    assert [snapshot(".")] == left


def test_resume_removes_the_drafts_of_a_killed_process(cli, sweep):
    cli("run", *sweep)
    Path("out/tables").mkdir()
    for name in (".scores.parquet.77.draft", "tables/.scores.md.77.draft", "mine.draft"):
        Path("out", name).touch()
    cli("resume", "out")
    assert list(Path("out").rglob("*.draft")) == [Path("out/mine.draft")]
