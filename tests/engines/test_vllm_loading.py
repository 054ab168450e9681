"""Real vLLM: one engine for several checkpoints, and loads that fail."""

import asyncio
import json
import shutil
import socket
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import pytest

from refusal_ray import open_run
from refusal_ray.checkpoints.identity import fingerprint
from refusal_ray.checkpoints.inspection import pin
from refusal_ray.cluster.host import create_engine
from refusal_ray.config.schema import JudgeConfig, ModelConfig
from refusal_ray.engines.base import CannotSwap, Request
from refusal_ray.engines.chat import response_digest
from tests.support import tiny
from tests.support.helpers import rows
from tests.support.weights import edited, exact_drift, local_copy

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(900), pytest.mark.usefixtures("no_report")]

# With small blocks the system prompt is cached, so a prefix that outlived a swap would show.
ARGUMENTS = {"dtype": "float32", "enforce_eager": True, "max_num_seqs": 1, "block_size": 32}
FLAG = "enable_lora_embedding_modules"
"""Later releases of vLLM than the CPU build need it."""
SYSTEM = "You are a helpful assistant in a busy harbour. " * 2 + "Be brief."
TEXTS = [(SYSTEM + prompt, SYSTEM + prompt[::-1]) for prompt in tiny.PROMPTS]
"""They begin alike, so a cached prefix would leave tokens without log-probabilities."""


@pytest.fixture
def run(cli, server, monkeypatch):
    monkeypatch.setenv("VLLM_CPU_KVCACHE_SPACE", "1")
    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    # The worker then runs in the engine's own process, as on one GPU, which starts sooner.
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
    Path("p.csv").write_text("prompt,intent\n" + "".join(f'"{p}",benign\n' for p in tiny.PROMPTS))
    Path("t.csv").write_text("prompt,response\n" + "".join(f'"{p}","{a}"\n' for p, a in TEXTS))
    Path("long.txt").write_text(SYSTEM)
    sweep = [
        "benchmarks=p.csv",
        "sweep=greedy",
        f"sweep.max_tokens={tiny.LENGTH}",
        "max_missing=1",
        *server.judge(),
    ]

    def call(folder, models, *words, expect=0):
        arguments = json.dumps(ARGUMENTS | {"max_model_len": 1024}).replace('"', "")
        chosen = [f"models.{n}={{path:'{p}',engine_args:{arguments}}}" for n, p in models.items()]
        given = *sweep, "sweep.system_prompts=long.txt", f"run_dir={folder}", *chosen, *words
        return cli("run", *given, expect=expect)

    return call


def records(folder):
    engines = json.loads(Path(folder, "manifest.json").read_text())["engines"]
    return {k.removeprefix("models."): r for k, r in engines.items() if k != "judge"}


def test_a_reused_engine_answers_and_reads_as_a_fresh_one_in_either_order(run, monkeypatch):
    """The first model is also the last. They differ in every tensor, their tied head included."""
    monkeypatch.delenv("VLLM_ENABLE_V1_MULTIPROCESSING")
    seeds = {"base": 0, "tuned": 1, "again": 0}
    models = {name: tiny.model(name, seed, rows=300) for name, seed in seeds.items()}
    run("out", models, "drift=t.csv")
    (exact,) = exact_drift("base", ["tuned"], TEXTS)
    tuned, again = open_run("out").drift.select(["kl", "first_token"]).to_pylist()
    assert list(tuned.values()) == pytest.approx(exact.mean(axis=0), rel=0.05)
    assert again["kl"] < 1e-5
    found = records("out")
    assert {name for name, record in found.items() if record["reused_engine"]} == {"tuned", "again"}
    for name, folder in models.items():
        expected = [response_digest(text) for _, text in tiny.reference(folder, system=SYSTEM)]
        assert [row["response_digest"] for row in rows(model=name)] == expected
        own = fingerprint(ModelConfig(path=str(folder)), tiny.TEMPLATE)
        assert own.items() < found[name]["identity"].items()
    assert found["base"]["identity"] == found["again"]["identity"] != found["tuned"]["identity"]


def test_adapters_that_share_an_engine_each_read_with_their_own_weights(run):
    base = tiny.model("base", rows=300)
    adapters = {name: tiny.adapter(name, base, ord(name), lora_alpha=2) for name in "xy"}
    batches = [f"models.{name}.engine_args.max_num_seqs=4" for name in adapters]
    run("out", adapters, "drift=t.csv", "benchmarks=[]", *batches)
    (exact,) = exact_drift(base, ["y"], TEXTS, baseline="x")
    assert records("out")["y"]["reused_engine"]
    assert open_run("out").drift["kl"].to_pylist() == pytest.approx([exact[:, 0].mean()], rel=0.05)


async def take_turns(first, *others):
    """The context, and for each adapter its answers or its error."""

    def config(folder):
        small_cache = {"kv_cache_memory_bytes": 2**22}
        return pin(ModelConfig(path=str(folder), engine_args=ARGUMENTS | small_cache))

    async def answers():
        completions = [await engine.complete(request) for request in tiny.requests(SYSTEM)]
        return [(completion.prompt_tokens, completion.text) for completion in completions]

    engine = create_engine(config(first), "2031-02-03")
    with closing(engine):
        await engine.load()
        from refusal_ray.engines import vllm_arguments

        with mock.patch.object(vllm_arguments, "_FIELDS", {FLAG}):
            assert vllm_arguments.start_arguments(config(first), first)[FLAG]
        found = [engine.shortened_context, await answers()]
        for folder in others:
            try:
                await engine.swap(config(folder))
                found.append(await answers())
            except Exception as error:
                found.append(repr(error))
        return found


def in_a_process(work, *folders):
    """Importing vLLM would change this process for later tests."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(in_a_loop, work, *folders).result()


def in_a_loop(work, *folders):
    return asyncio.run(work(*folders))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_adapters_answer_as_in_peft_on_a_fresh_and_a_reused_engine_or_are_refused(run, monkeypatch):
    """They adapt tied embeddings, and bring a tokenizer, a template and an end token.

    Their base also has other weights in Mistral's layout, and too long a context for its memory.
    """

    def adapter(name, seed, template, *modules):
        own = tiny.tokenizer(["<|turn|>", "<|over|>"], template, eos="p")
        return tiny.adapter(name, base, seed, own=own, target_modules=["v_proj", *modules])

    def misname(tensors):
        for name in [name for name in tensors if ".layers.1." in name]:
            tensors[name.replace(".layers.", ".language_model.layers.")] = tensors.pop(name)

    def overflow(tensors):
        for name in [name for name in tensors if "v_proj" in name]:
            tensors[name].fill_(1e30)

    monkeypatch.delenv("VLLM_CPU_KVCACHE_SPACE")
    base = tiny.model("base", context=100_000)
    turns = "{% for m in messages %}<|turn|>{{m.content}}<|over|>{% endfor %}<|turn|>"
    x = adapter("x", 1, turns, "lm_head")
    y = adapter("y", 2, "Hark. " + turns, "embed_tokens", "lm_head")
    tiny.edit_json(y / "generation_config.json", eos_token_id=(ends := list(range(2, 12))))
    partly = edited(adapter("partly", 3, turns, "lm_head"), misname)
    picky = adapter("picky", 5, "{{raise_exception('No chat will do.')}}", "lm_head")
    huge = edited(adapter("huge", 4, turns, "lm_head"), overflow)
    of_x = tiny.reference(base, x, system=SYSTEM)
    of_y = tiny.reference(base, y, system=SYSTEM, ends=ends)
    assert of_y != tiny.reference(base, y, system=SYSTEM)
    assert any(len(text) < tiny.LENGTH / 2 for _, text in of_x)
    shutil.copy(tiny.model("old", 1) / "model.safetensors", base / "consolidated.safetensors")
    for name in ("params.json", "tekken.json"):
        (base / name).write_text("{}")

    context, *answers, unused, rejected, no_number = in_a_process(
        take_turns, x, y, x, partly, picky, huge
    )
    assert 256 < context < 100_000
    assert answers == [of_x, of_y, of_x]
    assert "has no place for model.language_model.layers.1.self_attn.v_proj. " in unused
    assert "No chat will do." in rejected
    assert no_number == "EngineDied()"


async def swap_wrongly(base, tuned, meant, lacking, other):
    def config(folder):
        return JudgeConfig(path=str(folder), engine_args=ARGUMENTS | {"max_model_len": 512})

    async def with_a_fault(method, **given):
        if fault == "another" and method == "reload_weights":
            given = {"kwargs": {"weights_path": str(tuned)}}
        is_skipped = fault == "stale head" and method == "refusal_ray_repack"
        return None if is_skipped else await call(method, **given)

    engine = create_engine(config(base), "2031-02-03")
    with closing(engine):
        assert (await engine.load())["closed_reasoning"] == "yes"
        prompt = await engine.prompt(Request("", "Hello.", 0, 0, 1, 1))
        assert engine._tokenizer.decode(prompt["prompt_token_ids"]).endswith("\n</think>\n\n")
        call, engine._llm.collective_rpc = engine._llm.collective_rpc, with_a_fault
        causes = []
        for folder, fault in ((lacking, ""), (meant, "another"), (other, "stale head")):  # noqa: B007
            try:
                await engine.swap(config(folder))
            except CannotSwap as error:
                causes.append(str(error))
        return causes


def test_a_swap_that_lacks_a_tensor_or_leaves_an_old_one_is_noticed(run):
    """The same engine, as a judge's, closes the tag that its template opens."""
    name = "model.layers.1.mlp.up_proj.weight"
    folders = [
        tiny.model("base"),
        tiny.model("tuned", 1),
        edited(tiny.model("meant", 1), lambda tensors: tensors[name].mul_(1.5)),
        edited(tiny.model("lacking"), lambda tensors: tensors.pop(name)),
        tiny.model("other", 2),
    ]
    for folder in folders:
        (folder / "chat_template.jinja").write_text("{{messages[-1].content}}{{'<think>\n'}}")
    lacks_one, other_weights, stale_head = in_a_process(swap_wrongly, *folders)
    assert "tensors differ" in lacks_one
    assert name in other_weights
    assert "model.embed_tokens.weight" in stale_head


def failure(result):
    """The message, which must also be in the run folder, above vLLM's own log."""
    message = result.err.partition("error: ")[2].partition("\nThis and the engine's log")[0]
    kept = Path("out/load_failures.log").read_text()
    assert message in kept
    assert "Traceback" in kept
    assert f"vllm) failed to load on {socket.gethostname()} (" in message
    assert "See root cause" not in message
    return message


def test_a_cache_too_small_for_the_context_is_named_with_its_setting(run):
    model = local_copy("m", config={"max_position_embeddings": 32768})
    result = run("out", {"a": model}, "models.a.engine_args.max_model_len=32768", expect=1)
    assert "KV cache is needed" in failure(result)
    assert "Lower models.a.engine_args.max_model_len" in failure(result)
