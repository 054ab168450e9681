"""Where the time and the tokens went."""

import time
from collections import defaultdict
from collections.abc import Mapping

from refusal_ray.config.schema import Config
from refusal_ray.plan.cost import cost_of
from refusal_ray.store.manifest import RunUsage, Tokens
from refusal_ray.sweep.meter import Meter


class Usage:
    def __init__(self, config: Config, earlier: Mapping[str, Tokens] = {}) -> None:
        """`earlier` are the tokens of earlier attempts at the run."""
        self._config, self._earlier = config, dict(earlier)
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

    def tokens(self) -> dict[str, Tokens]:
        found = dict(self._earlier)
        for key, meter in self.meters.items():
            if meter.requests or meter.texts_read:
                before = found.get(key, Tokens())
                found[key] = Tokens(
                    sent=before.sent + meter.prompt_tokens,
                    received=before.received + meter.response_tokens,
                    uncounted=before.uncounted + meter.uncounted,
                )
        return found

    def projected_cost(self, done: Mapping[str, int], left: Mapping[str, float]) -> float | None:
        """Of the whole run, if each engine's trials that are `left` are like those that are `done`.

        A model that has not begun is taken to be like the others. None while nothing is known.
        """
        config, spent = self._config, cost_of(self._config, self.tokens())
        total = spent.total if spent else 0
        models = [key for key in done if key not in config.judges]
        for key, engine in config.engines.items():
            if engine.price and left[key] > 0:
                like = [key] if done[key] or key in config.judges else models
                if not (trials := sum(done[each] for each in like)):
                    return None
                sent = sum(self.meters[each].prompt_tokens for each in like)
                received = sum(self.meters[each].response_tokens for each in like)
                total += engine.price.of(sent, received) * left[key] / trials
        return total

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
