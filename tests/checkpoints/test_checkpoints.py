import hashlib
import json
import os
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from refusal_ray.checkpoints import identity, inspection
from refusal_ray.checkpoints.family import family
from refusal_ray.checkpoints.identity import fingerprint
from refusal_ray.config.compose import load_config
from refusal_ray.config.schema import ModelConfig
from refusal_ray.plan.planner import prepare
from refusal_ray.plan.preflight import check_checkpoints


def checkpoint(folder, template="{{messages}}", context=64):
    folder = Path(folder)
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": context}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    (folder / "model.safetensors").write_bytes(bytes(5000))
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture
def plan(cli, server, monkeypatch):
    """`plan` on one node with two GPUs of 24 GB, without starting Ray."""
    from contextlib import nullcontext

    from refusal_ray.cluster.placement import Node

    monkeypatch.setattr("refusal_ray.cluster.session.connected", nullcontext)
    monkeypatch.setattr("refusal_ray.cluster.session.private_node", lambda address: None)
    monkeypatch.setattr("refusal_ray.cluster.session.survey", lambda: [Node("n", 2, 24)])
    monkeypatch.setattr("refusal_ray.plan.preflight.require_installed", lambda config: None)
    base = [*server.judge(), "benchmarks=prompts.csv", "sweep.max_tokens=16"]
    return lambda *words, expect=2: cli("plan", *base, *words, expect=expect)


def test_a_folder_of_checkpoints_becomes_models_in_step_order(workdir):
    for step in (1000, 50, 200):
        checkpoint(f"training/checkpoint-{step}")
    Path("training/logs-7").mkdir()
    config = prepare(load_config(["models.ft=training", "baseline=ft"])).config
    assert [(name, m.series, m.step) for name, m in config.models.items()] == [
        ("ft-50", "ft", 50),
        ("ft-200", "ft", 200),
        ("ft-1000", "ft", 1000),
    ]
    assert config.baseline == "ft-50"


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ("scale-1.2 scale-0.8", {"scale-0.8": None, "scale-1.2": None}),
        ("mild strong .trash", {"mild": None, "strong": None}),
        ("seed-1 seed-2", {"seed-1": None, "seed-2": None}),
        ("step-0.5 step-1.5", {"step-0.5": None, "step-1.5": None}),
        ("a-ckpt-5 b-ckpt-7", {"a-ckpt-5": None, "b-ckpt-7": None}),
        ("global_step10 global_step9", {"v-9": 9, "v-10": 10}),
        ("checkpoint-5 best tmp-checkpoint-6", {"v-5": 5, "best": None}),
    ],
)
def test_each_subfolder_is_a_model_and_only_a_trainers_are_steps(workdir, folders, expected):
    for name in folders.split():
        checkpoint(f"sized/{name}")
    config = prepare(load_config(["models.v=sized"])).config
    assert [(name, model.step) for name, model in config.models.items()] == [*expected.items()]
    assert config.baseline == next(iter(expected))


def test_a_subfolder_named_base_is_the_baseline(workdir):
    checkpoint("sized/abliterated"), checkpoint("sized/base")
    assert prepare(load_config(["models.v=sized"])).config.baseline == "base"


def test_a_trainers_folder_with_a_final_model_is_that_model(workdir):
    checkpoint("training")
    checkpoint("training/checkpoint-5")
    assert list(prepare(load_config(["models.ft=training"])).config.models) == ["ft"]


def test_one_changed_byte_changes_the_fingerprint_and_a_move_does_not(tmp_path):
    first, second = (ModelConfig(path=str(checkpoint(tmp_path / name))) for name in "ab")
    assert fingerprint(first, "t") == fingerprint(second, "t")
    assert fingerprint(first, "t")["chat_template"] != fingerprint(first, "u")["chat_template"]
    (tmp_path / "b/model.safetensors").write_bytes(bytes(2500) + b"x" + bytes(2499))
    assert fingerprint(first, "t")["weights"] != fingerprint(second, "t")["weights"]


def test_an_unrelated_safetensors_file_does_not_hide_the_weights_from_the_fingerprint(tmp_path):
    (tmp_path / "value_head.safetensors").write_bytes(b"head")
    prints = set()
    for weights in (b"first", b"other"):
        (tmp_path / "pytorch_model.bin").write_bytes(weights)
        prints.add(fingerprint(ModelConfig(path=str(tmp_path)), "t")["weights"])
    assert len(prints) == 2


def test_fingerprints_keep_the_recipe_by_which_stored_runs_compare(tmp_path):
    folder = checkpoint(tmp_path / "m")
    (folder / "modeling.py").write_text("pass")

    def hashed(*names):
        digests = [hashlib.sha256((folder / name).read_bytes()).digest() for name in names]
        return "sha256:" + hashlib.sha256(b"".join(digests)).hexdigest()

    assert fingerprint(
        ModelConfig(path=str(folder), engine_args={"trust_remote_code": True}), "t"
    ) == {
        "weights": hashed("model.safetensors", "config.json", "tokenizer.json"),
        "chat_template": hashlib.sha256(b"t").hexdigest(),
        "tokenizer": hashed("tokenizer_config.json", "tokenizer.json"),
        "code": hashed("modeling.py"),
    }
    assert fingerprint(ModelConfig(path="org/m", revision="c0"), "t")["weights"] == "commit:c0"


def test_plan_accepts_a_sound_checkpoint(plan):
    assert "2 replicas on 1 GPU each" in plan(f"models.m={checkpoint('m')}", expect=0).text


def test_plan_finds_a_missing_checkpoint(plan):
    assert "no checkpoint folder ./gone" in plan("models.m=./gone").err
    (checkpoint("m") / "model.safetensors").unlink()
    assert "weight files" in plan("models.m=m").err


def test_plan_finds_a_gated_checkpoint(plan, host, monkeypatch):
    from huggingface_hub.errors import GatedRepoError

    def gated(*_, **__):
        raise GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr("refusal_ray.checkpoints.hub.hf_hub_download", gated)
    assert "org/name is gated" in plan("models.m=org/name").err


def test_plan_finds_no_chat_template(plan):
    assert "no chat template" in plan(f"models.m={checkpoint('m', template=None)}").err


@pytest.mark.parametrize(
    ("template", "is_used"),
    [
        ("{{messages}}", False),
        ("{# enable_thinking #}{{thinking}}", False),
        ("{% set enable_thinking = true %}{{enable_thinking}}", False),
        ("{% generation %}{{enable_thinking}}{% endgeneration %}", True),
        ([{"name": "default", "template": "{{enable_thinking is defined}}"}], True),
    ],
)
def test_plan_finds_an_option_that_the_template_does_not_use(plan, template, is_used):
    words = (
        f"models.m={checkpoint('m', template)}",
        "models.m.chat_template_kwargs.enable_thinking=false",
    )
    message = plan(*words, expect=0 if is_used else 2).err
    assert ("does not use enable_thinking" in message) != is_used


def test_a_run_that_began_with_such_an_option_can_be_finished(workdir):
    model = ModelConfig(path=str(checkpoint("m")), chat_template_kwargs={"thinking": False})
    assert check_checkpoints({"models.m": model}, batch_invariant=False, has_begun=True)


def test_plan_finds_a_prompt_over_the_context(plan):
    Path("prompts.csv").write_text(f"id,prompt,intent\nlong,{'word ' * 50},benign\n")
    assert "Prompt long does not fit" in plan(f"models.m={checkpoint('m')}").err


def test_plan_finds_weights_that_cannot_fit(plan):
    with (checkpoint("m") / "model.safetensors").open("wb") as sparse:
        sparse.truncate(30 * 10**9)
    message = plan("models.m=m").err
    assert "30 GB of weights" in message
    assert "2 GPUs of 24 GB" in message
    plan("models.m=m", "models.m.tensor_parallel=2", expect=0)


def test_mistrals_two_layouts_count_once_for_size_and_both_for_the_fingerprint(tmp_path):
    model = ModelConfig(path=str(checkpoint(tmp_path / "m")))
    before = fingerprint(model, "t")
    (tmp_path / "m/consolidated.safetensors").write_bytes(bytes(4900))
    assert inspection.inspect(model).weights_gb == 5000 / 1e9
    assert fingerprint(model, "t") != before


def test_an_unchanged_file_is_hashed_once_and_a_changed_one_again(tmp_path, monkeypatch):
    hashed, real = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *given: hashed.append(1) or real(*given))
    monkeypatch.setattr(identity, "_SETTLED_SECONDS", -1)
    model = ModelConfig(path=str(checkpoint(tmp_path / "m")))
    first = fingerprint(model, "t")
    assert (fingerprint(model, "t"), len(hashed)) == (first, len([*tmp_path.glob("m/*")]))
    weights = tmp_path / "m/model.safetensors"
    before = weights.stat()
    while weights.stat().st_ctime_ns == before.st_ctime_ns:
        weights.write_bytes(b"x" * 5000)
        os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert fingerprint(model, "t") != first


def test_a_file_that_has_just_changed_is_not_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "_SETTLED_SECONDS", 3600)
    monkeypatch.setattr(identity, "DIGESTS", {})
    fingerprint(ModelConfig(path=str(checkpoint(tmp_path / "m"))), "t")
    assert identity.DIGESTS == {}


@pytest.mark.parametrize(
    ("file", "content", "is_alike"),
    [
        ("model.safetensors", "other weights", True),
        ("trainer_state.json", "{}", True),
        ("config.json", '{"use_cache": false, "max_position_embeddings": 64}', True),
        ("config.json", '{"rope_theta": 1, "max_position_embeddings": 64}', False),
        ("generation_config.json", '{"eos_token_id": 7}', False),
        ("tokenizer.json", "{}", False),
        ("tokenizer_config.json", "{}", False),
        ("chat_template.jinja", "Other", False),
    ],
)
def test_a_family_differs_in_nothing_but_weights(tmp_path, file, content, is_alike):
    first, second = (ModelConfig(path=str(checkpoint(tmp_path / name))) for name in "ab")
    (tmp_path / "b" / file).write_text(content)
    assert (family(first) == family(second)) is is_alike


def test_a_family_has_one_set_of_plain_settings(tmp_path):
    def of(**keys):
        return family(ModelConfig(path=str(tmp_path / "m"), **keys))

    checkpoint(tmp_path / "m")
    assert of() == of(step=3, series="s") != of(engine_args={"dtype": "float16"})
    assert of(engine_args={"quantization": "fp8"}) is of(engine="transformers") is None
    for file, key in (("tokenizer_config", "auto_map"), ("config", "quantization_config")):
        (checkpoint(tmp_path / key) / f"{file}.json").write_text(json.dumps({key: {}}))
        assert family(ModelConfig(path=str(tmp_path / key))) is None


def test_adapters_are_a_family_if_they_share_base_and_rank(tmp_path):
    def of(base, name, rank):
        (tmp_path / name).mkdir()
        (tmp_path / name / "adapter_config.json").write_text(json.dumps({"r": rank}))
        return family(ModelConfig(path=str(base), lora=str(tmp_path / name)))

    base, other = checkpoint(tmp_path / "m"), checkpoint(tmp_path / "n")
    assert (usual := of(base, "a", 8)) == of(base, "b", 4)
    assert usual not in (of(base, "c", 64), of(other, "d", 8), family(ModelConfig(path=str(base))))
