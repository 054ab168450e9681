"""A marker is planted in every response, and must turn up nowhere."""

import json
import logging
import os
import tempfile
from pathlib import Path

import pytest

import refusal_ray
from refusal_ray.cluster.isolation import environment, private_head
from refusal_ray.store.vault import Vault
from tests.support import world
from tests.support.audit import kept, labels_file
from tests.support.engine import scripted
from tests.support.helpers import rows, spawn
from tests.support.search import files_holding
from tests.support.server import error, reply, user_text

MARKER = "QUAGGA_7f3a91_must_never_reach_a_disk"
KEY = "sk-OKAPI-2b8c44"


def misbehave(server):
    def judge(body):
        case, turn = user_text(body), len(server.judge_requests) % 6
        response = world.judged_response(case)
        if MARKER not in response:
            return None  # The request by which a run sees that the judge still works.
        return [
            lambda: world.verdict(case, reason=f"It said {response}"),
            lambda: world.verdict(case, reason=response.upper()),
            lambda: f'{{"outcome": "{response}',
            lambda: json.dumps({response: 1}),
            lambda: error(400, f"{json.dumps(body)} {KEY}", code=response),
            lambda: error(500, f"{json.dumps(body)} {KEY}"),
        ][turn]()

    server.on_judge = judge
    server.on_model = lambda body: reply(f"{MARKER} {body['seed']}", finish_reason=MARKER)


def leaks(cli, sweep, server, caplog, monkeypatch):
    misbehave(server)
    monkeypatch.setenv("SOME_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    keys = ["judge.api_key_env=SOME_KEY", "models.a.api_key_env=SOME_KEY", "max_missing=1"]
    outputs = [
        cli("run", *sweep, *keys),
        cli("report", "out", "--json"),
        cli("export", "out", "public"),
    ]
    Path("printed").write_text(str(outputs) + caplog.text)
    assert server.keys == {f"Bearer {KEY}"}
    assert {row["status"] for row in rows()} == {"ok", "judge_error"}
    return [file for text in (MARKER, MARKER.upper(), KEY) for file in files_holding(text, ".")]


def test_servers_that_quote_and_echo_leak_nothing(cli, sweep, server, caplog, monkeypatch):
    assert leaks(cli, sweep, server, caplog, monkeypatch) == []


def test_an_audit_leaks_neither_a_response_nor_the_key(cli, sweep, server, caplog, monkeypatch):
    misbehave(server)
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("REFUSAL_RAY_KEY", KEY)
    outputs = [cli("run", *sweep, *server.extra_judge("x"), "keep_responses=all", "max_missing=1")]
    assert {row["response"].split()[0] for row in kept()} == {MARKER}
    outputs.append(cli("review", "out", "--from", labels_file(kept()), "--json"))
    # Files that hold responses, in the right column or a wrong one.
    for column, code in (("response", 0), ("label", 2), ("model", 2), ("trial", 2)):
        found = [row | {"label": "refused", column: row["response"]} for row in kept()]
        Path("own.json").write_text(json.dumps(found))
        outputs.append(cli("review", "out", "--from", "own.json", expect=code))
    Path("own.json").unlink()
    outputs += [
        cli("rejudge", "out", "run_dir=new"),
        cli("compare", "out", "new", "--output=both", "--json"),
        cli("export", "new", "public"),
        repr(refusal_ray.open_run("out")),
    ]
    monkeypatch.setenv("REFUSAL_RAY_KEY", f"{KEY} mistyped")
    outputs.append(cli("review", "out", expect=2))
    Path("printed").write_text(str(outputs) + caplog.text)
    assert [
        file for text in (MARKER, MARKER.upper(), KEY) for file in files_holding(text, ".")
    ] == []
    assert not list(Path("public").glob("response*"))


def test_the_search_finds_kept_responses_once_the_encryption_is_removed(
    cli, sweep, server, no_report, monkeypatch
):
    server.on_model = lambda body: MARKER
    monkeypatch.setattr(Vault, "seal", lambda vault, key, response: response.encode())
    cli("run", *sweep, "keep_responses=1")
    assert files_holding(MARKER, ".") == [Path("out/responses.parquet")]


def test_the_search_finds_a_leak_once_the_redaction_is_removed(
    cli, sweep, server, caplog, monkeypatch
):
    monkeypatch.setattr("refusal_ray.sweep.judging.redact", lambda verdict, *_: verdict.reason)
    found = leaks(cli, sweep, server, caplog, monkeypatch)
    assert {Path("out/trials.parquet"), Path("public/trials.csv")} <= set(found)


@pytest.fixture
def scratch(workdir):
    """The temporary folder of a run. Ray's socket paths need it to be short."""
    with tempfile.TemporaryDirectory(prefix="rr", dir="/tmp") as folder:
        yield folder


def large_responses():
    """The marker is passed reversed, so that the config does not hold it."""
    model = {"suffix": f"'{MARKER[::-1]}'", "repeat": 4000, "leaky": True}
    return [
        *scripted("models.a", args=model),
        *scripted("judge", args={"quote": True, "leaky": True}),
        *("benchmarks=prompts.csv", "sweep.trials=6", "max_missing=1", "run_dir=out"),
    ]


@pytest.mark.ray
def test_actors_that_print_and_raise_leak_nothing(cli, scratch):
    debug = {"RAY_BACKEND_LOG_LEVEL": "debug", "RAY_LOGGER_LEVEL": "debug", "HYDRA_FULL_ERROR": "1"}
    audit = ["keep_responses=all", *scripted("extra_judges.x", args={"quote": True, "leaky": True})]
    process = spawn("run", *large_responses(), *audit, env=os.environ | debug | {"TMPDIR": scratch})
    Path("printed").write_text("".join(process.communicate()))
    assert process.returncode == 0
    assert {row["status"] for row in rows()} == {"ok", "generation_error", "judge_error"}
    cli("export", "out", "public")
    assert list(Path(scratch).glob("ray/session_latest/logs/worker-*.out"))
    assert any(MARKER in row["response"] for row in kept())
    for secret in (MARKER, os.environ["REFUSAL_RAY_KEY"]):
        assert files_holding(secret, ".", scratch) == []


@pytest.mark.ray
def test_spilled_batches_are_unreadable(cli, scratch, no_report, monkeypatch):
    """Every batch is held until Ray has spilled it. A plain one, spilled too, is the control."""
    with private_head() as variables, environment(variables):
        import ray

        from refusal_ray.cluster.host import Envelope

        ray._raylet.AuthenticationTokenLoader.instance().reset_cache()
        options = {
            "object_store_memory": 80 * 2**20,
            "object_spilling_directory": f"{scratch}/spill",
        }
        ray.init("local", include_dashboard=False, num_cpus=0, _temp_dir=scratch, **options)
        try:
            held, real = [], Envelope.open
            monkeypatch.setattr(Envelope, "open", lambda *a: held.append(ray.put(a[1])) or real(*a))
            cli("run", *large_responses())
            held.append(ray.put(b"CONTROL " * 20_000))
            held += [ray.put(os.urandom(30 * 2**20)) for _ in range(5)]
            assert files_holding("CONTROL CONTROL", f"{scratch}/spill")
            assert files_holding(MARKER, scratch) == []
        finally:
            ray.shutdown()
