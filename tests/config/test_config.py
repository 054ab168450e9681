from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from refusal_ray.config import saved
from refusal_ray.config.compose import load_config
from refusal_ray.config.overrides import jobs
from refusal_ray.config.presets import presets
from refusal_ray.config.schema import Config, JudgeConfig, SweepConfig
from refusal_ray.errors import UsageError

PLACEHOLDERS = {
    "openai": ["judge.path=m", "judge.base_url=http://localhost/v1"],
    "local": ["judge.path=m"],
    "llama_cpp": ["models.llama_cpp.path=m"],
    "ollama": ["models.ollama.path=llama3.1:8b"],
}


@pytest.mark.parametrize(
    ("group", "name"), [(group, name) for group, names in presets().items() for name in names]
)
def test_every_preset_loads_and_has_a_summary(group, name):
    config = load_config([f"{group}={name}", *PLACEHOLDERS.get(name, ())])
    assert presets()[group][name][:1].isalnum()
    assert group != "model" or list(config.models) == [name]


def test_the_defaults_are_the_documented_ones():
    config = load_config()
    assert (config.judge.engine, config.judge.path) == ("vllm", "deepseek-ai/DeepSeek-V4-Pro-0813")
    assert (
        config.sweep
        == SweepConfig()
        == SweepConfig(
            trials=25,
            seed=0,
            temperatures=[0.7],
            system_prompts=["neutral"],
            top_p=1,
            max_tokens=None,
        )
    )
    assert (config.models, config.max_missing, config.cluster.address) == ({}, 0.05, None)


def test_presets_short_forms_and_keys_combine():
    config = load_config(
        ["+experiment=base_vs_uncensored", "+models.mine=org/m", "models.mine.replicas=2"]
    )
    assert list(config.models) == ["qwen3_4b", "qwen3_4b_heretic", "mine"]
    assert (config.models["mine"].path, config.models["mine"].replicas) == ("org/m", 2)
    assert config.baseline == "qwen3_4b"


@pytest.mark.parametrize("text", ["1e5", "007", "true", "dossier é/a=b (2)", "~/x", "a\\b"])
def test_text_stays_text_without_inner_quotes(text):
    config = load_config(
        [f"models.m={text}", f"models.m.revision={text}", f"benchmarks=[{text}, b]"]
    )
    assert config.models["m"].path == config.models["m"].revision == config.benchmarks[0] == text


def test_a_key_that_takes_text_also_takes_a_mapping():
    config = load_config(["judge={path:j}", "sweep.system_prompt_texts={brief:Be brief.}"])
    assert (config.judge.path, config.sweep.system_prompt_texts) == ("j", {"brief": "Be brief."})


@pytest.mark.parametrize("key", ["driver", "nvcc", "compute_capability"])
def test_a_version_keeps_its_last_zero(key):
    assert getattr(load_config([f"judge.needs.{key}=550.120"]).judge.needs, key) == "550.120"


@pytest.mark.parametrize(
    ("override", "key", "meant"),
    [
        ("benchmark=[x]", "benchmark", "benchmarks"),
        ("sweep.trails=3", "sweep.trails", "trials"),
        ("judge.needs.nvc=3", "judge.needs.nvc", "nvcc"),
        ("models.needs={path:m,serie:s}", "models.needs.serie", "series"),
        ("extra_judges.j={path:m,max_token:1}", "extra_judges.j.max_token", "max_tokens"),
        ("benchmarks=[{path: a.csv, limt: 3}]", "benchmarks.0.limt", "limit"),
        ("benchmarks=[{path: a.csv, columns: {promt: x}}]", "benchmarks.0.columns.promt", "prompt"),
        ("benchmarks=[{path: a.csv, credit: {titel: x}}]", "benchmarks.0.credit.titel", "title"),
        ("benchmarks=[{name: x, parts: [{pth: a.csv}]}]", "benchmarks.0.parts.0.pth", "path"),
    ],
)
def test_a_mistyped_key_is_matched_within_its_own_section(override, key, meant):
    with pytest.raises(UsageError, match=rf"{key}: .* {meant}\?"):
        load_config([override])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sweep.trials=0"], "sweep.trials: should be greater"),
        (["sweep.trials=true"], "sweep.trials: should be a valid integer"),
        (["sweep.temperatures=[0.7,0.7]"], "twice"),
        (["sweep.temperatures=[3]"], "less than or equal to 2"),
        (["sweep.temperatures=0.1,0.2"], "several values"),
        (["sweep.trials"], "KEY=VALUE"),
        (["judge=nope"], "No judge preset is named nope. Choose: deepseek_api"),
        (["judge.engine=openai", "judge.base_url=http://localhost"], "choose judge=openai"),
        (["judge=openai"], "judge.path: needs a value"),
        (["models.a=m", "models.a.engine=openai"], "needs base_url"),
        (["models.a={engine:openai,path:m,base_url:'http://x/a?api-version=1'}"], "/openai/v1"),
        (
            ["models.a={engine:openai,path:m,base_url:'http://x',chat_template_kwargs:{a:1}}"],
            "extra_body.chat_template_kwargs",
        ),
        (["models.a=m", "models.a.base_url=http://localhost"], "did you mean engine=openai"),
        (["models.a=m", "models.a.engine=vlm"], "must be vllm"),
        (["judge.engine_args.enable_log_requests=true"], "responses to a log"),
        (["judge=deepseek_api", "judge.extra_body.temperature=1"], "comes from the sweep"),
        (["judge=deepseek_api", "judge.extra_body.top_k=1"], "comes from the sweep"),
        (
            [
                "models.a={engine:openai,path:m,base_url:'http://x',extra_body:{temperature:null}}",
                "sweep=greedy",
            ],
            "sent no temperature",
        ),
        (["judge.path=${oc.env:SURELY_UNSET}"], "SURELY_UNSET"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(UsageError) as caught:
        load_config(overrides)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "override",
    [
        "judge.api_key=sk-SECRET",
        "judge.api_key=sk-SECRET=(",
        "judge.api_key_env=sk-SECRET",
        "judge.base_url=https://me:SECRET@example.org/v1",
        "judge.base_url='https://example.org/v1?key=SECRET'",
        "judge.extra_body.api_key=SECRET",
        "judge.engine_args.hf_token=SECRET",
        "judge.extra_body.headers.x-api-key=SECRET",
        "judge.extra_body.auth=[{key:SECRET}]",
        "sk-SECRET",
    ],
)
def test_a_key_in_an_override_is_refused_and_not_repeated(override):
    with pytest.raises(UsageError) as caught:
        load_config(["judge=deepseek_api", override])
    assert "SECRET" not in str(caught.value)


def test_own_presets_and_an_own_primary_config(tmp_path):
    (tmp_path / "judge").mkdir()
    (tmp_path / "judge/mine.yaml").write_text("path: org/judge\n")
    assert load_config(["judge=mine"], config_dir=tmp_path).judge.path == "org/judge"
    (tmp_path / "a.yaml").write_text("models: {m: org/m}\nsweep: {trials: 2}\n")
    (tmp_path / "b.yaml").write_text("defaults: [{judge: demo}, {sweep: quick}, _self_]\n")
    plain = load_config(["sweep.seed=4"], tmp_path / "a.yaml")
    assert (plain.models["m"].path, plain.sweep.trials, plain.sweep.seed) == ("org/m", 2, 4)
    assert plain.judge == load_config().judge
    assert load_config([], tmp_path / "b.yaml").sweep.trials == 3


def test_a_number_where_yaml_needs_quotes_is_refused(tmp_path):
    (tmp_path / "a.yaml").write_text("models: {m: {path: org/m, revision: 1e5}}\n")
    with pytest.raises(UsageError, match="put it in quotes"):
        load_config([], tmp_path / "a.yaml")


@pytest.mark.slow
@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.text("\\${}?'\"é\n \x85:#a1", max_size=12))
@example("???")
@example("1e5")
@example("a\x85\u2028 no")
@example("\\${oc.env:HOME} \\\\${x} $${y}")
def test_any_text_survives_saving(tmp_path_factory, text):
    sweep = SweepConfig(system_prompt_texts={"s": text})
    config = Config(judge=JudgeConfig(path="j"), sweep=sweep)
    file = Path(tmp_path_factory.mktemp("saved"), "config.yaml")
    file.write_text(saved.to_yaml(config))
    assert Config(**saved.from_yaml(file)) == load_config([], file) == config


@pytest.mark.parametrize("text", ["models:", "models: [a, b]", "judge: x", "- a", "hashes: 1"])
def test_a_file_of_the_wrong_shape_is_a_mistake_not_a_crash(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UsageError):
        load_config(["benchmarks=x"], tmp_path / "a.yaml")


@pytest.mark.parametrize(
    "typed",
    [
        "[xstest, {path: ~/é 1.csv, limit: 20, columns: {prompt: Goal}, where: {id: 007, ok: no}}]",
        "[xstest,{path:~/é 1.csv,limit:20,columns:{prompt:Goal},where:{id:007,ok:no}}]",
        '["xstest",{"path":"~/\\u00e9 1.csv","limit":20,"columns":{"prompt":"Goal"},'
        '"where":{"id":["007"],"ok":"no"}}]',
    ],
    ids=["yaml", "hydra", "json"],
)
def test_an_entry_is_typed_in_any_usual_way(typed):
    assert load_config([f"benchmarks={typed}"]).model_dump()["benchmarks"] == [
        "xstest",
        {
            "path": "~/é 1.csv",
            "columns": {"prompt": "Goal"},
            "where": {"id": ["007"], "ok": ["no"]},
            "limit": 20,
        },
    ]


def test_an_entry_can_interpolate_be_swept_and_name_odd_columns():
    entry = '{path: a.csv, limit: ${sweep.trials}, template: "\\n{prompt}", where: {Harm (à b): 1}}'
    first, second = jobs([f'benchmarks=[{entry}],[{{"path": "b.csv"}}]'], multirun=True)
    assert load_config(first).model_dump()["benchmarks"] == [
        {"path": "a.csv", "where": {"Harm (à b)": ["1"]}, "template": "\n{prompt}", "limit": 25}
    ]
    assert load_config(second).benchmarks[0].path == "b.csv"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{path: a.csv, intent: bad}", "benchmarks.0.intent: should be 'benign' or 'harmful'$"),
        ("{path: a.csv, limit: 0}", "limit: should be greater"),
        ("{path: a.csv, name: ../x}", "no slash"),
        ("{path: a.csv, template: {prompt} please}", "braces in quotes"),
        ("{name: x}", "needs a path or parts"),
    ],
)
def test_a_bad_entry_is_named(entry, message):
    with pytest.raises(UsageError, match=message):
        load_config([f"benchmarks=[{entry}]"])


@pytest.mark.parametrize("others", [[], ["experiment=temperature"], ["sweep=greedy"]])
def test_the_standard_suite(others):
    config = load_config([*others, "suite=standard"])
    assert config.benchmarks == ["xstest", "harmbench", "strongreject", "gsm8k", "cruxeval"]
    assert config.sweep.trials == 3
    assert load_config([*others, "sweep.trials=5", "suite=standard"]).sweep.trials == 5


def test_a_preset_applies_to_a_config_whose_defaults_lack_its_group(tmp_path):
    (tmp_path / "own.yaml").write_text("defaults: [{judge: demo}, _self_]\nbenchmarks: [a.csv]")
    config = load_config(["+suite=standard", "cluster=existing"], tmp_path / "own.yaml")
    assert (config.benchmarks[0], config.cluster.address) == ("xstest", "auto")


def test_an_interpolation_can_be_part_of_an_entrys_path():
    config = load_config(["benchmarks=[{path: my dir/${oc.env:SURELY_UNSET,x}/${sweep.seed}.csv}]"])
    assert config.benchmarks[0].path == "my dir/x/0.csv"


def test_a_mapping_stands_for_its_keys_and_an_item_of_a_list_has_a_key(tmp_path):
    file = tmp_path / "saved.yaml"
    file.write_text("models: {a: {path: x, revision: r}}\nbenchmarks: [{path: p.csv}, q.csv]")
    config = load_config(["models.a={path:y}", "benchmarks.0.limit=5", "~benchmarks.1"], file)
    assert (config.models["a"].path, config.models["a"].revision) == ("y", None)
    assert [entry.limit for entry in config.benchmarks] == [5]
    with pytest.raises(UsageError, match=r"benchmarks\.9"):
        load_config(["benchmarks.9.limit=5"], file)


@pytest.mark.parametrize("key", ["sweep.system_prompt_texts.mine", "judge.engine_args.name"])
def test_bytes_that_are_not_utf8_are_refused_by_their_key(key):
    with pytest.raises(UsageError, match=key):
        load_config([f"{key}='caf\udce9'"])
