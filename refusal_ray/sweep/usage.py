"""Where the time and the tokens went."""

import time
from collections import defaultdict

from refusal_ray.config.schema import Config
from refusal_ray.store.manifest import RunUsage
from refusal_ray.sweep.meter import Meter


class Usage:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._began, self._cpu = time.monotonic(), time.process_time()
        self.meters: dict[str, Meter] = defaultdict(Meter)
        """The meter of each engine, by config key."""
        by_server = defaultdict[str, list[Meter]](list)
        for key, engine in config.engines.items():
            if engine.base_url:
                by_server[engine.base_url].append(self.meters[key])
                self.meters[key].same_server = by_server[engine.base_url]

    @property
    def generated(self) -> int:
        judges = self._config.judges
        return sum(meter.requests for key, meter in self.meters.items() if key not in judges)

    @property
    def texts_read(self) -> int:
        return sum(meter.texts_read for meter in self.meters.values())

    def summary(self, phased: bool) -> RunUsage:
        engines = {key: meter.summary() for key, meter in self.meters.items()}
        return RunUsage(
            seconds=round(time.monotonic() - self._began, 2),
            driver_cpu_seconds=round(time.process_time() - self._cpu, 2),
            engines={key: used for key, used in engines.items() if used.requests},
            advice=self._advice(phased) if self._config.benchmarks else None,
        )

    def _advice(self, phased: bool) -> str | None:
        """Name the one setting that addresses the largest cost."""
        meters = self.meters
        key = max(meters, key=lambda key: meters[key].busy_seconds, default="judge")
        if not meters[key].busy_seconds:
            return None
        if sum(m.loading_seconds - m.serving_seconds for m in meters.values()) > 0:
            if phased:
                return "Loading took longest. Raise cluster.wave_minutes, for fewer swaps."
            return "Loading took longest. A higher sweep.trials would cost little more."
        for judge in self._config.judges:
            # A model that waits for a judge's queue looks idle; the judge is the limit.
            if meters[judge].busy_share > 0.8 and not phased:
                key = judge
        return f"{key} set the pace. {self._config.engines[key].kind.speed_advice.format(key=key)}"
