"""Runs a coroutine from ordinary code, or beside other work."""

import asyncio
import gc
import signal
import threading
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

T = TypeVar("T")

_OBJECTS_BEFORE_COLLECTION = 50_000
"""At Python's 700, walking the requests in flight again and again takes a tenth of the CPU time."""


def run_to_end(work: Coroutine[None, None, T]) -> T:
    """Run the work. Ctrl-C and SIGTERM cancel it, let it clean up, and raise KeyboardInterrupt.

    Of several tasks that fail together, the first one's exception is raised.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    on_main = threading.current_thread() is threading.main_thread()
    handlers = {
        number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))
        for number in ((signal.SIGINT, signal.SIGTERM) if on_main else ())
    }
    thresholds = gc.get_threshold()
    if on_main:
        gc.set_threshold(_OBJECTS_BEFORE_COLLECTION)
    try:
        # In a thread of its own, since a notebook's main thread already runs a loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(loop.run_until_complete, asyncio.wait([task])).result()
    finally:
        if on_main:
            gc.set_threshold(*thresholds)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        loop.close()
    if task.cancelled():
        raise KeyboardInterrupt
    error = task.exception()
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if error:
        raise error from None
    return task.result()


@asynccontextmanager
async def meanwhile(work: Coroutine[None, None, None]) -> AsyncIterator[None]:
    """Run the work until the context ends. If either fails, the other is cancelled."""
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(work)
        yield
        task.cancel()
