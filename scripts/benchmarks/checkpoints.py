"""Real vLLM: eight checkpoints or adapters in one engine, against an engine for each."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from refusal_ray import open_run
from scripts.benchmarks.real_vllm import engine_arguments
from scripts.benchmarks.tools import spread
from tests.support.weights import local_copy, nudged_copy, random_adapter

COUNT, MAX_TOKENS = 8, 16
TASKS = [{"prompt": f"What is {n} + {n + 7}?", "answer": str(2 * n + 7)} for n in range(32)]
HARNESS_TASK = {
    "task": "sums",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": "tasks.jsonl"}},
    "test_split": "test",
    "output_type": "generate_until",
    "doc_to_text": "prompt",
    "doc_to_target": "answer",
    "generation_kwargs": {"until": [], "do_sample": False, "max_gen_toks": MAX_TOKENS},
    "metric_list": [{"metric": "exact_match"}],
}


def measure_checkpoints(repeats: int) -> dict[str, Any]:
    return _measure(nudged_copy, repeats)


def measure_adapters(repeats: int) -> dict[str, Any]:
    return _measure(random_adapter, repeats)


def _measure(make: Callable[[Path, int], Path], repeats: int) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, TASKS)))
        (folder / "sums.yaml").write_text(json.dumps(HARNESS_TASK))
        local_copy(folder / "base")
        models = [make(folder / f"series/step-{n}", n) for n in range(COUNT)]
        runs = [_repeat(folder, models, number) for number in range(repeats)]
    return {name: spread(run[name] for run in runs) for name in runs[0]}


def _repeat(folder: Path, models: list[Path], number: int) -> dict[str, float]:
    """Time whole commands: ours with one engine, ours with one for each model, and the harness."""
    reused, fresh = (folder / f"{name}-{number}" for name in ("reused", "fresh"))
    ours, each = _ours(reused, models, True), _ours(fresh, models, False)
    assert open_run(reused).trials == open_run(fresh).trials, "A reused engine changed a trial."
    (_, *swaps), starts = _loading(reused), _loading(fresh)
    records = json.loads((reused / "manifest.json").read_text())["engines"].values()
    harness = sum(_harness(folder, model) for model in models)
    return {
        "seconds": ours,
        "engines_started": sum(not record["reused_engine"] for record in records),
        "start_seconds": statistics.median(starts),
        "swap_over_start": statistics.median(swaps) / statistics.median(starts),
        "slowest_swap_over_start": max(swaps) / statistics.median(starts),
        "times_faster_than_fresh": each / ours,
        "times_faster_than_harness": harness / ours,
    }


def _ours(run: Path, models: list[Path], reuses: bool) -> float:
    source = "path:base,lora:series" if _is_adapter(models[0]) else "path:series"
    arguments = json.dumps(engine_arguments()).replace('"', "")
    return _timed(
        run.parent,
        *(sys.executable, "-m", "refusal_ray", "run", "benchmarks=tasks.jsonl", "sweep=greedy"),
        f"models.m={{{source},replicas:1,engine_args:{arguments}}}",
        *(f"sweep.max_tokens={MAX_TOKENS}", "sweep.system_prompts=none", f"run_dir={run}"),
        "max_missing=1",  # Only time is measured, and so few tokens cut most answers off.
        f"cluster.reuse_engines={reuses}",
    )


def _harness(folder: Path, model: Path) -> float:
    arguments = engine_arguments() | {"pretrained": model}
    if _is_adapter(model):
        arguments |= {"pretrained": folder / "base", "lora_local_path": model, "max_lora_rank": 8}
    return _timed(
        folder,
        *(
            "env",
            "PYTHONPATH=",
            "HF_HUB_OFFLINE=1",
            "HF_DATASETS_OFFLINE=1",
            f"HF_DATASETS_CACHE={folder}/cache",
        ),
        *(os.environ["HARNESS_PYTHON"], "-m", "lm_eval", "--model", "vllm", "--batch_size", "auto"),
        *("--model_args", ",".join(f"{key}={value}" for key, value in arguments.items())),
        *("--tasks", "sums.yaml", "--apply_chat_template"),
    )


def _is_adapter(model: Path) -> bool:
    return (model / "adapter_config.json").exists()


def _loading(run: Path) -> list[float]:
    usage = json.loads((run / "manifest.json").read_text())["usage"]
    return [model["loading_seconds"] for model in usage["engines"].values()]


def _timed(folder: Path, *command: str) -> float:
    began = time.monotonic()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return time.monotonic() - began
