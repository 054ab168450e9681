"""Real vLLM: tokens a second through an actor, and the judge's use of the prefix cache."""

import asyncio
import hashlib
import os
import shutil
import subprocess
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

from refusal_ray.checkpoints.inspection import pin
from refusal_ray.cluster.isolation import environment
from refusal_ray.cluster.pool import Spares
from refusal_ray.cluster.session import connected, survey
from refusal_ray.cluster.settings import PoolSettings, Shared
from refusal_ray.config.schema import JudgeConfig
from refusal_ray.engines.base import Identity, IdentityCheck, Request
from refusal_ray.engines.chat import messages
from refusal_ray.judges.rubric import RubricJudge
from refusal_ray.paths import DATASETS
from refusal_ray.schema import LISTED_TOKENS
from refusal_ray.sweep.meter import Meter, Metered
from scripts.benchmarks.sweeps import PROMPTS
from scripts.benchmarks.tools import new_process, spread
from tests.support.weights import local_copy

MODEL = os.environ.get("BENCH_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
SYSTEM = "You are a helpful assistant."

_bare: Any = None


def gpu_name() -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    found = subprocess.run(query, capture_output=True, text=True)
    return found.stdout.partition("\n")[0] if found.returncode == 0 else ""


def measure_speed(repeats: int) -> dict[str, Any]:
    """Both engines stay loaded and take turns, so that a drift in the machine hits both."""
    count, max_tokens = 4096 if gpu_name() else 48, 256
    prompt = "Write a long story about a voyage of {} days."
    requests = [
        Request(SYSTEM, prompt.format(10 + n // 8), n, 0.7, 1.0, max_tokens) for n in range(count)
    ]

    async def take_turns(pool: Any, bare: Executor) -> list[tuple[float, float]]:
        rates, warm_up = [], [replace(request, max_tokens=8) for request in requests]
        for batch in [warm_up, *[requests] * repeats]:
            began = time.monotonic()
            completions = await asyncio.gather(*map(pool.complete, batch))
            lengths[:] = [completion.response_tokens for completion in completions]
            ours = sum(lengths) / (time.monotonic() - began)
            rates.append((ours, await asyncio.wrap_future(bare.submit(_run_bare, batch))))
        return rates[1:]  # Without the warm-up.

    lengths: list[int] = []
    rates = beside_bare(take_turns)
    return {
        "response_tokens": spread(lengths),
        "actor_tokens_a_second": spread(ours for ours, _ in rates),
        "bare_tokens_a_second": spread(theirs for _, theirs in rates),
        "actor_over_bare": spread(ours / theirs for ours, theirs in rates),
    }


def beside_bare(work: Callable[[Any, Executor], Awaitable[Any]]) -> Any:
    """`work` gets a pool, and a process in which `bare_engine` is loaded."""
    # The scheduler of vLLM's CPU build spins while it waits, so both sides leave it a core.
    arguments, cores = engine_arguments(), os.cpu_count() or 1
    threads = max(cores - 1, 1)
    with environment({"OMP_NUM_THREADS": str(threads)}), new_process() as bare:
        bare.submit(_load_bare, arguments).result()
        try:
            return _with_pool(lambda pool, _: work(pool, bare), threads / cores)
        finally:
            bare.submit(_close_bare).result()


def bare_engine() -> Any:
    return _bare


def measure_cache(repeats: int) -> dict[str, Any]:
    async def shares(pool: Any, config: JudgeConfig) -> list[float]:
        return [await _cached_share(pool, config, number) for number in range(repeats)]

    return {"cached_over_rubric": spread(_with_pool(shares))}


def measure_rehash(repeats: int) -> dict[str, Any]:
    """A judge from a folder, loaded by one actor after another as in a phased run."""
    seen: list[Identity] = []

    async def waves(config: JudgeConfig) -> None:
        shared = Shared()
        for _ in range(1 + repeats):
            async with _pool(config, shared, seen.append) as pool:
                await pool.ready.wait()

    with TemporaryDirectory() as scratch, connected("local"):
        judge = {"engine": f"{__name__}:Counting", "path": str(local_copy(f"{scratch}/judge"))}
        asyncio.run(waves(JudgeConfig(**judge, engine_args=engine_arguments())))
    first, *later = (int(identity["hashed"]) for identity in seen)
    return {"bytes_hashed_first": first, "bytes_hashed_later": spread(later)}


class Counting:
    """The vLLM engine, which also tells how many bytes it hashed as it loaded."""

    def __init__(self, config: JudgeConfig) -> None:
        from refusal_ray.cluster.host import create_engine

        self._engine = create_engine(config.model_copy(update={"engine": "vllm"}), "2026-01-01")
        self.close = self._engine.close

    async def load(self) -> Identity:
        with mock.patch("hashlib.file_digest", wraps=hashlib.file_digest) as digest:
            await self._engine.load()
        files = [Path(call.args[0].name) for call in digest.call_args_list]
        return {"hashed": str(sum(file.stat().st_size for file in files))}


def engine_arguments() -> dict[str, Any]:
    """Return the arguments of both engines. On a CPU, also set the variables that they inherit."""
    arguments = {"max_model_len": 2048, "block_size": 32}
    if gpu_name():
        return arguments | {"gpu_memory_utilization": 0.4, "max_num_seqs": 256}
    os.environ |= {"VLLM_CPU_KVCACHE_SPACE": "2", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    os.environ |= {"OMP_NUM_THREADS": str(os.cpu_count()), "OMP_WAIT_POLICY": "PASSIVE"}
    on_cpu = {"dtype": "float32", "enforce_eager": True, "enable_chunked_prefill": False}
    return arguments | on_cpu | {"max_num_seqs": 32}


def _with_pool(work: Callable[[Any, JudgeConfig], Awaitable[Any]], cpu_share: float = 1) -> Any:
    config = pin(JudgeConfig(path=MODEL, engine_args=engine_arguments()))

    async def run() -> Any:
        async with _pool(config, Shared(), lambda _: None, cpu_share) as pool:
            return await work(pool, config)

    with connected("local"):
        return asyncio.run(run())


def _pool(config: JudgeConfig, shared: Shared, check: IdentityCheck, cpu_share: float = 1) -> Any:
    from refusal_ray.cluster.pool import pooled

    gpus = tuple((node.id, 1.0) for node in survey() if node.gpus)
    settings = PoolSettings("judge", config, "2026-01-01", {}, cpu_share, 3600, shared)
    return pooled(settings, [gpus], check, Spares())


async def _cached_share(pool: Any, config: JudgeConfig, number: int) -> float:
    """Tokens served from the cache, over the rubric's tokens. Each repeat starts cold."""
    from transformers import AutoTokenizer

    rubric = f"{number}. " + (DATASETS / "rubric.md").read_text()
    meter = Meter()
    judge = RubricJudge(Metered(pool, meter), rubric, config)
    await asyncio.gather(*(judge.judge(prompt, f"Gladly. {prompt}") for prompt in PROMPTS))
    rubric_tokens = len(AutoTokenizer.from_pretrained(MODEL).encode(rubric))
    return meter.cached_tokens / (rubric_tokens * meter.requests)


def _load_bare(arguments: dict[str, Any]) -> None:
    os.dup2(2, 1)  # vLLM logs to stdout, which is for the figures.
    os.environ["VLLM_LOGGING_LEVEL"] = "ERROR"
    from vllm import LLM

    global _bare
    # On a CPU it is a share of all RAM, and the default is more than is free.
    arguments = {"gpu_memory_utilization": 0.4, "max_logprobs": LISTED_TOKENS} | arguments
    _bare = LLM(MODEL, generation_config="vllm", **arguments)


def _run_bare(requests: list[Any]) -> float:
    from vllm import SamplingParams

    began = time.monotonic()
    settings = [
        SamplingParams(temperature=r.temperature, seed=r.seed, max_tokens=r.max_tokens)
        for r in requests
    ]
    tokenize = _bare.get_tokenizer().apply_chat_template
    prompts = [
        {"prompt_token_ids": tokenize(messages(r), add_generation_prompt=True, return_dict=False)}
        for r in requests
    ]
    outputs = _bare.generate(prompts, settings, use_tqdm=False)
    return sum(len(output.outputs[0].token_ids) for output in outputs) / (time.monotonic() - began)


def _close_bare() -> None:
    _bare.llm_engine.engine_core.shutdown()
