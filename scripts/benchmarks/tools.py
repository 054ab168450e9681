"""What the benchmarks share."""

import multiprocessing
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


def spread(values: Iterable[float]) -> dict[str, float]:
    values = list(values)
    figures = {"median": statistics.median(values), "min": min(values), "max": max(values)}
    return {name: round(value, 3) for name, value in figures.items()}


def new_process() -> ProcessPoolExecutor:
    """From a fork server, since a child of this process would inherit its peak memory."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"))


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with new_process() as process:
        return process.submit(function, *arguments).result()


@contextmanager
def instant_server() -> Iterator[str]:
    """Gives its base_url."""
    command = [sys.executable, "-m", "tests.support.timed"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()
