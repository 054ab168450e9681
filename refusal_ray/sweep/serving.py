"""Opens the engine or judge that a placement describes."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from refusal_ray.cluster.placement import Group
from refusal_ray.config.schema import Config
from refusal_ray.engines.base import Engine, Witness
from refusal_ray.engines.fingerprint import fingerprint
from refusal_ray.engines.openai_engine import OpenAIEngine
from refusal_ray.engines.openai_session import Server
from refusal_ray.judging.judges import ClassifierJudge, Judge, RubricJudge
from refusal_ray.sweep.identities import Identities
from refusal_ray.sweep.usage import Meter, Metered, Usage
from refusal_ray.waiting import announced


class Serving:
    """Each engine comes with the number of workers that keeps it full."""

    def __init__(
        self,
        config: Config,
        rubric: str,
        servers: Mapping[str, Server],
        identities: Identities,
        usage: Usage,
    ) -> None:
        self._config, self._rubric, self._servers = config, rubric, servers
        self._identities, self._usage = identities, usage
        self._sharing: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def model(self, group: Group) -> AsyncIterator[tuple[Engine, int]]:
        name = group.demand.name
        meter = self._usage.models.setdefault(name, Meter())
        witness = self._identities.of_model(name)
        async with self._engine(f"models.{name}", group, witness, meter) as served:
            yield served

    @asynccontextmanager
    async def judge(self, group: Group) -> AsyncIterator[tuple[Judge, int]]:
        config, witness = self._config.judge, self._identities.of_judge()
        if config.engine == "classifier":
            from refusal_ray.judging import classifier

            with announced("Loading the judge"):
                model = await asyncio.to_thread(classifier.Classifier, config.path, config.revision)
            witness({"weights": fingerprint(config, None)["weights"], "rules": classifier.VERSION})
            yield ClassifierJudge(model.classify), config.slots
            return
        async with self._engine("judge", group, witness, self._usage.judge) as (engine, workers):
            # Some workers only wait for the verdict on a duplicate.
            yield RubricJudge(engine, self._rubric, config), 2 * workers

    @asynccontextmanager
    async def _engine(
        self, key: str, group: Group, witness: Witness, meter: Meter
    ) -> AsyncIterator[tuple[Engine, int]]:
        config, replicas = group.demand.config, len(group.replicas)
        async with AsyncExitStack() as stack:
            engine: Engine
            if config.on_ray:
                from refusal_ray.cluster.actor import Spec
                from refusal_ray.cluster.pool import pooled

                variables = {"VLLM_BATCH_INVARIANT": str(int(self._config.sweep.batch_invariant))}
                seconds = self._config.cluster.load_minutes * 60
                date = str(self._config.sweep.date)
                spec = Spec(config, date, variables, 1 / replicas, seconds, self._sharing)
                pool = pooled(group.demand.name, spec, group.replicas, witness)
                engine = hosted = await stack.enter_async_context(pool)
                workers, is_ready = hosted.capacity * 3 // 2, hosted.ready.is_set
            else:
                engine = OpenAIEngine(key, config, self._servers[key], witness)
                workers, is_ready = config.slots, lambda: True
            with meter.watching(config.slots * (replicas or 1), is_ready):
                yield Metered(engine, meter), workers
