"""Runs the speed benchmarks, and prints each one's figures as a line of JSON."""

import argparse
import json
import os
from collections.abc import Callable
from typing import Any

from refusal_ray.cluster.isolation import LOOPBACK, QUIET
from refusal_ray.store.manifest import current_environment
from scripts.benchmarks import (
    actors,
    checkpoints,
    drift,
    kept,
    logs,
    overhead,
    real_vllm,
    reducer,
    report,
    verdict,
)

ROWS: dict[str, Callable[[int], dict[str, Any]]] = {
    "vllm": real_vllm.measure_speed,
    "cache": real_vllm.measure_cache,
    "checkpoints": checkpoints.measure_checkpoints,
    "adapters": checkpoints.measure_adapters,
    "verdict": verdict.measure,
    "drift": drift.measure,
    "rehash": real_vllm.measure_rehash,
    "split": actors.measure_split,
    "overhead": overhead.measure,
    "replicas": actors.measure_replicas,
    "reducer": lambda repeats: reducer.measure(repeats=repeats),
    "report": report.measure,
    "scale": actors.measure_scale,
    "kept": kept.measure,
    "logs": logs.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: {' '.join(ROWS)}")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - ROWS.keys():
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    os.environ.update(QUIET | LOOPBACK)
    os.environ.pop("RAY_ADDRESS", None)
    print(current_environment(real_vllm.gpu_name() or "no GPU").model_dump_json(), flush=True)
    for name in arguments.rows or ROWS:
        print(json.dumps({name: ROWS[name](arguments.repeats)}), flush=True)


if __name__ == "__main__":
    main()
