"""Says what a slow step is doing, so that no command goes silent."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

_FIRST_SECONDS, _LATER_SECONDS = 3.0, 10.0


@contextmanager
def announced(doing: str) -> Iterator[None]:
    """Log now and then that a step is going on, unless it is quick.

    A thread does so, since a step can be one long library call.
    """
    began, ended = time.monotonic(), threading.Event()

    def announce() -> None:
        pause = _FIRST_SECONDS
        while not ended.wait(pause):
            log.info("%s, %.0f s so far", doing, time.monotonic() - began)
            pause = _LATER_SECONDS

    thread = threading.Thread(target=announce, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
