"""Progress on stderr: a bar in a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from refusal_ray.text import money

_LOG_SECONDS = 30


class Status(NamedTuple):
    total: int
    """The trials to run. It falls as models stop."""
    done: int
    unknown: int
    generated: int
    texts_read: int
    cost: float | None
    projected_cost: float | None


Update = Callable[[Status], None]


@contextmanager
def progress(texts: int) -> Iterator[Update]:
    console = Console(stderr=True, highlight=False, markup=False)
    columns = (BarColumn(bar_width=12), TextColumn("{task.description}"))
    began, logged, line = time.monotonic(), time.monotonic(), ""
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("")

        def update(status: Status) -> None:
            nonlocal began, logged, line
            now, read = time.monotonic(), status.texts_read
            if not (status.done or status.generated):
                began = now  # Loading says nothing about the rate.
            parts = [*_on_trials(status, now - began)] if status.total else []
            line = ", ".join([*parts, f"{read:,}/{texts:,} texts read"] if texts else parts)
            done = status.done if status.total else read
            bar.update(task, total=status.total or texts, completed=done, description=line)
            if not console.is_terminal and now - logged >= _LOG_SECONDS:
                console.print(line, soft_wrap=True)
                logged = now

        yield update
    if line and not console.is_terminal:
        console.print(line, soft_wrap=True)


def _on_trials(status: Status, seconds: float) -> Iterator[str]:
    yield f"{status.done:,}/{status.total:,} trials"
    if status.done:
        rate = status.done / max(seconds, 1.0)
        left = timedelta(seconds=round(max(status.total - status.done, 0) / rate))
        yield f"{rate:,.1f}/s, {left} left, {status.unknown:,} unknown"
    else:
        yield f"{status.generated:,} generated" if status.generated else "starting"
    if status.cost:
        whole = f" of {money(status.projected_cost)}" if status.projected_cost else ""
        yield f"cost {money(status.cost)}{whole}"
