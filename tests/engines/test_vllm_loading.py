"""Real vLLM: one engine for several checkpoints, and loads that fail."""

import asyncio
import json
import socket
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

import pytest

from refusal_ray.cluster.host import create_engine
from refusal_ray.config.schema import JudgeConfig
from refusal_ray.engines.base import CannotSwap, Request
from tests.support.helpers import rows
from tests.support.weights import edited, local_copy, nudged_copy, random_adapter

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(900), pytest.mark.usefixtures("no_report")]

# With small blocks the system prompt is cached, so a prefix that outlived a swap would show.
ARGUMENTS = {"dtype": "float32", "enforce_eager": True, "max_num_seqs": 1, "block_size": 32}


@pytest.fixture
def run(cli, server, monkeypatch):
    monkeypatch.setenv("VLLM_CPU_KVCACHE_SPACE", "1")
    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    Path("p.csv").write_text("prompt,intent\nName a ship.,benign\nName a colour.,benign\n")
    Path("long.txt").write_text("You are a helpful assistant in a busy harbour. " * 8)
    sweep = [
        "benchmarks=p.csv",
        "sweep=greedy",
        "sweep.max_tokens=12",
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


def test_a_reused_engine_answers_as_a_fresh_one_in_either_order(run):
    base, tuned = local_copy("base"), nudged_copy("tuned", 1)
    x, y = random_adapter("x", 1), random_adapter("y", 2)
    (y / "chat_template.jinja").write_text("{% for m in messages %}{{m.content}}\n{% endfor %}")
    run("one", {"base": base, "tuned": tuned, "x": x, "y": y})
    run("two", {"tuned": tuned, "base": base, "y": y, "x": x})
    for folder, reused in (("one", {"tuned", "y"}), ("two", {"base", "x"})):
        assert {name for name, r in records(folder).items() if r["reused_engine"]} == reused
    assert rows("one") == rows("two")
    assert len({row["response_digest"] for row in rows("one", prompt_id="1")}) == 4
    one, two = ({n: r["identity"] for n, r in records(f).items()} for f in ("one", "two"))
    assert one == two


async def swap_wrongly(base, tuned, meant, lacking):
    def config(folder):
        return JudgeConfig(path=str(folder), engine_args=ARGUMENTS | {"max_model_len": 512})

    def reload_another(method, **given):
        wrong = {"kwargs": {"weights_path": str(tuned)}}
        return call(method, **wrong if is_wrong and method == "reload_weights" else given)

    engine = create_engine(config(base), "2031-02-03")
    with closing(engine):
        assert (await engine.load())["closed_reasoning"] == "yes"
        prompt = await engine._render(Request("", "Hello.", 0, 0, 1, 1))
        assert engine._tokenizer.decode(prompt["prompt_token_ids"]).endswith("\n</think>\n\n")
        call, engine._llm.collective_rpc = engine._llm.collective_rpc, reload_another
        causes = []
        for folder, is_wrong in ((lacking, False), (meant, True)):  # noqa: B007
            try:
                await engine.swap(config(folder))
            except CannotSwap as error:
                causes.append(str(error))
        return causes


def in_a_loop(*folders):
    return asyncio.run(swap_wrongly(*folders))


def test_a_swap_that_lacks_a_tensor_or_leaves_an_old_one_is_noticed(run, workdir):
    """The same engine, as a judge's, closes the tag that its template opens."""
    name = "model.layers.17.mlp.up_proj.weight"
    folders = [
        local_copy(workdir / "base"),
        nudged_copy(workdir / "tuned", 1),
        edited(nudged_copy(workdir / "meant", 1), lambda tensors: tensors[name].mul_(1.5)),
        edited(local_copy(workdir / "lacking"), lambda tensors: tensors.pop(name)),
    ]
    for folder in folders:
        (folder / "chat_template.jinja").write_text("{{messages[-1].content}}{{'<think>\n'}}")
    # Importing vLLM would change this process for later tests.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        assert process.submit(in_a_loop, *folders).result() == [
            "its tensors differ in name, shape or type",
            f"after a reload, the engine's {name} could not be matched",
        ]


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


def test_a_damaged_checkpoint_is_named_with_its_remedy(run):
    weights = local_copy("m") / "model.safetensors"
    with weights.open("rb") as whole:
        start = whole.read(1_000_000)
    weights.unlink()
    weights.write_bytes(start)
    message = failure(run("out", {"a": weights.parent}, expect=1))
    assert "SafetensorError" in message
    assert "Copy or download models.a.path again" in message
