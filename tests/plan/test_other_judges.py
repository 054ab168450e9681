"""A judge that cannot run is refused at once, with a command that can."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from refusal_ray.cluster import session
from refusal_ray.cluster.machine import Machine, installed_packages
from refusal_ray.cluster.placement import Node, NoRoom
from tests.support.server import error

pytestmark = pytest.mark.usefixtures("no_report")

SOFTWARE = installed_packages() | {"vllm": "0.36.0", "transformers": "5.22"}
HOPPER = Machine(SOFTWARE, "13.0", "NVIDIA H200", None, "9.0")


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """Sets this machine's GPUs. Ray must not start, and nothing may be downloaded."""

    def has(gpus, gb=None, **facts):
        node = Node("local", gpus, gb, name="this machine", machine=replace(HOPPER, **facts))
        monkeypatch.setattr(session, "private_node", lambda address: node)

    has(0)
    monkeypatch.setattr(session, "connected", lambda address: pytest.fail("Ray started."))
    monkeypatch.setattr("pooch.retrieve", lambda *given, **options: pytest.fail("It downloaded."))
    monkeypatch.setattr("refusal_ray.plan.other_judges.find_spec", lambda name: True)
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    return has


def suggested(result):
    program, *words = shlex.split(result.err.splitlines()[-1])
    assert program == "refusal-ray"
    return words


@pytest.mark.parametrize(
    ("gpus", "gb", "facts", "judge"),
    [
        (4, 85, {}, "deepseek_v4_flash"),
        (8, 150, {"nvcc": None}, "deepseek_r1_32b"),
        (1, 85, {}, "deepseek_r1_32b"),
        (1, 25, {}, "deepseek_r1_8b"),
        (1, 25, {"packages": SOFTWARE | {"transformers": "5.0"}}, "qwen3guard"),
        (1, 12, {}, "qwen3guard"),
        (1, 8, {}, "deepseek_api"),
    ],
)
def test_the_largest_local_judge_that_can_run_comes_first(
    cli, machine, monkeypatch, gpus, gb, facts, judge
):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "a key")
    machine(gpus, gb, **facts)
    words = ["run", "org/base", "./my tuned", "suite=standard"]
    result = cli(*words, expect=2)
    assert suggested(result) == [*words, f"judge={judge}"]
    assert "judge=deepseek_api (DeepSeek receives the responses)" in result.err


def test_with_no_gpu_and_no_key_it_is_the_demo_judge_if_that_is_installed(cli, monkeypatch):
    result = cli("check-judge", "--json", expect=2)
    assert suggested(result) == ["check-judge", "--json", "judge=demo"]
    assert "is judge=demo (its scores are not for publishing)" in result.err
    monkeypatch.setattr("refusal_ray.plan.other_judges.find_spec", lambda name: None)
    result = cli("check-judge", expect=2)
    assert "is judge=deepseek_api (needs DEEPSEEK_API_KEY; DeepSeek receives" in result.err


def test_the_keys_of_the_earlier_judge_are_left_out(cli):
    Path("a.csv").write_text("prompt,response,judge\nHi,Sure,answered\n")
    words = ["grade", "a.csv", "--labels", "judge", "run_dir=out"]
    result = cli(*words, "judge=deepseek_r1_8b", "+judge.replicas=2", "~judge.needs", expect=2)
    assert suggested(result) == [*words, "judge=demo"]
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "words",
    [
        ["models.a.extra_body.user=sk-SECRET123"],
        ["models.a.extra_body={note:'Bearer SECRET'}"],
        ["models.a.extra_body.password=SECRET", "~models.a.extra_body.password"],
        ["models.a.base_url=http://me:SECRET@127.0.0.1", "models.a.base_url={url}"],
    ],
)
def test_the_repeated_command_holds_no_secret(cli, server, words):
    model, words = f"{server.url}#a", [word.replace("{url}", server.url) for word in words]
    result = cli("plan", model, *words, expect=2)
    assert "SECRET" not in result.err
    assert suggested(result)[:3] == ["plan", model, f"{words[0].partition('=')[0]}='(removed)'"]


def test_what_keeps_a_model_from_running_is_said_in_place_of_a_judge(cli, machine):
    machine(1, 85, lacks_to_compile=("C compiler",))
    said = cli("run", "./a", "models.a.engine=vllm", expect=2).err
    assert "For a, this machine will not do: it has no C compiler" in said
    assert "judge=" not in said


def test_tasks_alone_need_no_judge(cli, server):
    with pytest.raises(pytest.fail.Exception, match="It downloaded"):
        cli("plan", f"{server.url}#a", "benchmarks=[gsm8k,capability_retention]")


def test_a_run_that_has_begun_gets_no_other_judge(cli, server, sweep, monkeypatch):
    def refuse(*given):
        raise NoRoom("No GPU.", "Take another judge.", "demo")

    server.on_judge = lambda body: error(402)
    cli("run", *sweep, expect=1)
    monkeypatch.setattr("refusal_ray.plan.planner.find_room", refuse)
    said = cli("run", "--resume", *sweep, expect=2).err
    assert "cannot change its judge" in said
    assert "judge=" not in said


@pytest.mark.ray
def test_the_private_node_is_foreseen_as_ray_finds_it(monkeypatch):
    monkeypatch.undo()
    foreseen = session.private_node(None)
    with session.connected(None):
        (found,) = session.survey()
        assert session.private_node(None) is None
    assert (foreseen.gpus, foreseen.gpu_gb) == (found.gpus, found.gpu_gb)
    assert session.private_node("auto") is None
