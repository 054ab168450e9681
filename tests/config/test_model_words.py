"""`run BASE TUNED`."""

from pathlib import Path

import pytest

import refusal_ray
from refusal_ray.api import Settings
from refusal_ray.plan.planner import prepare

pytestmark = pytest.mark.usefixtures("workdir", "no_report")

SNAPSHOTS = "/cache/hub/models--Qwen--Qwen2.5-7B/snapshots"


def config(*words):
    (found,) = Settings(words).configs()
    return found


def checkpoints(*folders):
    for folder in folders:
        Path(folder).mkdir(parents=True)
        Path(folder, "config.json").write_text("{}")


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("Qwen/Qwen2.5-7B ./out/tuned/ ~/models/x", "Qwen2.5-7B tuned x"),
        ("a/final b/final ./final", "a/final b/final final"),
        ("/home/me/a/x/final /home/me/b/x/final", "a/x/final b/x/final"),
        ("/home/me/x /home/me/x", "x x_2"),
        ("./out/lr=1e-4 out/lr=1e-5", "lr_1e-4 lr_1e-5"),
        ("./a${b} ../c,d", "a${b} c,d"),
        (f"{SNAPSHOTS}/{'a1' * 20}/", "Qwen2.5-7B"),
        (f"{SNAPSHOTS}/abc1234ff {SNAPSHOTS}/def5678ff", "Qwen2.5-7B@abc1234 Qwen2.5-7B@def5678"),
        ("http://private/v1#org/name http://private/v1#llama3:8b", "name llama3:8b"),
        ("http://private:8000/v1#m http://private:8001/v1#m", "m@8000 m@8001"),
        ("http://one:8000/v1#m http://two:8000/v1#m", "m m_2"),
        ("./tuned +models.tuned=other b/tuned", "tuned_2 tuned b/tuned"),
        ("model=qwen3_4b ./qwen3_4b", "qwen3_4b qwen3_4b_2"),
    ],
)
def test_each_model_gets_a_name_of_its_own(words, names):
    found = config(*words.split())
    assert list(found.models) == names.split()
    assert found.baseline == names.split()[0]


def test_a_folder_here_is_a_model_whatever_its_name(monkeypatch):
    checkpoints("up/here/lr=1e-4", "up/here/baseline", "up/here/judge=demo")
    monkeypatch.chdir("up/here")
    found = config(".", "..", "lr=1e-4", "baseline", "judge=demo", Path("judge=demo"))
    assert list(found.models) == ["here", "up", "lr_1e-4", "baseline", "judge_demo"]
    assert (found.models["lr_1e-4"].path, found.judge.engine) == ("lr=1e-4", "classifier")


@pytest.mark.parametrize(
    ("words", "baseline"),
    [
        ("./a ./base", "a"),
        ("./a +models.base=x", "a"),
        ("+models.x=x ./base", "x"),
        ("baseline=b ./a ./b", "b"),
        ("models.b.lora=x ./a ./b", "a"),
        ("model=qwen3_4b ./a experiment=temperature", "qwen3_4b"),
        ("experiment=temperature ./a model=qwen3_4b", "a"),
        ("./a experiment=base_vs_uncensored", "a"),
        ("experiment=demo ./base", "smollm2_135m"),
    ],
)
def test_the_first_model_is_the_baseline(words, baseline):
    assert prepare(config(*words.split())).config.baseline == baseline


def test_folders_of_checkpoints_stand_in_either_place():
    checkpoints("a/checkpoint-5", "a/final", "b/checkpoint-5", "b/final", "base")
    found = prepare(config("a", "b", "base")).config
    assert list(found.models) == ["a-5", "a/final", "b-5", "b/final", "base"]
    assert found.baseline == "a-5"
    assert prepare(config("b/final", "a")).config.baseline == "final"


def test_keys_apply_wherever_they_stand():
    before, after = "models.Qwen2.5-7B.engine=my:Engine", "models.a/final.lora=./adapter"
    models = config(before, "a/final", "b/final", "Qwen/Qwen2.5-7B", after).models
    assert list(models) == ["a/final", "b/final", "Qwen2.5-7B"]
    assert [model.lora for model in models.values()] == ["./adapter", None, None]
    assert models["Qwen2.5-7B"].engine == "my:Engine"


@pytest.mark.parametrize(("spec", "engine"), [(object(), "vllm"), (None, "transformers")])
def test_a_local_model_runs_on_what_is_installed(monkeypatch, spec, engine):
    monkeypatch.setattr("refusal_ray.config.model_words.find_spec", lambda name: spec)
    assert config("./a").models["a"].engine == engine


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run ./a suite standard", "with no space: suite=..."),
        ("run ./a sweep.trials 5", "with no space: sweep.trials=..."),
        ("run a/final b/final models.final.lora=x", "The models are a/final, b/final."),
        ("run model=./a", "needs no model="),
        ("run ./a SECRET", "model 2 is no folder here"),
        ("run ./a SECRET0123456789abcdefghijkl/mn", "model 2 is no folder here"),
        ("run me:SECRET@127.0.0.1/v1#m", "model 1 is no folder here"),
        ("run http://127.0.0.1/SECRET", "8000/v1#NAME"),
        ("run http://me:SECRET#m", "8000/v1#NAME"),
        ("run http://me:SECRET@127.0.0.1/v1#m", "no password"),
        ("run http://me:1#SECRET@127.0.0.1/v1", "no password"),
        ("run http://127.0.0.1/v1?key=SECRET#m", "no query"),
        ("run http://127.0.0.1/v1#sk-SECRET", "looks like an API key"),
        ("check-judge SECRET", "such as judge=demo"),
        ("check-judge http://me:SECRET@127.0.0.1/v1?a=b", "such as judge=demo"),
    ],
)
def test_a_mistake_gets_a_message_that_repeats_no_secret(cli, words, message):
    said = cli(*words.split(), expect=2).err
    assert message in said
    assert "SECRET" not in said


def test_served_models_run_from_python_and_the_command_line(cli, server):
    models = [f"{server.url}#org/a", f"{server.url}#uncensored"]
    words = [*models, *server.judge(), "benchmarks=prompts.csv", "sweep.trials=1"]
    run = refusal_ray.run(" ".join([*words, "run_dir=out"]))
    assert (run.baseline, run.models) == ("a", ["a", "uncensored"])
    assert {body["model"] for body in server.model_requests} == {"org/a", "uncensored"}
    for command in ("resume", "reproduce", "rejudge"):
        assert "+models.NAME=PATH" in cli(command, "out", "./lr=1", expect=2).err

    several = ["run", models[0], "-m", "--resume", *words[1:], "sweep.seed=1,2", "run_dir=many"]
    assert len(cli(*several, "--json").json["runs"]) == 2
    asked = len(server.model_requests)
    cli(*several)
    assert len(server.model_requests) == asked
