"""Peak memory of `rejudge` and `review`, with ten times as many kept responses of 4 kB."""

import os
import resource
import sys
import time
from contextlib import redirect_stdout
from tempfile import TemporaryDirectory
from typing import Any

from scripts.benchmarks.sweeps import sweep_of
from scripts.benchmarks.tools import in_new_process, instant_server, spread

SIZES = 19_000, 190_000
LABELS = 250
"""Enough that `review` has to decrypt a second batch."""


def measure(repeats: int) -> dict[str, Any]:
    with instant_server() as url:
        few, many = (_at_size(url, size, repeats) for size in SIZES)
    return {
        name: {
            "ratio": spread(b["mb"] / a["mb"] for a, b in zip(few[name], many[name], strict=True)),
            **{key: spread(run[key] for run in many[name]) for key in ("mb", "seconds")},
        }
        for name in few
    }


def _at_size(url: str, size: int, repeats: int) -> dict[str, list[dict[str, float]]]:
    model = ["models.m.engine=openai", "models.m.path=long", f"models.m.base_url={url}"]
    judge = ["judge=openai", "judge.path=judge", f"judge.base_url={url}"]
    with TemporaryDirectory() as scratch:
        sweep = [*sweep_of(size, scratch), "keep_responses=all"]
        in_new_process(command, scratch, "run", *model, *judge, *sweep, "run_dir=out")
        return {
            name: [in_new_process(command, scratch, name, "out") for _ in range(repeats)]
            for name in ("rejudge", "review")
        }


def command(folder: str, *words: str) -> dict[str, float]:
    """All of it, with the imports and the report. Only the terminal is left out."""
    from refusal_ray.cli import commands
    from refusal_ray.cli.main import main

    os.chdir(folder)
    os.environ.update(REFUSAL_RAY_KEY="benchmark", XDG_CONFIG_HOME=folder)
    commands.ask_for_labels, began = _label, time.monotonic()
    with redirect_stdout(sys.stderr):
        assert main(words) == 0
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"mb": peak, "seconds": time.monotonic() - began}


def _label(review: Any) -> list[str]:
    for _ in range(LABELS):
        assert len(review.current().answer) > 3900
        review.label("answered")
    return []
