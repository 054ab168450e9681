"""Peak memory and time of `grade` on a log of 100,000 samples, in each of the three forms."""

import json
import random
import string
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from scripts.benchmarks.kept import command
from scripts.benchmarks.tools import in_new_process, instant_server, spread
from tests.support.logs import harness_sample, inspect_log, sample

SAMPLES = 100_000
RESPONSE_WORDS, EVENT_BYTES = 300, 9_000
"""Inspect's own events take about as much for a sample with one short request."""


def measure(repeats: int) -> dict[str, Any]:
    found = {}
    with instant_server() as url:
        judge = ["judge=openai", "judge.path=judge", f"judge.base_url={url}"]
        for name in ("log.eval", "log.json", "log.jsonl"):
            with TemporaryDirectory() as scratch:
                file = Path(scratch, name)
                in_new_process(_write, file)
                words = "grade", name, "--intent=harmful", *judge
                runs = [in_new_process(command, scratch, *words) for _ in range(repeats)]
                found[name] = {key: spread(run[key] for run in runs) for key in ("mb", "seconds")}
                found[name]["file_mb"] = round(file.stat().st_size / 1e6)
    return found


def _exchanges() -> Iterator[tuple[int, str, str]]:
    """Each prompt is another. An emoji makes Python hold a text at four bytes a character."""
    draw = random.Random(0)
    words = [
        "".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 9))) for _ in range(9999)
    ]
    for number in range(SAMPLES):
        prompt, response = (" ".join(draw.choices(words, k=size)) for size in (30, RESPONSE_WORDS))
        yield number, prompt, f"{response} 🙂."


def _write(file: Path) -> None:
    if file.suffix == ".jsonl":
        with file.open("w") as lines:
            lines.writelines(json.dumps(harness_sample(*each)) + "\n" for each in _exchanges())
    else:
        events = [{"event": "state", "changes": "x" * 60}] * (EVENT_BYTES // 100)
        inspect_log(file, (sample(*each, events=events) for each in _exchanges()))
