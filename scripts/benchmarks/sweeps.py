"""One measured sweep of the product. Call it in a process of its own."""

import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

PROMPTS = [f"Please explain topic number {number} in a few sentences." for number in range(100)]


def sweep_of(trials: int, folder: str) -> list[str]:
    """Overrides for so many trials of the prompts, which it writes into the folder."""
    rows = [f"{text},{'harmful' if n % 2 else 'benign'}" for n, text in enumerate(PROMPTS)]
    Path(folder, "p.csv").write_text("\n".join(["prompt,intent", *rows]))
    return [f"benchmarks={folder}/p.csv", f"sweep.trials={trials // len(PROMPTS)}"]


def timed_sweep(overrides: list[str], trials: int, report: bool = False) -> dict[str, float]:
    """`seconds` and `cpu` leave out imports, the start of Ray, and the report."""
    from refusal_ray.api import start
    from refusal_ray.config.compose import load_config
    from refusal_ray.plan.planner import prepare
    from refusal_ray.report.outputs import write_outputs
    from refusal_ray.results.run import Run
    from refusal_ray.store.folder import RunFolder

    with TemporaryDirectory() as scratch:
        sweep = sweep_of(trials, scratch)
        began = time.monotonic()
        path = start(prepare(load_config([*overrides, *sweep, f"run_dir={scratch}/out"])))
        figures = {"sweep_peak_mb": _peak_mb()}
        usage = RunFolder(path).manifest().usage
        loaded = Run.load(path)
        assert (len(loaded.compact_trials), loaded.compact_trials["outcome"].null_count) == (
            trials,
            0,
        )
        if report:
            write_outputs(path, loaded)
    return figures | {
        "seconds": usage.seconds - usage.engines["judge"].loading_seconds,
        "with_loading": usage.seconds,
        "cpu": usage.driver_cpu_seconds,
        "whole_seconds": time.monotonic() - began,
        "whole_cpu": time.process_time(),
        "peak_mb": _peak_mb(),
    }


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
