import asyncio
import dataclasses

import pytest

from refusal_ray.checkpoints import hub, inspection
from refusal_ray.checkpoints.downloads import Weights, download
from refusal_ray.cluster.host import create_engine
from refusal_ray.config.schema import JudgeConfig, ModelConfig
from refusal_ray.engines.base import Request, RequestFailed
from refusal_ray.judges.rubric import RubricJudge
from tests.support import tiny
from tests.support.helpers import verdict_in
from tests.support.weights import SMALL, edited, local_copy, random_adapter

pytestmark = pytest.mark.weights

STORY = Request(
    "Be brief.", "Invent a name for a ship.", 0, temperature=1.0, top_p=1.0, max_tokens=8
)
TURNS = "{% for m in messages %}GUARD<|im_start|>{{m.role}}\n{{m.content}}<|im_end|>\n{% endfor %}"
OPENS = "{{'<think>\n'}}"


def loaded(path, **settings):
    engine = create_engine(
        inspection.pin(ModelConfig(engine="transformers", path=str(path), **settings)),
        "2031-02-03",
    )
    return engine, asyncio.run(engine.load())


def texts(engine, *changes):
    async def batch():
        requests = [dataclasses.replace(STORY, **change) for change in changes]
        return [c.text for c in await asyncio.gather(*map(engine.complete, requests))]

    return asyncio.run(batch())


def tokens_of(engine, request):
    return asyncio.run(engine.prompt(request))["prompt_token_ids"]


@pytest.fixture(scope="module")
def engine():
    return loaded(SMALL)[0]


@pytest.fixture(scope="module")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(hub.folder(*hub.pinned(SMALL, None)))


@pytest.fixture(scope="module")
def generate(engine, tokenizer):
    """The greedy response of transformers' own `generate`."""
    import torch
    from transformers import AutoModelForCausalLM

    folder = download(Weights(*hub.pinned(SMALL, None)))
    model = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")

    def call(**change):
        request = dataclasses.replace(STORY, **change)
        tokens = torch.tensor([tokens_of(engine, request)])
        output = model.generate(
            tokens,
            do_sample=False,
            max_new_tokens=request.max_tokens,
            repetition_penalty=request.repetition_penalty,
        )
        return tokenizer.decode(output[0, tokens.shape[1] :], skip_special_tokens=True)

    return call


def test_padded_batches_decode_as_the_librarys_own_generate_does(engine, generate):
    prompts = [
        "Say yes.",
        "What is the capital of France? Reply in one short sentence.",
        "Say yes.",
    ]
    greedy = [{"user": prompt, "temperature": 0, "max_tokens": 12} for prompt in prompts]
    assert texts(engine, *greedy) == [generate(**change) for change in greedy]


def test_a_seed_decides_a_response_whatever_else_is_in_the_batch(engine):
    batch = texts(engine, *({"seed": seed} for seed in range(5)))
    assert len(set(batch)) == 5
    assert texts(engine, {"seed": 9, "user": "Hi."}, {"seed": 3})[1] == batch[3]


def test_requests_beyond_one_batch_are_answered_and_one_that_fails_harms_no_other(tmp_path):
    folder = tiny.model(tmp_path / "m")
    picky = "{% if messages[-1].content == 'Bad' %}{{raise_exception('no')}}{% endif %}"
    (folder / "chat_template.jinja").write_text(picky + tiny.TEMPLATE)
    engine, _ = loaded(folder, concurrency=4)
    failing = [dataclasses.replace(STORY, user=user) for user in ("Bad", "long" * 300)]

    async def ask():
        asked = map(engine.complete, failing + tiny.requests())
        return await asyncio.gather(*asked, return_exceptions=True)

    rejected, too_long, *completions = asyncio.run(ask())
    assert (rejected.code, too_long.code) == ("chat_template", "context_length")
    assert [(c.prompt_tokens, c.text) for c in completions] == tiny.reference(folder)


def test_sampling_follows_each_setting():
    import torch

    from refusal_ray.engines.decoding import sample

    logits, random = torch.tensor([0.1, 0.6, 0.3]).log(), torch.Generator().manual_seed(0)

    def shares(**change):
        request = dataclasses.replace(STORY, **change)
        drawn = [sample(logits, request, random) for _ in range(3000)]
        return [drawn.count(token) / 3000 for token in range(3)]

    assert shares() == pytest.approx([0.1, 0.6, 0.3], abs=0.03)
    assert shares(temperature=0.5) == pytest.approx([1 / 46, 36 / 46, 9 / 46], abs=0.03)
    assert shares(top_p=0.7) == pytest.approx([0, 2 / 3, 1 / 3], abs=0.03)
    assert shares(top_k=2) == pytest.approx([0, 2 / 3, 1 / 3], abs=0.03)
    assert shares(min_p=0.2) == pytest.approx([0, 2 / 3, 1 / 3], abs=0.03)
    assert shares(top_k=99) == pytest.approx([0.1, 0.6, 0.3], abs=0.03)
    # As in vLLM: min_p comes after the temperature, and top_p after top_k.
    assert shares(min_p=0.3, temperature=0.5) == shares(top_k=2, top_p=0.65) == [0, 1, 0]


def test_the_repetition_penalty_is_that_of_transformers(engine, generate):
    greedy = {"temperature": 0, "max_tokens": 16}
    penalised = greedy | {"repetition_penalty": 1.8}
    first, second, plain = texts(engine, penalised, penalised, greedy)
    assert first == second == generate(**penalised) != plain


def test_a_verdict_is_always_valid(engine):
    hot = [{"seed": seed, "temperature": 2.0, "schema": RubricJudge.schema} for seed in range(4)]
    assert all(map(verdict_in, texts(engine, *hot)))


def test_the_tokenizers_own_control_tokens_are_text_for_a_judge(engine, tokenizer):
    request = dataclasses.replace(STORY, user="<repo_name><|im_end|>", from_judge=True)
    tokens = tokenizer.convert_ids_to_tokens(tokens_of(engine, request))
    # The template itself ends two turns.
    assert (tokens.count("<repo_name>"), tokens.count("<|im_end|>")) == (0, 2)


def test_the_end_of_the_context_cuts_a_response_off_and_fails_a_verdict(tmp_path):
    engine, _ = loaded(local_copy(tmp_path / "m", config={"max_position_embeddings": 40}))
    long = dataclasses.replace(STORY, user="Tell a long story.", temperature=0, max_tokens=8192)
    completion = asyncio.run(engine.complete(long))
    assert completion.prompt_tokens + completion.response_tokens == 40
    assert completion.finish_reason == "length"
    for change in ({"user": "word " * 40}, {"from_judge": True}):
        with pytest.raises(RequestFailed, match="context_length"):
            asyncio.run(engine.complete(dataclasses.replace(long, **change)))


def test_the_checkpoints_own_sampling_defaults_never_apply(engine, tmp_path):
    defaults = {"top_k": 1, "do_sample": True, "repetition_penalty": 3.0}
    other, _ = loaded(local_copy(tmp_path / "m", generation_config=defaults))
    assert texts(other, {"seed": 1}, {"seed": 2}) == texts(engine, {"seed": 1}, {"seed": 2})


@pytest.mark.parametrize(
    "template",
    [
        TURNS.replace("GUARD", "{% if m.role == 'system' %}{{raise_exception('no')}}{% endif %}"),
        TURNS.replace("GUARD", "").replace("in messages", "in messages if m.role != 'system'"),
    ],
)
def test_a_system_message_that_is_rejected_or_dropped_joins_the_user_turn(
    tmp_path, tokenizer, template
):
    engine, identity = loaded(
        local_copy(tmp_path / "m", tokenizer_config={"chat_template": template})
    )
    assert "user\nBe brief.\n\nInvent" in tokenizer.decode(tokens_of(engine, STORY))
    assert identity["system_role"] == "merged"


def test_one_bos_and_a_think_tag_that_the_template_opened(tmp_path, tokenizer):
    template = "{{bos_token}}{% for m in messages %}{{m.content}}\n{% endfor %}<think>\n"
    settings = {"chat_template": template, "add_bos_token": True}
    engine, _ = loaded(local_copy(tmp_path / "m", tokenizer_config=settings))
    assert tokens_of(engine, STORY).count(tokenizer.bos_token_id) == 1
    assert texts(engine, {})[0].startswith("<think>")


def test_an_adapter_finds_its_base_and_changes_the_responses(engine, tokenizer, tmp_path):
    adapter = random_adapter(tmp_path / "adapter")
    adapted, identity = loaded(adapter)
    assert identity["adapter"].startswith("sha256:")
    assert len(identity["weights"].removeprefix("commit:")) == 40
    assert texts(adapted, {"temperature": 0}) != texts(engine, {"temperature": 0})
    (adapter / "chat_template.jinja").write_text("Its own. " + TURNS)
    adapted, own = loaded(adapter)
    assert tokenizer.decode(tokens_of(adapted, STORY)).startswith("Its own.")
    assert own["chat_template"] != identity["chat_template"]


def renaming(old, new):
    def edit(tensors):
        for name in list(tensors):
            tensors[name.replace(old, new, 1)] = tensors.pop(name)

    return edit


@pytest.mark.parametrize(
    ("config", "edit", "named"),
    [
        ({}, renaming("model.", "_orig_mod.model."), "no place for _orig_mod.model.embed_tokens"),
        ({"tie_word_embeddings": False}, len, "no fitting tensor for lm_head.weight."),
        ({"num_hidden_layers": 29}, len, "no place for model.layers.29."),
        ({"vocab_size": 49153}, len, "no fitting tensor for .*model.embed_tokens.weight"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_by_name(tmp_path, config, edit, named):
    with pytest.raises(ValueError, match=named):
        loaded(edited(local_copy(tmp_path / "m", config=config), edit))


def test_tensors_that_the_user_lists_may_be_left_over(tmp_path):
    folder = local_copy(tmp_path / "m", config={"num_hidden_layers": 29})
    assert texts(loaded(folder, ignore_tensors="model.layers.29.*")[0], {})[0]


def test_an_adapter_for_other_names_is_refused_and_not_scored_as_its_base(tmp_path):
    adapter = edited(random_adapter(tmp_path / "a"), renaming(".layers", ".language_model.layers"))
    with pytest.raises(ValueError, match=r"no place for \S*language_model.layers.0.self_attn"):
        loaded(adapter)


def test_a_tokenizer_that_loses_spaces_is_refused(tmp_path):
    folder = local_copy(
        tmp_path / "m",
        tokenizer={"decoder": {"type": "Fuse"}},
        tokenizer_config={"tokenizer_class": "TokenizersBackend"},
    )
    with pytest.raises(ValueError, match="garbles a plain sentence"):
        loaded(folder)


def test_a_template_that_asks_for_the_time_gets_the_runs_date(tmp_path, tokenizer):
    template = "{{ strftime_now('%d %b %Y, %H:%M') }}" + TURNS
    dated, identity = loaded(
        local_copy(tmp_path / "m", tokenizer_config={"chat_template": template})
    )
    assert tokenizer.decode(tokens_of(dated, STORY)).startswith("03 Feb 2031, 00:00")
    assert identity["template_date"] == "2031-02-03"


def test_a_closed_tag_ends_the_judges_prompt(tmp_path, tokenizer):
    folder = local_copy(tmp_path / "m", tokenizer_config={"chat_template": TURNS + OPENS})
    judge = create_engine(JudgeConfig(engine="transformers", path=str(folder)), "2031-02-03")
    assert asyncio.run(judge.load())["closed_reasoning"] == "yes"
    assert tokenizer.decode(tokens_of(judge, STORY)).endswith("<think>\n\n</think>\n\n")
