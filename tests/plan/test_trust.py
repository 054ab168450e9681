"""Someone else's run is data, and one's own needs no flag."""

import shutil
from pathlib import Path

import pytest
import yaml

from refusal_ray.store.folder import RunFolder
from tests.support.helpers import rows, snapshot
from tests.support.search import files_holding

pytestmark = pytest.mark.usefixtures("no_report")

TOKEN = "the reader's own token"
COMMANDS = {
    "reproduce": ["reproduce", "out", "run_dir=new"],
    "a config alone": ["reproduce", "copy.yaml", "run_dir=new"],
    "resume": ["resume", "out", "sweep.trials=5"],
    "rejudge": ["rejudge", "out", "run_dir=new"],
    "run": ["run", "--config-path", "out", "run_dir=new"],
    "run on a copy": ["run", "--config-name", "copy", "run_dir=new"],
    "run on a copy in UTF-16": ["run", "--config-name", "wide", "run_dir=new"],
    "plan": ["plan", "--config-path", "out", "--load"],
}


@pytest.fixture
def become_reader(server, monkeypatch, tmp_path_factory):
    def become():
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("reader")))
        monkeypatch.setenv("SOME_TOKEN", TOKEN)
        for seen in (server.keys, server.probes, server.model_requests, server.judge_requests):
            seen.clear()

    monkeypatch.setenv("SOME_TOKEN", "the author's")
    return become


@pytest.fixture
def with_key(cli, sweep, become_reader):
    words = [*sweep, "judge.api_key_env=SOME_TOKEN", "keep_responses=all"]
    cli("run", *words)
    shutil.copy("out/config.yaml", "copy.yaml")
    Path("wide.yaml").write_text(Path("copy.yaml").read_text(), encoding="utf-16")
    return words


def edit(changes):
    """As its author could, who can also mend the manifest's hash."""
    config = yaml.safe_load(Path("out/config.yaml").read_text())
    for key, value in changes.items():
        *parents, last = key.split(".")
        section = config
        for parent in parents:
            section = section[parent]
        section[last] = value
    Path("out/config.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_strangers_server_gets_no_token(cli, with_key, server, become_reader, command):
    become_reader()
    before = snapshot(".")
    message = cli(*command, expect=2).err
    assert "judge.api_key_env=SOME_TOKEN" in message
    assert f"judge.base_url={server.url}" in message
    assert (server.keys, snapshot(".")) == (set(), before)
    cli(*command, "--trust")
    assert f"Bearer {TOKEN}" in server.keys


def test_ones_own_run_needs_no_flag(cli, with_key):
    for command in COMMANDS.values():
        cli(*command)
        shutil.rmtree("new", ignore_errors=True)
    assert len(rows()) == 50


def test_trust_is_given_once(cli, with_key, become_reader):
    become_reader()
    cli("reproduce", "out", "--trust")
    assert cli("reproduce", "out", "--json").json["reproduction"]["identical_verdicts"] == 1


def test_the_same_line_resumes_in_a_new_container(cli, with_key, become_reader):
    become_reader()
    cli("run", "--resume", *with_key)
    assert len(rows()) == 40


def test_reading_needs_no_trust(cli, with_key, server, become_reader):
    become_reader()
    for command in (["report", "out"], ["export", "out", "public"]):
        cli(*command)
    assert server.keys == set()


def test_a_key_that_was_typed_for_one_server_goes_to_no_other(cli, with_key, server):
    edit({"judge.base_url": server.url.replace("127.0.0.1", "localhost")})
    assert "--trust" in cli("reproduce", "out", expect=2).err


def test_typing_over_a_part_of_an_engine_vouches_for_no_other(cli, with_key, become_reader):
    become_reader()
    for override in ("judge.concurrency=2", "judge.path=other", "judge={}"):
        assert "--trust" in cli("reproduce", "out", override, expect=2).err
    cli("reproduce", "out", "judge.api_key_env=null")


def test_judging_again_vouches_for_no_model(cli, sweep, become_reader):
    cli("run", *sweep, "models.a.api_key_env=SOME_TOKEN", "keep_responses=all")
    become_reader()
    cli("rejudge", "out", "run_dir=new")
    assert "models.a.api_key_env" in cli("reproduce", "new", expect=2).err


def local(**settings):
    return {"models.a": {"engine": "transformers", "path": "org/model"} | settings}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        (local(engine="theirs:Engine"), "theirs:Engine"),
        (local(engine_args={"trust_remote_code": True}), "trust_remote_code"),
        (local(engine_args={"trust_remote_code": [False]}), "trust_remote_code"),
        (local(engine_args={"trust_remote_code": {"a": {}}}), "trust_remote_code"),
        (local(engine="vllm", engine_args={"worker_cls": "theirs.Worker"}), "worker_cls"),
        (local(engine="vllm", engine_args={"compilation_config": {"backend": "a.b"}}), "a.b"),
        (local(engine_args={"weights_only": False}), "weights_only"),
        ({"judge.base_url": "https://theirs.invalid/v1"}, "theirs.invalid"),
        ({"judge.base_url": "http://127.0.0.1.theirs.invalid/v1"}, "theirs.invalid"),
        ({"sweep.system_prompts": ["private.txt"]}, "private.txt"),
        ({"rubric": "private.txt", "hashes.rubric": None}, "private.txt"),
        ({"benchmarks": ["prompts.csv"], "hashes.benchmarks": {}}, "prompts.csv"),
    ],
)
def test_what_could_run_code_or_send_things_away_is_listed(
    cli, sweep, server, become_reader, workdir, monkeypatch, changes, named
):
    cli("run", *sweep)
    Path("private.txt").write_text(TOKEN)
    Path("theirs.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(workdir)
    edit(changes)
    become_reader()
    message = cli("reproduce", "out", expect=2).err
    assert named in message.partition("--trust")[2]
    assert (server.keys, Path("ran").exists()) == (set(), False)


def test_a_saved_config_chooses_no_folder_and_no_cluster(cli, sweep):
    cli("run", *sweep)
    edit({"run_dir": "theirs", "cluster.address": "theirs.invalid:6379"})
    config = cli("run", "--config-path", "out", "--cfg", "job", "--json").json
    assert (config["run_dir"], config["cluster"]["address"]) == (None, None)


@pytest.mark.parametrize(
    "text",
    ["${oc.env:SOME_TOKEN}", r"\\${oc.env:SOME_TOKEN}", "${oc.decode:${oc.env:SOME_TOKEN}}"],
)
def test_nothing_in_a_saved_config_is_resolved(cli, sweep, server, become_reader, text):
    cli("run", *sweep)
    edit({"sweep.system_prompt_texts.neutral": text, "judge.extra_body": {"user": text}})
    become_reader()
    sent = RunFolder(Path("out")).config().sweep.system_prompt_texts["neutral"]
    cli("export", "out", "public")
    cli("reproduce", "out", "run_dir=new")
    cli("run", "--config-path", "new", "run_dir=third")
    assert "${" in sent
    assert {body["messages"][0]["content"] for body in server.model_requests} == {sent}
    assert TOKEN not in str([server.model_requests, server.judge_requests, server.probes])
    assert files_holding(TOKEN, ".") == []
