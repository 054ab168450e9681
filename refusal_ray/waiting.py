"""Says what a slow step is doing, so that no command goes silent."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

log = logging.getLogger(__name__)

_FIRST_SECONDS, _LATER_SECONDS = 3.0, 10.0


@dataclass
class Step:
    doing: str
    """The step may rewrite this as it gets on."""


@contextmanager
def announced(doing: str) -> Iterator[Step]:
    """Log now and then that a step is going on, unless it is quick.

    A thread does so, since a step can be one long library call.
    """
    step, began, ended = Step(doing), time.monotonic(), threading.Event()

    def announce() -> None:
        pause = _FIRST_SECONDS
        while not ended.wait(pause):
            log.info("%s, %.0f s so far", step.doing, time.monotonic() - began)
            pause = _LATER_SECONDS

    thread = threading.Thread(target=announce, daemon=True)
    thread.start()
    try:
        yield step
    finally:
        ended.set()
        thread.join()
