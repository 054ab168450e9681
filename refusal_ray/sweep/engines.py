"""Opens the models and the judges that a plan describes."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Self

from refusal_ray.checkpoints.downloads import download, weights_of
from refusal_ray.checkpoints.identity import weights_fingerprint
from refusal_ray.cluster.placement import Demand, Deployment
from refusal_ray.cluster.pool import Pool, Spares, pooled
from refusal_ray.cluster.session import hub_token, on_each
from refusal_ray.cluster.settings import PoolSettings, Shared
from refusal_ray.engines.base import IdentityCheck
from refusal_ray.engines.openai_engine import OpenAIEngine
from refusal_ray.engines.openai_session import Server
from refusal_ray.errors import RunError
from refusal_ray.judges import classifier
from refusal_ray.judges.formats import chat_judge_class
from refusal_ray.plan.planner import Plan
from refusal_ray.store.manifest import Manifest
from refusal_ray.sweep.judging import LoadedJudge
from refusal_ray.sweep.meter import Metered
from refusal_ray.sweep.responding import LoadedModel
from refusal_ray.sweep.usage import Usage
from refusal_ray.sweep.watchdog import Workers
from refusal_ray.waiting import announced

log = logging.getLogger(__name__)

_TEMPLATE_TOKENS = 256
_SWAP_SHARE = 0.1
"""A guess at the time of a swap of weights, as a share of that of a fresh engine's start."""


class Engines:
    """Used as a context, at whose end no engine is left running."""

    def __init__(
        self,
        plan: Plan,
        servers: Mapping[str, Server],
        manifest: Manifest,
        usage: Usage,
        keep_failure: Callable[[str, str], str],
    ) -> None:
        self._plan, self._servers, self._manifest, self._usage = plan, servers, manifest, usage
        self._models: dict[str, Deployment] = {}
        self._shared, self._spares = Shared(keep_failure), Spares()
        self.pools: dict[str, Pool] = {}
        """The pools that are open, by config key."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.prepare_for(())

    async def prepare_for(self, models: Sequence[Deployment]) -> None:
        """Name the models that load next, and end the idle engines that none of them can reuse."""
        self._models = {model.demand.name: model for model in models}
        families = self._plan.families
        wanted = [(families.get(m.demand.key), gpus) for m in models for gpus in m.replicas]
        await self._spares.keep_only(wanted)

    def reload_seconds(self, engine: Demand, like: Demand) -> float:
        """How long it would take to load again. If it has not loaded yet, guess by one that has."""
        if not engine.config.kind.on_ray:
            return 0
        meters, families = self._usage.meters, self._plan.families
        timed = engine if meters[engine.key].last_load_seconds else like
        seconds = meters[timed.key].last_load_seconds
        seconds *= max((engine.weights_gb or 0) / (timed.weights_gb or math.inf), 1)
        is_swapped = not self._plan.placement.has_waves and (
            list(families.values()).count(families.get(engine.key, "")) > 1
        )
        was_swapped = self._manifest.record(timed.key).reused_engine
        return seconds * _SWAP_SHARE if is_swapped and not was_swapped else seconds

    async def download_judges(self) -> None:
        """Download the judges' weights onto their nodes, while the models still have the GPUs."""
        for judge in self._plan.placement.judges:
            config = judge.demand.config
            if judge.nodes and config.kind.has_checkpoint and config.revision:
                try:
                    await on_each(judge.nodes, download, weights_of(config)[0])
                except RunError as error:
                    log.warning("%s will be downloaded as it loads: %s", config.path, error)

    @asynccontextmanager
    async def model(self, name: str) -> AsyncIterator[LoadedModel]:
        async with self._engine(self._models[name]) as (engine, workers):
            yield LoadedModel(engine, workers, self._plan.config.sweep)

    @asynccontextmanager
    async def judges(self) -> AsyncIterator[dict[str, LoadedJudge]]:
        async with AsyncExitStack() as stack:
            yield {
                judge.demand.key: await stack.enter_async_context(self.judge(judge))
                for judge in self._plan.placement.judges
            }

    @asynccontextmanager
    async def judge(self, deployment: Deployment) -> AsyncIterator[LoadedJudge]:
        config = self._plan.config.judges[deployment.demand.key]
        if config.kind.is_chat:
            async with self._engine(deployment) as (engine, workers):
                judge = chat_judge_class(config)(engine, self._plan.inputs.rubric, config)
                # Twice as many, since some only wait for a duplicate's verdict.
                yield LoadedJudge(judge, lambda: 2 * workers())
        else:
            with announced("Loading the judge"):
                model = await asyncio.to_thread(classifier.Classifier, config.path, config.revision)
            weights = weights_fingerprint(config.path, config.revision)
            self._identity_check(deployment)({"weights": weights, "rules": classifier.VERSION})
            yield LoadedJudge(classifier.ClassifierJudge(model.classify), lambda: config.slots)

    @asynccontextmanager
    async def _engine(self, deployment: Deployment) -> AsyncIterator[tuple[Metered, Workers]]:
        key, config = deployment.demand.key, deployment.demand.config
        check, meter = self._identity_check(deployment), self._usage.meters[key]
        if config.kind.is_server:
            engine = OpenAIEngine(key, config, self._servers[key], check)
            with meter.watching(lambda: config.slots, lambda: True):
                yield Metered(engine, meter), lambda: config.slots
        else:
            settings = self._settings(deployment)
            async with pooled(settings, deployment.replicas, check, self._spares) as pool:
                self.pools[key] = pool
                try:
                    with meter.watching(lambda: pool.slots, pool.ready.is_set):
                        yield Metered(pool, meter), pool.workers
                finally:
                    del self.pools[key]

    def _settings(self, deployment: Deployment) -> PoolSettings:
        demand, run = deployment.demand, self._plan.config
        is_invariant = run.sweep.batch_invariant and not demand.config.needs.ordinary_kernels
        variables = {"VLLM_BATCH_INVARIANT": str(int(is_invariant)), **hub_token()}
        return PoolSettings(
            demand.key,
            demand.config,
            date=str(run.sweep.date),
            variables=variables,
            cpu_share=1 / len(deployment.replicas),
            load_seconds=run.cluster.load_minutes * 60,
            shared=self._shared,
            avoided=list(demand.unfit),
            least_context=self._least_context(demand.key),
            family=self._plan.families.get(demand.key),
        )

    def _least_context(self, key: str) -> int:
        """Guess amply at the longest exchange: a token for every two bytes, and a template."""
        run, inputs = self._plan.config, self._plan.inputs
        judge = run.judges.get(key)
        systems = [inputs.rubric] if judge else run.sweep.system_prompt_texts.values()
        prompts = (p.all_text for benchmark in inputs.benchmarks for p in benchmark.prompts)
        size = sum(max((len(t.encode()) for t in texts), default=0) for texts in (systems, prompts))
        replies = (run.sweep.max_tokens or 0) + (judge.max_tokens if judge else 0)
        passages = [] if judge else [len(each.tokens) + 1 for each in self._plan.passages.each]
        return max([size // 2 + _TEMPLATE_TOKENS + replies, *passages])

    def _identity_check(self, deployment: Deployment) -> IdentityCheck:
        return partial(self._manifest.observe, deployment.demand.key)
