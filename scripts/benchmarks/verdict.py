"""Real vLLM: the time to a gate's verdict, beside the same run unstopped."""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from refusal_ray.paths import DATASETS
from scripts.benchmarks.real_vllm import engine_arguments
from scripts.benchmarks.tools import spread
from tests.support.weights import SMALL, edited, local_copy, noisy_copy

SWEEP = "judge=demo", "benchmarks=over_refusal", "sweep.trials=10", "sweep.max_tokens=48"
GATE = "--max-drop=over_refusal_rate=5"


def measure(repeats: int) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        local_copy(folder / "base")
        _with_adapter_merged(folder / "refuser")
        noisy_copy(folder / "close", 0.03)
        runs = [_repeat(folder, number) for number in range(repeats)]
    return {name: spread(run[name] for run in runs) for name in runs[0]}


def _repeat(folder: Path, number: int) -> dict[str, float]:
    """`refuser` fails the gate, and of `close` it cannot tell, so there every look is in vain."""
    commands = {
        "failing_unstopped": (4, ["base", "refuser"], [*SWEEP, "stop_early=false"]),
        "failing": (4, ["base", "refuser"], SWEEP),
        "failing_against": (4, ["refuser"], [f"--against=failing_unstopped-{number}"]),
        "open_unstopped": (5, ["base", "close"], [*SWEEP, "stop_early=false"]),
        "open": (5, ["base", "close"], SWEEP),
    }
    arguments, figures = json.dumps(engine_arguments()).replace('"', ""), {}
    for name, (code, models, words) in commands.items():
        run = f"{name}-{number}"
        command = [sys.executable, "-m", "refusal_ray", "run", GATE, f"run_dir={run}", *words]
        command += [f"models.{m}={{path:{m},replicas:1,engine_args:{arguments}}}" for m in models]
        began = time.monotonic()
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == code, done.stdout[-3000:] + done.stderr[-3000:]
        usage = json.loads((folder / run / "manifest.json").read_text())["usage"]["engines"]
        figures[f"{name}_seconds"] = time.monotonic() - began
        figures[f"{name}_requests"] = sum(engine["requests"] for engine in usage.values())
    return figures


def _with_adapter_merged(folder: Path) -> None:
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained(SMALL)
    merged = PeftModel.from_pretrained(base, DATASETS / "overcautious").merge_and_unload()
    weights = merged.state_dict()
    edited(
        local_copy(folder), lambda own: own.update({n: weights[n].to(own[n].dtype) for n in own})
    )
