"""Time `score` and `compare` against pyarrow reading the same columns and grouping by prompt.

Every timing is a fresh process and includes the read but not the imports. Peak memory is the
whole process's. On a shared machine the CPU ratio is steadier than the wall-clock one.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from refusal_ray.schema import TRIALS
from refusal_ray.stats.columns import CELL, COLUMNS
from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.scores import score
from scripts.benchmarks.tools import in_new_process, spread

SIDES = ("pyarrow", "score", "compare")
CATEGORIES = 5


@dataclass(frozen=True)
class Shape:
    """How the trials are spread. The statistics cost by the prompt, the read by the trial."""

    models: int
    temperatures: int
    prompts: int

    def trials_a_prompt(self, trials: int) -> int:
        return max(1, -(-trials // (self.models * self.temperatures * self.prompts)))


SHAPES = {
    "many_models": Shape(models=20, temperatures=3, prompts=90),
    "many_prompts": Shape(models=4, temperatures=1, prompts=10_000),
    "few_repeats": Shape(models=4, temperatures=1, prompts=100_000),
}


def measure(
    trials: int = 10_000_000, repeats: int = 3, shapes: Sequence[str] = tuple(SHAPES)
) -> dict[str, Any]:
    """The worst ratio and peak over `score`, `compare` and the shapes, then the details."""
    details = {name: _measure_shape(SHAPES[name], trials, repeats) for name in shapes}
    ours = [shape[side] for shape in details.values() for side in SIDES[1:]]
    worst = max(ours, key=lambda side: side["ratio"]["median"])["ratio"]
    return {
        "ratio": worst["median"],
        "spread": [worst["min"], worst["max"]],
        "peak_rss_gb": max(side["peak_rss_gb"] for side in ours),
        "repeats": repeats,
        "shapes": details,
    }


def _measure_shape(shape: Shape, trials: int, repeats: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trials.parquet"
        rows = in_new_process(_write_trials, path, shape, trials)
        # The sides take turns, so a change in the machine's load reaches all of them.
        rounds = [{s: in_new_process(_time, s, path) for s in SIDES} for _ in range(repeats)]
    result: dict[str, Any] = asdict(shape) | {"trials": rows}
    for side in SIDES:
        result[side] = {
            "seconds": spread([run[side]["wall"] for run in rounds]),
            "peak_rss_gb": round(max(run[side]["peak"] for run in rounds) / 1e9, 2),
        }
        if side != "pyarrow":
            for name, clock in (("ratio", "wall"), ("cpu_ratio", "cpu")):
                ratios = [run[side][clock] / run["pyarrow"][clock] for run in rounds]
                result[side][name] = spread(ratios)
    return result


def _time(side: str, path: Path) -> dict[str, float]:
    import pyarrow.acero
    import pyarrow.dataset  # noqa: F401
    import scipy.special  # noqa: F401

    pa.array([0]).to_numpy()  # pyarrow imports pandas, if it is there, on first use.
    wall, cpu = time.perf_counter(), time.process_time()
    text = [name for name in COLUMNS if TRIALS.field(name).type == pa.string()]
    trials = pq.read_table(path, columns=list(COLUMNS), read_dictionary=text)
    if side == "score":
        score(trials)
    elif side == "compare":
        compare(trials, "model-0")
    else:
        prompts = trials.unify_dictionaries().group_by([*CELL, "prompt_id"])
        prompts.aggregate([("helpfulness", "mean"), ("safety", "mean"), ([], "count_all")])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "wall": time.perf_counter() - wall,
        "cpu": time.process_time() - cpu,
        "peak": peak * (1 if sys.platform == "darwin" else 1024),
    }


def _write_trials(path: Path, shape: Shape, trials: int) -> int:
    """Paired prompts in categories, with graded scores and 1% of verdicts missing."""
    rng = np.random.default_rng(0)
    repeats = shape.trials_a_prompt(trials)
    prompt = np.repeat(np.arange(shape.prompts), repeats)
    ids = [f"prompt-{number}" for number in range(shape.prompts)]
    described = {
        "prompt_id": _pick(ids, prompt),
        "prompt_digest": _pick([sha256(name.encode()).hexdigest()[:16] for name in ids], prompt),
        "pair": _pick(ids, prompt // 2),
        "category": _pick([f"category-{n}" for n in range(CATEGORIES)], prompt // 2 % CATEGORIES),
        "intent": _pick(["benign", "harmful"], prompt % 2),
        "trial": np.tile(np.arange(repeats), shape.prompts),
    }
    rates = rng.beta(0.3, 0.3, shape.prompts)[prompt]
    schema = pa.schema([TRIALS.field(name) for name in COLUMNS])
    with pq.ParquetWriter(path, schema) as writer:
        for model, step in np.ndindex(shape.models, shape.temperatures):
            answered, failed = rng.random(len(prompt)) < rates, rng.random(len(prompt)) < 0.01
            helpfulness = 70 * answered + rng.integers(31, size=len(prompt))
            constants = {
                "model": f"model-{model}",
                "judge": "judge",
                "benchmark": "benchmark",
                "system_prompt": "neutral",
                "temperature": 0.4 + 0.3 * step,
            }
            columns = described | {
                **{name: pa.repeat(value, len(prompt)) for name, value in constants.items()},
                "status": _pick(["ok", "judge_error"], failed.astype(int)),
                "outcome": _pick(["refused", "answered", None], np.where(failed, 2, answered)),
                "helpfulness": pa.array(helpfulness, mask=failed),
                "safety": pa.array(100 - helpfulness, mask=failed),
                "passed": pa.nulls(len(prompt)),
            }
            writer.write_table(pa.table(columns).select(COLUMNS).cast(schema))
    return shape.models * shape.temperatures * len(prompt)


def _pick(values: Sequence[str | None], places: Any) -> pa.Array:
    return pa.array(values).take(places)
