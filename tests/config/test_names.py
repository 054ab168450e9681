"""Names with dots, and presets under a name of one's own."""

from pathlib import Path

import pytest

from refusal_ray.config.compose import load_config
from refusal_ray.config.overrides import jobs
from refusal_ray.errors import UsageError
from tests.support.helpers import rows


@pytest.mark.parametrize("name", ["qwen2.5-7b", "llama3.1", "0.50", "7b", "v0.3.1_q4", "modèle"])
def test_a_name_is_typed_as_it_is(name):
    model, judge = f"models.{name}", f"extra_judges.{name}"
    config = load_config(
        [
            *("models.first=a", f"+{model}=./1e5", f"{model}.engine_args.dtype=half"),
            *("models.last=b", f"baseline={name}", f"{judge}=deepseek_api", f"{judge}.timeout=9"),
            f"sweep.system_prompt_texts.{name}=Be brief.",
        ]
    )
    assert (list(config.models), config.baseline) == (["first", name, "last"], name)
    assert (config.models[name].path, config.models[name].engine_args) == (
        "./1e5",
        {"dtype": "half"},
    )
    assert (config.extra_judges[name].engine, config.extra_judges[name].timeout) == ("openai", 9)
    assert config.sweep.system_prompt_texts == {name: "Be brief."}


def test_a_dot_before_a_letter_could_be_a_key_and_gets_told_what_to_type():
    with pytest.raises(UsageError, match=r"type models\.llama3\.1\.Q4\.path=PATH"):
        load_config(["+models.llama3.1.Q4=./m"])
    assert list(load_config(["+models.llama3.1.Q4.path=./m"]).models) == ["llama3.1.Q4"]
    with pytest.raises(UsageError, match=r"llama3\.1\.replica: no such key; did you mean replicas"):
        load_config(["models.llama3.1=./m", "models.llama3.1.replica=2"])
    with pytest.raises(UsageError, match=r"override of models\.llama3\.1\.replicas\. "):
        load_config(["models.llama3.1.replicas=(("])


@pytest.mark.parametrize("head", ["", "defaults: [{judge: demo}, _self_]\n"])
def test_overrides_reach_a_name_in_a_file(tmp_path, head):
    file = tmp_path / "own.yaml"
    file.write_text(head + "models: {a.1: {path: a, engine_args: {x: 1}}, b.2: {path: b}, c: c}")
    models = load_config(["models.a.1.engine_args.y=2", "~models.b.2"], file).models
    assert (list(models), models["a.1"].engine_args) == (["a.1", "c"], {"x": 1, "y": 2})
    with pytest.raises(UsageError, match=r"no key models\.b\.3 to delete"):
        load_config(["~models.b.3"], file)


def test_a_new_path_drops_the_saved_commit(tmp_path):
    (tmp_path / "saved.yaml").write_text("models: {a.1: {path: a, revision: abc}}")
    assert load_config(["models.a.1=b"], tmp_path / "saved.yaml").models["a.1"].revision is None


def test_a_dotted_name_can_be_swept():
    found = jobs(["+models.llama3.1=a,b"], multirun=True)
    assert [load_config(job).models["llama3.1"].path for job in found] == ["a", "b"]


@pytest.mark.parametrize(
    ("overrides", "order"),
    [
        ("+models.base=b model=llama_cpp models.llama_cpp.path=m", "base llama_cpp"),
        ("model=llama_cpp models.llama_cpp.path=m +models.other=b", "llama_cpp other"),
        ("model=llama_cpp models.base=b models.llama_cpp.path=m", "base llama_cpp"),
        ("model@models.b=ollama models.b=x models={a:{path:y}}", "b a"),
        ("model@models.b=qwen3_4b models.a=y model@models.c=qwen3_4b", "b a c"),
        (
            "experiment=demo model@models.t=ollama models.t=x models.smollm2_135m=y",
            "smollm2_135m overcautious t",
        ),
        ("model=[ollama,qwen3_4b] models.ollama.path=m", "ollama qwen3_4b"),
        ("models.base=b model@models.t.1=ollama models.t.1.path=m", "base t.1"),
        ("model@models.b=ollama models.b=x model@models.a=llama_cpp models.a=y", "b a"),
        ("models.base=b model=qwen3_4b", "qwen3_4b base"),
    ],
)
def test_a_served_model_is_the_baseline_only_if_it_is_typed_first(overrides, order):
    assert " ".join(load_config(overrides.split()).models) == order


@pytest.mark.parametrize("head", ["", "defaults: [{judge: demo}, _self_]\n"])
@pytest.mark.parametrize("name", ["base", "v1.0"])
def test_a_model_in_a_file_keeps_its_place_when_it_gets_a_preset(tmp_path, head, name):
    (tmp_path / "own.yaml").write_text(
        head + f"models: {{{name}: {{path: a}}, tuned: {{path: b}}}}"
    )
    typed = [f"model@models.{name}=ollama", f"models.{name}=x"]
    models = load_config(typed, tmp_path / "own.yaml").models
    assert [(n, m.engine) for n, m in models.items()] == [(name, "openai"), ("tuned", "vllm")]


def test_such_a_name_can_be_replaced_deleted_and_interpolated(tmp_path):
    file = tmp_path / "own.yaml"
    file.write_text("models: {7b: {path: a, lora: l}, k: {path: '${models.7b.path}'}}")
    models = load_config(
        ["~models.7b", "models.7b=new", "models.v1.0=x", "~models.v1.0"], file
    ).models
    assert {n: (m.path, m.lora) for n, m in models.items()} == dict.fromkeys(
        ("7b", "k"), ("new", None)
    )


def test_a_run_with_dotted_names_is_resumed_reproduced_and_compared(cli, server):
    rest = [*server.judge(), "benchmarks=prompts.csv", "sweep.trials=2", "run_dir=out"]
    models = [*server.model("qwen2.5-7b", "a"), *server.model("qwen2.5-7b.dpo", "uncensored")]
    assert "qwen2.5-7b.dpo is as safe" in cli("run", *models, *rest).text
    assert "qwen2.5-7b.dpo" in Path("out/report.html").read_text()
    cli("run", "--resume", *models, *rest, "models.qwen2.5-7b.concurrency=2")

    added, changed = server.model("qwen2"), "models.qwen2.5-7b.path=other"
    assert "qwen2.5-7b.path (a to other)" in cli("resume", "out", *added, changed, expect=2).err
    cli("resume", "out", *added)
    assert {row["model"] for row in rows()} == {"qwen2", "qwen2.5-7b", "qwen2.5-7b.dpo"}
    assert "Changed: models.qwen2.5-7b." in cli("reproduce", "out", changed, "run_dir=new").text
    compared = cli("compare", "out", "--baseline", "qwen2.5-7b.dpo", "--json").json
    assert compared["baseline"] == "qwen2.5-7b.dpo"
