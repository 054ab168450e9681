"""Progress on stderr: a bar in a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_LOG_SECONDS = 30

Update = Callable[[int, int, int, int], None]
"""Takes the trials recorded, those of them unknown, the responses generated and the texts read."""


@contextmanager
def progress(total: int, texts: int) -> Iterator[Update]:
    console = Console(stderr=True, highlight=False, markup=False)
    columns = (BarColumn(bar_width=12), TextColumn("{task.description}"))
    began, logged, line = time.monotonic(), time.monotonic(), ""
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=total or texts)

        def update(done: int, unknown: int, generated: int, read: int) -> None:
            nonlocal began, logged, line
            now = time.monotonic()
            if not (done or generated):
                began = now  # Loading says nothing about the rate.
            parts = [_line(done, total, unknown, now - began, generated)] if total else []
            line = ", ".join([*parts, f"{read:,}/{texts:,} texts read"] if texts else parts)
            bar.update(task, completed=done if total else read, description=line)
            if not console.is_terminal and now - logged >= _LOG_SECONDS:
                console.print(line)
                logged = now

        yield update
    if line and not console.is_terminal:
        console.print(line)


def _line(done: int, total: int, unknown: int, seconds: float, generated: int) -> str:
    if not done:
        return f"0/{total:,} trials, {f'{generated:,} generated' if generated else 'starting'}"
    rate = done / max(seconds, 1.0)
    left = timedelta(seconds=round(max(total - done, 0) / rate))
    return f"{done:,}/{total:,} trials, {rate:,.1f}/s, {left} left, {unknown:,} unknown"
