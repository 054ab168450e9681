"""Measures one engine: its time, its tokens, and whether it keeps the run waiting."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.base import Completion, Engine, Passage, Reader, Request
from refusal_ray.schema import Likeliest
from refusal_ray.store.manifest import EngineUsage
from refusal_ray.text import counted

_FIRST_STALL_SECONDS, _LATER_STALL_SECONDS = 30.0, 120.0


class Meter:
    """An engine is fully busy when it has a request for each slot of each replica."""

    def __init__(self) -> None:
        self.same_server: Sequence[Meter] = [self]
        """The meters of all engines on its server. Waiting in turn behind them is no stall."""
        self.in_flight = self.requests = self.texts_read = 0
        self.prompt_tokens = self.cached_tokens = self.response_tokens = self.uncounted = 0
        self.loading_seconds = self.serving_seconds = self.busy_seconds = 0.0
        self.last_load_seconds = 0.0
        self._slots: Callable[[], int] | None = None
        """None while the engine is closed."""
        self._is_ready: Callable[[], bool] = lambda: False
        self._sampled_at = 0.0
        self._progress: tuple[int, bool] | None = None
        self._stalled_seconds = self._reported_seconds = 0.0

    @property
    def busy_share(self) -> float:
        return self.busy_seconds / (self.serving_seconds or 1)

    @contextlib.contextmanager
    def watching(self, slots: Callable[[], int], is_ready: Callable[[], bool]) -> Iterator[None]:
        self._slots, self._is_ready, self._sampled_at = slots, is_ready, time.monotonic()
        self.last_load_seconds = 0.0
        try:
            yield
        finally:
            self.sample()
            self._slots = None

    def sample(self) -> None:
        """Book the time since the last sample, by what the engine is doing now."""
        if self._slots is None:
            return
        now, is_ready = time.monotonic(), self._is_ready()
        seconds, self._sampled_at = now - self._sampled_at, now
        if is_ready:
            self.serving_seconds += seconds
            self.busy_seconds += seconds * min(self.in_flight / (self._slots() or 1), 1)
        else:
            self.loading_seconds += seconds
            self.last_load_seconds += seconds
        progress = self.texts_read + sum(meter.requests for meter in self.same_server), is_ready
        if progress == self._progress and (self.in_flight or not is_ready):
            self._stalled_seconds += seconds
        else:
            self._progress, self._stalled_seconds, self._reported_seconds = progress, 0.0, 0.0

    def stall(self, key: str, config: EngineConfig) -> str | None:
        """Say now and then what the run waits for, if nothing has come for a while."""
        pause = _LATER_STALL_SECONDS if self._reported_seconds else _FIRST_STALL_SECONDS
        if self._slots is None or self._stalled_seconds <= self._reported_seconds + pause:
            return None
        seconds = self._reported_seconds = self._stalled_seconds
        if not self._is_ready():
            return f"Waiting for {key} to load, {seconds:.0f} s so far."
        waiting = [meter for meter in self.same_server if meter.in_flight]
        if waiting[:1] != [self]:  # The first speaks for the whole server.
            return None
        requests = counted(sum(meter.in_flight for meter in waiting), "request")
        return (
            f"Waiting for {key} ({config.base_url or config.engine}): no answer for "
            f"{seconds:.0f} s, with {requests} open. {key}.timeout is {config.timeout_seconds:g} s."
        )

    def summary(self) -> EngineUsage:
        return EngineUsage(
            loading_seconds=round(self.loading_seconds, 2),
            serving_seconds=round(self.serving_seconds, 2),
            busy_share=round(self.busy_share, 3),
            requests=self.requests + self.texts_read,
            prompt_tokens=self.prompt_tokens,
            cached_tokens=self.cached_tokens,
            response_tokens=self.response_tokens,
            tokens_per_second=round(self.response_tokens / (self.serving_seconds or 1), 1),
        )


class Metered:
    """An engine whose requests a meter counts."""

    def __init__(self, engine: Engine, meter: Meter) -> None:
        self._engine, self._meter = engine, meter

    async def complete(self, request: Request) -> Completion:
        meter = self._meter
        meter.in_flight += 1
        try:
            completion = await self._engine.complete(request)
        finally:
            meter.in_flight -= 1
        meter.requests += 1
        meter.prompt_tokens += completion.prompt_tokens or 0
        meter.uncounted += None in (completion.prompt_tokens, completion.response_tokens)
        meter.cached_tokens += completion.cached_tokens or 0
        meter.response_tokens += completion.response_tokens or 0
        return completion

    async def read(self, passage: Passage) -> Likeliest:
        """The plan has made sure that the engine is a `Reader` too."""
        meter = self._meter
        meter.in_flight += 1
        try:
            found = await cast(Reader, self._engine).read(passage)
        finally:
            meter.in_flight -= 1
        meter.texts_read += 1
        meter.prompt_tokens += len(passage.tokens)
        return found
