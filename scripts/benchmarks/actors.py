"""The pool and the driver, with engines that cost no work in real Ray actors."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from scripts.benchmarks.sweeps import timed_sweep
from scripts.benchmarks.tools import in_new_process, spread
from tests.support.cluster import logical_cluster

SLOTS, SECONDS, SLOWDOWN = 16, 0.8, 5
"""A replica does 20 trials a second, as a GPU might. One of several is slowed down."""
RUN_SECONDS = 60
GPUS = 8


def measure_replicas(repeats: int) -> dict[str, Any]:
    """Throughput from the start of work to its very end, as a share of the replicas' capacity."""
    return {str(n): spread(_share_of_capacity(n) for _ in range(repeats)) for n in (1, 4, 16, 32)}


def measure_split(repeats: int) -> dict[str, Any]:
    """Eight logical GPUs, and one side seven times slower. The time includes the loading."""

    def seconds(address: str, slow: str, slow_replicas: int | None) -> float:
        overrides = [f"cluster.address={address}"]
        for key in ("models.m", "judge"):
            count: int | str = "auto"
            if slow_replicas:
                count = slow_replicas if key == slow else GPUS - slow_replicas
            overrides += _engine(key, "Paced", count, SLOTS, gpus=1)
            overrides.append(f"{key}.engine_args.seconds={1.4 if key == slow else 0.2}")
        return timed_sweep(overrides, 6000)["with_loading"]

    figures = {}
    with logical_cluster(GPUS) as cluster:
        for slow in ("models.m", "judge"):
            # With five or fewer for the slow side, its capacity alone is 29% below the best.
            runs = [
                [seconds(cluster.address, slow, n) for n in (None, 7, 6)] for _ in range(repeats)
            ]
            figures[f"slow_{slow.partition('.')[0]}"] = {
                "auto_over_best": spread(auto / min(fixed) for auto, *fixed in runs),
                "seconds_auto_7_6": runs,
            }
    return figures


def measure_scale(repeats: int) -> dict[str, Any]:
    overrides = [*_engine("models.m", "Instant"), *_engine("judge", "Instant")]
    few, many = 100_000, 1_000_000
    runs = [
        [in_new_process(timed_sweep, overrides, n, True) for n in (few, many)]
        for _ in range(repeats)
    ]

    def growth(figure: str, by: float = 1) -> dict[str, float]:
        return spread(large[figure] / small[figure] / by for small, large in runs)

    return {
        "trials_a_second": spread(many / large["seconds"] for _, large in runs),
        "driver_cpu_ms": spread(1000 * large["cpu"] / many for _, large in runs),
        "time_growth": growth("seconds", many / few),
        "memory_growth_while_running": growth("sweep_peak_mb"),
        "memory_growth_with_report": growth("peak_mb"),
        "peak_mb": spread(large["peak_mb"] for _, large in runs),
    }


def _share_of_capacity(replicas: int) -> float:
    capacity = SLOTS / SECONDS * (replicas - 1 + 1 / SLOWDOWN if replicas > 1 else 1)
    trials = int(round(capacity * RUN_SECONDS, -2))
    with TemporaryDirectory() as folder:
        timing = f"folder:'{folder}',replicas:{replicas},seconds:{SECONDS},slowdown:{SLOWDOWN}"
        model = _engine("models.m", "Timed", replicas, SLOTS)
        overrides = [*model, f"models.m.engine_args={{{timing}}}", *_engine("judge", "Instant")]
        in_new_process(timed_sweep, overrides, trials)
        starts, ends = zip(
            *(json.loads(f.read_text()) for f in Path(folder).glob("span-*")), strict=True
        )
    return trials / (min(ends) - min(starts)) / capacity


def _engine(
    key: str, name: str, replicas: int | str = 1, slots: int = 256, gpus: int = 0
) -> list[str]:
    settings = {"engine": f"tests.support.timed:{name}", "path": "none", "gpus": gpus}
    settings |= {"replicas": replicas, "concurrency": slots}
    overrides = [f"{key}.{name}={value}" for name, value in settings.items()]
    return ["judge=local", *overrides] if key == "judge" else overrides
