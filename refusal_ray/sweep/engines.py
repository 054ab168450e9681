"""Opens the sources and the judges that a plan describes."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from refusal_ray.cluster.placement import Deployment
from refusal_ray.engines.base import Engine, IdentityCheck
from refusal_ray.engines.identity import fingerprint
from refusal_ray.engines.openai_engine import OpenAIEngine
from refusal_ray.engines.openai_session import Server
from refusal_ray.judging.rubric import RubricJudge
from refusal_ray.plan.planner import Plan
from refusal_ray.store.manifest import Manifest
from refusal_ray.sweep.health import Metered
from refusal_ray.sweep.judging import LoadedJudge
from refusal_ray.sweep.responses import Source, given_source, model_source
from refusal_ray.sweep.usage import Usage
from refusal_ray.waiting import announced


class Engines:
    def __init__(
        self, plan: Plan, servers: Mapping[str, Server], manifest: Manifest, usage: Usage
    ) -> None:
        self._plan, self._servers, self._manifest, self._usage = plan, servers, manifest, usage
        self._models = {model.demand.name: model for turn in plan.placement.turns for model in turn}
        self._sharing: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def source(self, model: str) -> AsyncIterator[Source]:
        if self._plan.responses:
            yield given_source(self._plan.responses)
        else:
            async with self._engine(self._models[model]) as (engine, workers):
                yield model_source(engine, workers, self._plan.config.sweep)

    @asynccontextmanager
    async def judges(self) -> AsyncIterator[dict[str, LoadedJudge]]:
        async with AsyncExitStack() as stack:
            yield {
                judge.demand.key: await stack.enter_async_context(self._judge(judge))
                for judge in self._plan.placement.judges
            }

    @asynccontextmanager
    async def _judge(self, deployment: Deployment) -> AsyncIterator[LoadedJudge]:
        config = self._plan.config.judges[deployment.demand.key]
        if config.kind.is_chat:
            async with self._engine(deployment) as (engine, workers):
                judge = RubricJudge(engine, self._plan.inputs.rubric, config)
                yield LoadedJudge(judge, 2 * workers)  # Some only wait for a duplicate's verdict.
        else:
            from refusal_ray.judging.classifier import VERSION, Classifier, ClassifierJudge

            with announced("Loading the judge"):
                model = await asyncio.to_thread(Classifier, config.path, config.revision)
            identity = {"weights": fingerprint(config, None)["weights"], "rules": VERSION}
            self._identity_check(deployment)(identity)
            yield LoadedJudge(ClassifierJudge(model.classify), config.slots)

    @asynccontextmanager
    async def _engine(self, deployment: Deployment) -> AsyncIterator[tuple[Engine, int]]:
        """With the number of workers that keeps it full."""
        demand, replicas = deployment.demand, deployment.replicas
        config, run, check = demand.config, self._plan.config, self._identity_check(deployment)
        meter = self._usage.meters[demand.key]
        if config.kind.is_server:
            engine = OpenAIEngine(demand.key, config, self._servers[demand.key], check)
            with meter.watching(config.slots, lambda: True):
                yield Metered(engine, meter), config.slots
        else:
            from refusal_ray.cluster.actor import PoolSettings
            from refusal_ray.cluster.pool import pooled

            settings = PoolSettings(
                config,
                date=str(run.sweep.date),
                variables={"VLLM_BATCH_INVARIANT": str(int(run.sweep.batch_invariant))},
                cpu_share=1 / len(replicas),
                load_seconds=run.cluster.load_minutes * 60,
                sharing=self._sharing,
            )
            async with pooled(demand.name, settings, replicas, check) as pool:
                with meter.watching(config.slots * len(replicas), pool.ready.is_set):
                    yield Metered(pool, meter), pool.capacity * 3 // 2

    def _identity_check(self, deployment: Deployment) -> IdentityCheck:
        return partial(self._manifest.record(deployment.demand.key).observe, deployment.demand.name)
