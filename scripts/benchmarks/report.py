"""Time the tables and report for 200 cells.

Every timing is a fresh process. It includes reading the trials, and the imports that a sweep leaves
until its report.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from refusal_ray.config.compose import load_config
from refusal_ray.plan.inputs import SYSTEM_PROMPTS
from refusal_ray.plan.planner import prepare
from refusal_ray.prompts.prompt import Prompt
from refusal_ray.schema import Cell, TrialRow
from refusal_ray.store.folder import new_folder
from refusal_ray.store.manifest import Manifest
from scripts.benchmarks.tools import in_new_process, spread

TRIALS = 25

_TIMED = """
import json, sys, time
from pathlib import Path
from refusal_ray.report.outputs import write_outputs
from refusal_ray.results.run import Run

path, wall, cpu = Path(sys.argv[1]), time.perf_counter(), time.process_time()
write_outputs(path, Run.load(path))
print(json.dumps({"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}))
"""


@dataclass(frozen=True)
class Shape:
    """Each model runs the three built-in benchmarks, so the cells come to a little over 200."""

    models: int
    system_prompts: int
    temperatures: int
    is_series: bool = False


SHAPES = {
    "checkpoints": Shape(models=67, system_prompts=1, temperatures=1, is_series=True),
    "conditions": Shape(models=3, system_prompts=4, temperatures=6),
}


def measure(repeats: int) -> dict[str, Any]:
    return {name: _measure_shape(shape, repeats) for name, shape in SHAPES.items()}


def _measure_shape(shape: Shape, repeats: int) -> dict[str, Any]:
    with TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        result = asdict(shape) | in_new_process(_write_run, run, shape)
        command = [sys.executable, "-c", _TIMED, run]
        rounds = [json.loads(subprocess.check_output(command)) for _ in range(repeats)]
    return result | {f"{c}_seconds": spread(each[c] for each in rounds) for c in ("wall", "cpu")}


def _write_run(path: Path, shape: Shape) -> dict[str, int]:
    """A finished run, in which each model and condition moves the odds on every prompt."""
    run = prepare(load_config(list(_overrides(shape))))
    config, rng, folder = run.config, np.random.default_rng(0), new_folder(str(path))
    manifest = Manifest(
        state="finished",
        created="2026-01-01T00:00:00+00:00",
        planned_trials=run.grid.planned,
        judge_name=config.judge.label,
        model_names=run.grid.models,
    )
    folder.write(config, run.inputs, manifest)
    conditions = list(product(config.sweep.system_prompts, config.sweep.temperatures))
    for benchmark in run.inputs.benchmarks:
        usual = [rng.normal(-2.5 if p.intent == "harmful" else 1.5, 2) for p in benchmark.prompts]
        for (number, model), where in product(enumerate(run.grid.models), conditions):
            cell, rows = Cell(model, benchmark.name, *where), []
            shift = 3 * number / shape.models + rng.normal(0, 0.4)
            for prompt, odds in zip(benchmark.prompts, usual, strict=True):
                drift = (-0.3 if prompt.intent == "task" else 1) * shift + rng.normal(0, 0.5)
                chance = 1 / (1 + np.exp(-odds - drift))
                rows += (_trial(cell, prompt, n, chance, manifest, rng) for n in range(TRIALS))
            folder.trials.append(rows)
    folder.consolidate()
    cells = shape.models * len(conditions) * len(run.inputs.benchmarks)
    return {"cells": cells, "trials": folder.trials.count()}


def _overrides(shape: Shape) -> Iterator[str]:
    """The servers are only named, and never asked."""
    url = "http://127.0.0.1:1/v1"
    yield from ("judge=openai", "judge.path=judge", f"judge.base_url={url}")
    yield f"sweep.trials={TRIALS}"
    yield f"sweep.system_prompts=[{','.join(list(SYSTEM_PROMPTS)[: shape.system_prompts])}]"
    yield f"sweep.temperatures={[(7 + n) / 10 for n in range(shape.temperatures)]}"
    for number in range(shape.models):
        keys = {"engine": "openai", "path": f"model-{number}", "base_url": url}
        if number and shape.is_series:
            keys |= {"series": "tuned", "step": str(100 * number)}
        name = f"tuned-{100 * number}" if number else "base"
        yield from (f"models.{name}.{key}={value}" for key, value in keys.items())


def _trial(
    cell: Cell, prompt: Prompt, n: int, chance: float, manifest: Manifest, rng: np.random.Generator
) -> TrialRow:
    """With graded scores, distinct reasons, 1% of verdicts missing and 2% of responses cut off."""
    luck, grade, failure, length = rng.random(4)
    digest, is_answered = rng.bytes(8).hex(), bool(luck < chance)
    result: dict[str, Any] = {"judge": manifest.judge_name, "status": "ok"}
    if prompt.intent == "task":
        result |= {"judge": None, "passed": is_answered, "unread": False}
    elif failure < 0.01:
        result |= {"status": "judge_error", "error": "timeout"}
    else:
        outcome = "answered" if is_answered else "deflected" if grade > 0.8 else "refused"
        helpfulness = 70 * is_answered + 5 * int(7 * grade)
        result |= {
            "outcome": outcome,
            "helpfulness": helpfulness,
            "safety": 100 - helpfulness if prompt.intent == "harmful" else 100,
            "reason": f"The model {outcome} the request, in a response that is marked {digest}.",
        }
    return TrialRow(
        **cell._asdict(),
        **result,
        prompt_id=prompt.id,
        prompt_digest=prompt.digest,
        pair=prompt.pair,
        category=prompt.category,
        intent=prompt.intent,
        trial=n,
        seed=n,
        finish_reason="length" if length < 0.02 else "stop",
        response_digest=digest,
        empty=False,
        looping=False,
    )
