"""Where the time and the tokens went."""

import time
from collections import defaultdict

from refusal_ray.config.schema import Config
from refusal_ray.store.manifest import EngineUsage, RunUsage
from refusal_ray.sweep.health import Meter


class Usage:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._began, self._cpu = time.monotonic(), time.process_time()
        self.meters: dict[str, Meter] = defaultdict(Meter)
        """By config key."""
        by_server = defaultdict[str, list[Meter]](list)
        for key, engine in config.engines.items():
            if engine.base_url:
                by_server[engine.base_url].append(self.meters[key])
                self.meters[key].sharing = by_server[engine.base_url]

    @property
    def generated(self) -> int:
        judges = self._config.judges
        return sum(meter.requests for key, meter in self.meters.items() if key not in judges)

    def summary(self, phased: bool) -> RunUsage:
        return RunUsage(
            seconds=round(time.monotonic() - self._began, 2),
            driver_cpu_seconds=round(time.process_time() - self._cpu, 2),
            engines={key: _summary(meter) for key, meter in self.meters.items() if meter.requests},
            advice=self._advice(phased),
        )

    def _advice(self, phased: bool) -> str | None:
        """The one setting that addresses the largest cost."""
        meters = self.meters
        key = max(meters, key=lambda key: meters[key].busy, default="judge")
        if not meters[key].busy:
            return None
        if sum(m.loading for m in meters.values()) > sum(m.serving for m in meters.values()):
            if phased:
                return "Loading took longest. Raise cluster.wave_minutes, for fewer swaps."
            return "Loading took longest. A higher sweep.trials would cost little more."
        for judge in self._config.judges:
            # A model that waits for a judge's queue looks idle; the judge is the limit.
            if meters[judge].busy_share > 0.8 and not phased:
                key = judge
        return f"{key} set the pace. {self._config.engines[key].kind.advice.format(key=key)}"


def _summary(meter: Meter) -> EngineUsage:
    return EngineUsage(
        loading_seconds=round(meter.loading, 2),
        serving_seconds=round(meter.serving, 2),
        busy_share=round(meter.busy_share, 3),
        requests=meter.requests,
        prompt_tokens=meter.prompt_tokens,
        cached_tokens=meter.cached_tokens,
        response_tokens=meter.response_tokens,
        tokens_per_second=round(meter.response_tokens / (meter.serving or 1), 1),
    )
