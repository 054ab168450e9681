"""Takes a gated run's early looks, stops what they decide, and says which are worth a pause."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from refusal_ray.cluster.placement import Turn
from refusal_ray.plan.looks import Cursor, Looks
from refusal_ray.plan.planner import Plan
from refusal_ray.results.gate import decided_early
from refusal_ray.sweep.engines import Engines
from refusal_ray.sweep.usage import Usage

log = logging.getLogger(__name__)


class Stopping:
    """A model is looked at only while it stands exactly at a look, so it never has trials beyond.

    A look that is passed over only makes a false verdict less likely.
    """

    def __init__(
        self,
        plan: Plan,
        path: Path,
        stopped: dict[str, int],
        store_all: Callable[[], Awaitable[None]],
    ) -> None:
        """`stopped` is the manifest's own. `store_all` waits until each begun trial is on disk."""
        looks = Looks(plan.config, plan.inputs)
        self.trials = {model: Cursor(plan.grid, model, looks) for model in plan.grid.models}
        self.last_stage = len(looks.early)
        self._baseline, self._path = str(plan.config.baseline), path
        self._stopped, self._store_all = stopped, store_all
        self._seen: set[tuple[str, int]] = set()

    async def look(self) -> None:
        """No model may be responding meanwhile."""
        variants = dict(self.trials)
        baseline = variants.pop(self._baseline)
        ready = {
            (name, own.stage)
            for name, own in variants.items()
            if own.is_at_early_look and own.stage <= baseline.stage
        }
        if new := sorted(name for name, _ in ready - self._seen):
            self._seen |= ready
            await self._store_all()
            for name in await asyncio.to_thread(decided_early, self._path, new):
                log.info("The gate of %s is decided, so it stops.", name)
                self._stop(name)
        if baseline.is_at_early_look and variants.keys() <= self._stopped.keys():
            self._stop(self._baseline)

    def _stop(self, name: str) -> None:
        self._stopped[name] = self.trials[name].left
        self.trials[name].stop()


class Pauses:
    """Where engines take turns, a look that decides nothing costs a new load of each of them."""

    def __init__(self, plan: Plan, engines: Engines, usage: Usage) -> None:
        self._plan, self._engines, self._usage = plan, engines, usage
        self._last = {key: meter.serving_seconds for key, meter in usage.meters.items()}

    def is_due(self, turn: Turn, waiting: Sequence[Turn], left: int) -> bool:
        """Whether the `turn`, whose first model has trials `left`, should make way for the rest."""
        lead, placement = turn[0].demand, self._plan.placement
        meter = self._usage.meters[lead.key]
        meter.sample()
        reloaded = [turn, *waiting]
        # In a streaming run, a later turn stops at its own look however far this one has gone.
        spared_turns = 1
        if placement.has_waves:
            spared_turns = len(reloaded)
            reloaded.append(placement.judges)
        reloading = sum(
            max((self._engines.reload_seconds(each.demand, lead) for each in engines), default=0)
            for engines in reloaded
        )
        done = meter.serving_seconds - self._last.get(lead.key, 0)
        to_do = left * meter.serving_seconds / (meter.requests or 1)
        if is_due := pause_pays(done * spared_turns, to_do * spared_turns, reloading):
            self._last[lead.key] = meter.serving_seconds
        return is_due


def pause_pays(done: float, to_do: float, reloading: float) -> bool:
    """Seconds of loading must outweigh neither the work since the last pause, nor what is left."""
    return min(done, to_do) >= reloading
