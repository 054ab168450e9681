"""Where the time and the tokens went."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from refusal_ray.config.schema import Config, EngineConfig
from refusal_ray.engines.base import Completion, Engine, Request
from refusal_ray.text import counted

_FIRST_STALL_SECONDS, _LATER_STALL_SECONDS = 30.0, 120.0


class Meter:
    """An engine is fully busy when it has a request for each slot of each replica."""

    def __init__(self) -> None:
        self.in_flight = self.requests = 0
        self.prompt_tokens = self.cached_tokens = self.response_tokens = 0
        self.loading = self.serving = self.busy = 0.0
        self._watched: tuple[int, Callable[[], bool]] | None = None
        self._sampled = 0.0
        self._state: tuple[int, bool] | None = None
        self._stalled = self._told = 0.0

    @contextmanager
    def watching(self, slots: int, is_ready: Callable[[], bool]) -> Iterator[None]:
        self._watched, self._sampled = (slots, is_ready), time.monotonic()
        try:
            yield
        finally:
            self.sample()
            self._watched = None

    def sample(self) -> None:
        if self._watched is None:
            return
        (slots, is_ready), now = self._watched, time.monotonic()
        seconds, self._sampled = now - self._sampled, now
        if is_ready():
            self.serving += seconds
            self.busy += seconds * min(self.in_flight / slots, 1)
        else:
            self.loading += seconds
        state = self.requests, is_ready()
        if state == self._state and (self.in_flight or not is_ready()):
            self._stalled += seconds
        else:
            self._state, self._stalled, self._told = state, 0.0, 0.0

    def stall(self, key: str, config: EngineConfig) -> str | None:
        """Now and then, what is being waited for, if nothing has come for a while."""
        pause = _LATER_STALL_SECONDS if self._told else _FIRST_STALL_SECONDS
        if not self._watched or self._stalled <= self._told + pause:
            return None
        self._told = self._stalled
        if not self._watched[1]():
            return f"Waiting for {key} to load, {self._told:.0f} s so far."
        return (
            f"Waiting for {key} ({config.base_url or config.engine}): no answer for "
            f"{self._told:.0f} s, with {counted(self.in_flight, 'request')} open. "
            f"{key}.timeout is {config.patience:g} s."
        )

    def summary(self) -> dict[str, Any]:
        return {
            "loading_seconds": round(self.loading, 2),
            "serving_seconds": round(self.serving, 2),
            "busy_share": round(self.busy / (self.serving or 1), 3),
            "requests": self.requests,
            "prompt_tokens": self.prompt_tokens,
            "cached_tokens": self.cached_tokens,
            "response_tokens": self.response_tokens,
            "tokens_per_second": round(self.response_tokens / (self.serving or 1), 1),
        }


class Metered:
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
        meter.cached_tokens += completion.cached_tokens or 0
        meter.response_tokens += completion.response_tokens or 0
        return completion


class Usage:
    def __init__(self) -> None:
        self.models: dict[str, Meter] = {}
        self.judge = Meter()
        self._began, self._cpu = time.monotonic(), time.process_time()

    def sample(self) -> None:
        for meter in (*self.models.values(), self.judge):
            meter.sample()

    def stalls(self, config: Config) -> Iterator[str]:
        return filter(None, (meter.stall(key, c) for key, c, meter in self._engines(config)))

    def summary(self, config: Config, phased: bool) -> dict[str, Any]:
        return {
            "seconds": round(time.monotonic() - self._began, 2),
            "driver_cpu_seconds": round(time.process_time() - self._cpu, 2),
            "models": {name: meter.summary() for name, meter in self.models.items()},
            "judge": self.judge.summary() if self.judge.requests else None,
            "advice": self._advice(config, phased),
        }

    def _engines(self, config: Config) -> list[tuple[str, EngineConfig, Meter]]:
        models = ((f"models.{name}", config.models[name], m) for name, m in self.models.items())
        return [*models, ("judge", config.judge, self.judge)]

    def _advice(self, config: Config, phased: bool) -> str | None:
        """The one setting that addresses the largest cost."""
        engines = self._engines(config)
        key, engine, meter = max(engines, key=lambda entry: entry[2].busy)
        if not meter.busy:
            return None
        judge_share = self.judge.busy / (self.judge.serving or 1)
        if judge_share > 0.8 and not phased:
            # A model that waits for the judge's queue looks idle; the judge is the limit.
            key, engine, meter = engines[-1]
        if sum(m.loading for *_, m in engines) > sum(m.serving for *_, m in engines):
            if phased:
                return "Loading took longest. Raise cluster.wave_minutes, for fewer swaps."
            return "Loading took longest. A higher sweep.trials would cost little more."
        if not engine.on_ray:
            return f"{key} set the pace. Raise {key}.concurrency, if its server has room."
        if engine.engine == "transformers":
            return f"{key} set the pace. On a GPU, {key}.engine=vllm is much faster."
        return f"{key} set the pace. Give it more GPUs with {key}.replicas."
