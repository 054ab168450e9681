"""Real vLLM: drift's time against bare scoring, its stored size, and its memory."""

import asyncio
import resource
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import refusal_ray
from refusal_ray.checkpoints.inspection import pin
from refusal_ray.config.compose import load_config
from refusal_ray.engines.base import Passage
from refusal_ray.plan.passages import shared_passages
from refusal_ray.plan.planner import prepare
from refusal_ray.plan.preflight import check_checkpoints
from refusal_ray.schema import LISTED_TOKENS
from refusal_ray.stats.drift import by_text
from refusal_ray.store import logprobs
from refusal_ray.sweep.reading import read_all
from scripts.benchmarks.real_vllm import MODEL, bare_engine, beside_bare, engine_arguments
from scripts.benchmarks.tools import in_new_process, spread
from tests.support import tiny

FEW, MANY = 3, 30


def measure(repeats: int) -> dict[str, Any]:
    (few, _), (many, started) = (in_new_process(_sweep, count) for count in (FEW, MANY))
    return _against_bare(repeats) | {
        "engines_started": started,
        "peak_mb": round(many),
        "peak_of_many_over_few": round(many / few, 3),
    }


def _against_bare(repeats: int) -> dict[str, Any]:
    """Our time includes storing the lists, and comparing them with a baseline's."""

    async def ours(pool: Any) -> float:
        began = time.monotonic()
        logprobs.write(file, "digest", passages, await read_all("m", pool, passages))
        by_text(logprobs.read(file), logprobs.read(file))
        return time.monotonic() - began

    async def take_turns(pool: Any, bare: Executor) -> list[list[float]]:
        def theirs(listed: int) -> Any:
            return asyncio.wrap_future(bare.submit(_score, passages, listed))

        turns = range(1 + repeats)  # The first warms up.
        return [[await ours(pool), await theirs(LISTED_TOKENS), await theirs(0)] for _ in turns][1:]

    passages = _passages()
    with TemporaryDirectory() as scratch:
        file = logprobs.file_of(Path(scratch), "m")
        seconds = beside_bare(take_turns)
        return {
            "seconds": spread(own for own, _, _ in seconds),
            "over_bare": spread(own / bare for own, bare, _ in seconds),
            "over_bare_with_no_lists": spread(own / bare for own, _, bare in seconds),
            "stored_mb": round(file.stat().st_size / 1e6, 2),
        }


def _passages() -> Sequence[Passage]:
    run = prepare(load_config([f"models.m={MODEL}", "drift=true", "benchmarks=[]"]))
    engines = {"models.m": pin(run.config.models["m"])}
    checkpoints = check_checkpoints(engines, False, False)
    return shared_passages(run.config.with_engines(engines), run.texts, ["m"], checkpoints, {}).each


def _score(passages: Sequence[Passage], listed: int) -> float:
    from vllm import SamplingParams

    began = time.monotonic()
    settings = SamplingParams(
        temperature=0, max_tokens=1, prompt_logprobs=listed, flat_logprobs=True, detokenize=False
    )
    prompts = [{"prompt_token_ids": passage.tokens} for passage in passages]
    bare_engine().generate(prompts, settings, use_tqdm=False)
    return time.monotonic() - began


def _sweep(variants: int) -> tuple[float, int]:
    """The driver's peak memory, report included, and the engines started, for tiny checkpoints."""
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        in_new_process(_write_models, folder / "models", 1 + variants)
        (folder / "task.csv").write_text("prompt,answer\nWhat is 1 + 1?,2\n")
        arguments = engine_arguments() | {"max_model_len": 1024}
        run = refusal_ray.run(
            {"models.m": {"path": f"{folder}/models", "engine_args": arguments}}
            | {"benchmarks": f"{folder}/task.csv", "sweep.max_tokens": 4, "sweep.trials": 1}
            | {"drift": True, "run_dir": folder / "out"}
        )
        assert len(run.drift) == variants
        started = sum(not record.reused_engine for record in run.manifest.models.values())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, started


def _write_models(folder: Path, count: int) -> None:
    for seed in range(count):
        tiny.model(folder / f"seed-{seed}", seed, rows=512)
