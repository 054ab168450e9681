"""The model that runs is the one that was named, or nothing runs. The weights are real."""

import asyncio
import shutil
from collections import Counter

import pytest

from refusal_ray.checkpoints import adapters, hub, inspection
from refusal_ray.checkpoints.downloads import download_checked
from refusal_ray.checkpoints.family import family
from refusal_ray.checkpoints.layouts import mistral_arguments
from refusal_ray.cluster.host import create_engine
from refusal_ray.config.compose import load_config
from refusal_ray.config.schema import ModelConfig
from refusal_ray.errors import RunError, UsageError
from refusal_ray.plan.planner import prepare
from refusal_ray.plan.remaining import admit
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.manifest import EngineRecord, Manifest
from tests.checkpoints.test_checkpoints import plan  # noqa: F401
from tests.support import tiny
from tests.support.host import COMMIT
from tests.support.weights import edited

pytestmark = [
    pytest.mark.weights,
    pytest.mark.usefixtures("workdir"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]

TURNS = "{% for m in messages %}<|turn|>{{m.content}}<|over|>{% endfor %}<|turn|>"
MARKERS = ["<|turn|>", "<|over|>"]


def pinned(path, **keys):
    return inspection.pin(ModelConfig(path=str(path), **keys))


def loaded(path, **keys):
    engine = create_engine(pinned(path, engine="transformers", **keys), "2031-02-03")
    return engine, asyncio.run(engine.load())


def answers(path, **keys):
    async def ask(engine):
        completions = await asyncio.gather(*map(engine.complete, tiny.requests()))
        return [(completion.prompt_tokens, completion.text) for completion in completions]

    return asyncio.run(ask(loaded(path, **keys)[0]))


def commonest(reference):
    return Counter("".join(text for _, text in reference)).most_common(1)[0][0]


@pytest.fixture
def base(workdir):
    return tiny.model("base")


@pytest.mark.parametrize(
    "keys",
    [
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["embed_tokens", "lm_head", "q_proj"]},
        {"modules_to_save": ["lm_head"]},
        {"use_dora": True, "lora_dropout": 0.5},
    ],
    ids=str,
)
def test_an_adapter_on_tied_embeddings_answers_as_in_peft(base, keys):
    adapter = tiny.adapter("a", base, **keys)
    assert answers(adapter) == tiny.reference(base, adapter) != tiny.reference(base)


def test_an_adapters_own_tokenizer_reads_its_template_or_else_the_bases(base):
    adapter = tiny.adapter("a", base, own=tiny.tokenizer(MARKERS, TURNS))
    assert answers(adapter) == tiny.reference(base, adapter)
    assert answers(adapter)[1][0] == len("Why?") + 3
    adapter = tiny.adapter("b", base, own=tiny.tokenizer(["<user>"]))
    expected = tiny.reference(base, adapter)
    (adapter / "chat_template.jinja").unlink()
    assert answers(adapter) == expected


def test_an_adapter_stops_at_the_end_tokens_of_its_tokenizer_and_generation_config(base):
    adapter = tiny.adapter("a", base)
    end = commonest(endless := tiny.reference(base, adapter))
    number = tiny.tokenizer().convert_tokens_to_ids(end)
    tiny.edit_json(adapter / "generation_config.json", eos_token_id=[number])
    assert answers(adapter) == tiny.reference(base, adapter, ends=[number]) != endless
    (adapter / "generation_config.json").unlink()
    tiny.tokenizer(eos=end).save_pretrained(adapter)
    assert answers(adapter) == tiny.reference(base, adapter) != endless


def test_part_of_a_tokenizer_is_refused_unless_it_only_brings_a_template(base, plan):  # noqa: F811
    adapter = tiny.adapter("a", base)
    tiny.edit_json(adapter / "tokenizer_config.json", chat_template="{{messages[0].content}}")
    assert answers(adapter)[1][0] == len("Why?")
    tiny.edit_json(adapter / "tokenizer_config.json", eos_token="e")
    assert "not a whole tokenizer" in plan("models.m=a").err


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(
    "keys",
    [
        {"rows": 140},
        {"rows": 104},
        {"rows": 140, "modules_to_save": ["embed_tokens", "lm_head"]},
        {"rows": 140, "modules_to_save": ["embed_tokens"]},
        {"rows": 140, "trainable_token_indices": [138, 139]},
        {"rows": 140, "target_modules": ["embed_tokens", "lm_head"]},
    ],
    ids=str,
)
def test_an_adapter_that_resizes_the_vocabulary_runs_or_is_refused(plan, tied, keys):  # noqa: F811
    base = tiny.model("base", tied=tied)
    padding = [f"<{n}>" for n in range(keys["rows"] - 101)]
    adapter = tiny.adapter("a", base, own=tiny.tokenizer(padding + MARKERS, TURNS), **keys)
    assert answers(adapter) == tiny.reference(base, adapter, keys["rows"])
    plan("models.m=a", "models.m.engine=transformers", expect=0)
    assert f"vocabulary from 128 tokens to {keys['rows']}" in plan("models.m=a").err


def test_new_tokens_whose_embeddings_were_not_saved_are_refused(base, plan):  # noqa: F811
    own = tiny.tokenizer([f"<{n}>" for n in range(30)] + MARKERS, TURNS)
    tiny.adapter("a", base, rows=140, own=own, whole=False)
    for engine in ("vllm", "transformers"):
        assert "adds <|turn|>, <|over|>" in plan("models.m=a", f"models.m.engine={engine}").err
    lora = tiny.adapter("b", base, rows=140, own=own, whole=False, target_modules=["lm_head"])
    with pytest.raises(UsageError, match="no rows for them"):
        loaded(lora)


def test_an_adapter_that_an_engine_would_apply_in_part_is_refused(base, plan):  # noqa: F811
    from peft import IA3Config, PromptTuningConfig

    tiny.adapter("saved", base, modules_to_save=["norm"])
    assert "more than a LoRA" in plan("models.m=saved").err
    scales = tiny.adapter("scales", base, settings=IA3Config(init_ia3_weights=False))
    assert "of the type IA3" in plan("models.m=scales").err
    assert answers(scales) == tiny.reference(base, scales)
    tiny.adapter("soft", base, settings=PromptTuningConfig("CAUSAL_LM", num_virtual_tokens=4))
    assert "virtual tokens" in plan("models.m=soft", "models.m.engine=transformers").err


def test_vllm_is_not_given_an_adapter_whose_copy_of_the_embeddings_it_would_drop(base):
    def move_a_row(tensors):
        tensors["base_model.model.lm_head.base_layer.weight"][100] += 1

    adapter = tiny.adapter("a", base, target_modules=["lm_head"])
    adapters.require_base_embeddings(pinned(adapter), base)
    with pytest.raises(UsageError, match=r"lm_head\.base_layer\.weight differs"):
        adapters.require_base_embeddings(pinned(edited(adapter, move_a_row)), base)
    assert answers(adapter) == tiny.reference(base, adapter)


def test_adapters_share_an_engine_only_with_one_tokenizer_and_the_same_need_of_embeddings(base):
    plain, alike = tiny.adapter("a", base), tiny.adapter("b", base, 1)
    marked = tiny.adapter("c", base, own=tiny.tokenizer(MARKERS))
    head = tiny.adapter("d", base, target_modules=["lm_head"])
    families = [family(pinned(adapter)) for adapter in (plain, alike, marked, head)]
    assert families[0] == families[1]
    assert len(set(families)) == 3


def test_shards_beside_an_old_single_file_are_refused(base, plan):  # noqa: F811
    tiny.model("base", seed=1, max_shard_size="300KB")
    message = plan("models.m=base").err
    assert "two sets" in message
    assert "model.safetensors.index.json" in message
    (base / "model.safetensors").unlink()
    assert answers(base) == tiny.reference(tiny.model("new", seed=1))


def test_another_file_of_the_same_tensors_is_refused_if_it_differs(base, plan):  # noqa: F811
    import torch
    from safetensors.torch import load_file

    same, other = (load_file(f / "model.safetensors") for f in (base, tiny.model("new", seed=1)))
    torch.save({name: each.bfloat16() for name, each in same.items()}, "base/pytorch_model.bin")
    plan("models.m=base", expect=0)
    torch.save(other, "base/pytorch_model.bin")
    assert "model.safetensors and pytorch_model.bin" in plan("models.m=base").err
    (base / "pytorch_model.bin").unlink()
    shutil.copy("new/model.safetensors", "base/tuned.safetensors")
    assert "model.safetensors and tuned.safetensors" in plan("models.m=base").err

    clean = tiny.model("clean")
    tiny.adapter("a", clean)
    later = load_file(tiny.adapter("b", clean, 1) / "adapter_model.safetensors")
    torch.save(later, "a/adapter_model.bin")
    assert "adapter_model.safetensors and adapter_model.bin" in plan("models.m=a").err


def test_an_adapter_is_never_applied_twice_or_left_out(base, plan):  # noqa: F811
    adapter = tiny.adapter("a", base)
    expected = tiny.reference(base, adapter)
    shutil.copy(base / "config.json", adapter)
    assert answers(adapter) == expected
    tiny.adapter("b", base)
    assert "is itself an adapter" in plan("models.m=a", "models.m.lora=b").err
    tiny.model("a", seed=1)
    for words in (["models.m=a"], ["models.m=a", "models.m.lora=b"]):
        assert "holds both a whole model" in plan(*words).err
    assert answers(base, lora="a") == expected


@pytest.fixture
def on_hub(base, host):
    """org/base has moved on since v1, on which org/adapter was trained."""
    host.tags["v1"] = "d1" * 20
    tiny.publish(host, "org/base", base, host.tags["v1"])
    tiny.publish(host, "org/base", tiny.model("newer", seed=1), COMMIT)
    adapter = tiny.adapter("a", base, own=tiny.tokenizer(MARKERS, TURNS))
    expected = tiny.reference(base, adapter)
    named = {"base_model_name_or_path": "org/base", "revision": "v1"}
    tiny.edit_json(adapter / "adapter_config.json", **named)
    tiny.publish(host, "org/adapter", adapter, COMMIT)
    return expected


def test_the_base_is_at_the_revision_that_the_adapter_names(on_hub, host, plan):  # noqa: F811
    assert answers("a") == answers("org/adapter") == answers("org/base", lora="a") == on_hub
    assert pinned("org/adapter", revision="main").revision == host.tags["v1"]
    assert pinned("org/base", revision="main", lora="a").revision == COMMIT
    tiny.edit_json("a/adapter_config.json", revision="v9")
    assert "org/base has no revision v9" in plan("models.m=a").err


@pytest.fixture
def unplug(host, monkeypatch):
    """After this, the Hub's port is closed, and a retry is an error."""

    def call():
        host.stop()
        hub._answers.cache_clear()
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", pytest.fail)

    return call


def test_cached_models_and_adapters_run_with_no_network(on_hub, unplug, plan):  # noqa: F811
    online = loaded("org/adapter")[1], answers("org/base")
    unplug()
    assert answers("org/adapter") == answers("a") == on_hub
    assert (loaded("org/adapter")[1], answers("org/base")) == online
    plan("models.m=org/adapter", "models.n=org/base", expect=0)
    for words in (["models.m=org/other"], ["models.m=org/base", "models.m.revision=v2"]):
        assert "the Hub cannot be reached" in plan(*words).err


def test_a_cache_that_others_filled_is_used_unless_it_lacks_a_part(on_hub, unplug, base):
    from huggingface_hub import hf_hub_download, snapshot_download

    for file in base.iterdir():
        hf_hub_download("org/base", file.name, revision="v1")
    snapshot_download("org/adapter", revision=COMMIT, allow_patterns="adapter*")
    unplug()
    assert answers("org/base", revision="v1") == tiny.reference(base)
    with pytest.raises(UsageError, match="lacks all or part"):
        loaded("org/adapter", revision=COMMIT)


def test_a_cached_index_of_a_layout_that_was_never_downloaded_is_passed_over(base, host, unplug):
    """transformers leaves such a cache of Mistral's models, whose own layout vLLM prefers."""
    shard = shutil.copy(base / "model.safetensors", base / "consolidated-1.safetensors")
    tiny.edit_json(base / "consolidated.safetensors.index.json", weight_map={"w": shard.name})
    name = tiny.publish(host, "org/mistral", base, COMMIT)
    folder = download_checked(pinned(name, engine="transformers"))
    unplug()
    assert download_checked(pinned(name)) == folder


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf")])
@pytest.mark.parametrize(
    "name", ["lm_head.weight", "model.embed_tokens.weight", "model.norm.weight"]
)
def test_one_weight_that_is_no_number_is_named(name, value):
    def edit(tensors):
        tensors[name].view(-1)[-1] = value

    with pytest.raises(UsageError, match=f"{name} in .* holds NaN"):
        loaded(edited(tiny.model("m", tied=False), edit))


def test_an_adapter_that_is_no_number_or_overflows_is_not_scored(base):
    def filling(value):
        return lambda tensors: [tensor.fill_(value) for tensor in tensors.values()]

    with pytest.raises(UsageError, match=r"lora_A\.weight in .* holds NaN"):
        loaded(edited(tiny.adapter("a", base), filling(float("nan"))))
    with pytest.raises(FloatingPointError):
        loaded(edited(tiny.adapter("b", base), filling(1e30)))


def test_a_damaged_file_is_named_before_vllm_starts(base):
    weights = base / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:100_000])
    with pytest.raises(UsageError, match=r"model\.safetensors is damaged .*Copy or download"):
        download_checked(pinned(base))


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("base/generation_config.json", {"eos_token_id": [1, 7]}),
        ("a/generation_config.json", {"eos_token_id": 7}),
        ("base/tokenizer_config.json", {"eos_token": "e"}),
        ("base/tokenizer_config.json", {"split_special_tokens": True}),
        ("base/added_tokens.json", {"<user>": 99}),
    ],
)
def test_a_run_does_not_go_on_after_an_edit_that_changes_responses(base, file, change):
    adapter, record = tiny.adapter("a", base), EngineRecord()
    record.observe("m", loaded(adapter)[1])
    tiny.edit_json("base/generation_config.json", temperature=0.3, do_sample=True)
    record.observe("m", loaded(adapter)[1])
    tiny.edit_json(file, **change)
    with pytest.raises(RunError, match="changed during this run"):
        record.observe("m", loaded(adapter)[1])


def test_an_older_run_goes_on_only_if_its_adapter_ran_as_it_does_now(base):
    def resume(adapter, **recorded):
        run = prepare(load_config([f"models.m={base}", f"models.m.lora={adapter}"]))
        engines = {"models.m": EngineRecord(identity={"adapter": "sha256:1", **recorded})}
        about = {"created": "2026", "planned_trials": 1, "judge_name": "j", "model_names": ["m"]}
        admit(run, RunFolder(adapter), Manifest(**about, engines=engines))

    resume(tiny.adapter("plain", base, own=tiny.tokenizer()))
    for adapter in (
        tiny.adapter("tokens", base, own=tiny.tokenizer(MARKERS, TURNS)),
        tiny.adapter("head", base, target_modules=["lm_head"]),
    ):
        resume(adapter, tokenizer="sha256:2")
        with pytest.raises(UsageError, match="reproduce"):
            resume(adapter)


def test_mistrals_own_layout_gives_way_to_a_template_and_to_trained_weights(base, host):
    for name in ("consolidated.safetensors", "params.json", "tekken.json"):
        (base / name).write_text("{}")
    official = tiny.publish(host, "org/official", base, COMMIT)
    adapter = tiny.adapter("a", tiny.model("plain"))
    assert (
        mistral_arguments(pinned(official)) == mistral_arguments(pinned(official, lora="a")) == {}
    )
    (adapter / "chat_template.jinja").write_text(TURNS)
    assert mistral_arguments(pinned(official, lora="a")) == {"tokenizer_mode": "hf"}
    assert set(mistral_arguments(pinned(base)).values()) == {"hf"}
    assert len(mistral_arguments(pinned(base))) == 3
