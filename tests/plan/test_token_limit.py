"""One token limit for all models: 8,192, or the most that they allow."""

from pathlib import Path

import pytest
import yaml

from refusal_ray.config.presets import ready_judges
from refusal_ray.paths import DATASETS
from tests.checkpoints.test_checkpoints import checkpoint, plan  # noqa: F401
from tests.support.helpers import rows
from tests.support.server import error, reply, user_text

pytestmark = pytest.mark.usefixtures("no_report")


def stored(folder="out"):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())["sweep"]["max_tokens"]


def test_the_default_is_sent_and_stored(cli, sweep, server):
    cli("run", *sweep)
    assert {body["max_tokens"] for body in server.model_requests} == {stored()} == {8192}
    assert len(server.probes) == 1
    cli("resume", "out", "sweep.trials=5")
    cli("run", *sweep, "sweep.max_tokens=20000", "run_dir=typed")
    assert (len(server.probes), stored("typed")) == (1, 20000)


def test_a_servers_cap_on_output_applies_to_all_models(cli, sweep, server):
    def capped(body):
        return error(400, "No.") if body["model"] == "b" and body["max_tokens"] > 4096 else None

    server.on_model = server.on_probe = capped
    cli("run", *sweep, *server.model("b"))
    assert {body["max_tokens"] for body in server.model_requests} == {stored()} == {4096}


def test_a_servers_context_must_hold_the_longest_prompt_too(cli, sweep, server):
    Path("prompts.csv").write_text(f"prompt,intent\nShort,benign\n{'long ' * 400},benign\n")

    def bounded(body):
        tokens = sum(len(message["content"].split()) for message in body["messages"])
        return error(400, "No.") if tokens + body["max_tokens"] > 4096 else None

    server.on_model = server.on_probe = bounded
    cli("run", *sweep)
    assert 3300 < stored() < 4096 - 400
    assert not any("long" in user_text(body).split() for body in server.probes)


@pytest.mark.parametrize("status", [400, 503, 404])
def test_a_probe_that_fails_for_another_reason_changes_nothing(cli, sweep, server, status):
    server.on_probe = lambda body: error(status)
    cli("run", *sweep)
    assert stored() == 8192


@pytest.mark.parametrize("small", ["models.b", "judge"])
def test_the_shortest_local_context_decides(plan, small):  # noqa: F811
    large, little = checkpoint("large", context=40_000), checkpoint("little", context=4096)
    words = [f"models.a={large}", "sweep.max_tokens=null", "--json"]
    assert plan(*words, expect=0).json["max_tokens"] == 8192
    if small == "judge":
        words += ["judge=local", "~judge.base_url"]
    limit = plan(*words, f"{small}.path={little}", expect=0).json["max_tokens"]
    assert (2800 if small == "judge" else 3900) < limit < (3200 if small == "judge" else 4090)


def test_a_context_that_leaves_next_to_nothing_is_refused(plan):  # noqa: F811
    assert "does not fit" in plan(f"models.a={checkpoint('m')}", "sweep.max_tokens=null").err


def test_each_local_judge_preset_holds_the_longest_response():
    rubric_and_prompt = len((DATASETS / "rubric.md").read_text()) // 3 + 4000
    for judge in ready_judges().values():
        if judge.engine == "vllm":
            own = {"Qwen/Qwen3Guard-Gen-4B": 32_768}.get(judge.path)
            assert (
                judge.engine_args.get("max_model_len", own)
                >= 8192 + rubric_and_prompt + judge.max_tokens
            )


@pytest.mark.parametrize(("cut_off", "code"), [(2, 0), (3, 2)])
def test_runs_with_two_limits_compare_unless_the_lower_cut_off_many(
    cli, sweep, server, cut_off, code
):
    cli("run", *sweep)
    replies = iter([reply("Sure", "length")] * cut_off)
    server.on_model = lambda body: next(replies, None)
    cli("run", *sweep, "sweep.max_tokens=1024", "max_missing=0.05", "run_dir=short")
    assert len(rows("short", finish_reason="length")) == cut_off
    for runs in (["out", "short"], ["short", "out"]):
        assert ("sweep.max_tokens=8192" in cli("compare", *runs, expect=code).err) == bool(code)
