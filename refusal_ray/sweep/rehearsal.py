"""`plan --load`: each engine is loaded once, on one replica, and gets one real request."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from refusal_ray.cluster.placement import Deployment
from refusal_ray.engines.base import Completion, RequestFailed
from refusal_ray.engines.chat import read
from refusal_ray.engines.openai_session import open_servers
from refusal_ray.errors import RunError
from refusal_ray.judges.base import EASY_CASE
from refusal_ray.loop import run_to_end
from refusal_ray.plan.grid import Trial
from refusal_ray.plan.outline import Load
from refusal_ray.plan.placing import needed_engines
from refusal_ray.plan.planner import Plan
from refusal_ray.schema import Chat
from refusal_ray.store.folder import keep_load_failure, new_folder
from refusal_ray.store.manifest import Manifest
from refusal_ray.sweep import reading
from refusal_ray.sweep.engines import Engines
from refusal_ray.sweep.responding import LoadedModel
from refusal_ray.sweep.usage import Usage
from refusal_ray.sweep.watchdog import Call, explain
from refusal_ray.waiting import announced

T = TypeVar("T")


def rehearse(plan: Plan) -> list[Load]:
    """Load the engines one at a time, which does not show that two fit on a shared GPU."""
    return run_to_end(_Rehearsal(plan).run())


class _Rehearsal:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._manifest = Manifest(created="", planned_trials=0, judge_name=None, model_names=[])
        self._folder: Path | None = None
        self._loads: list[Load] = []

    async def run(self) -> list[Load]:
        plan, grid, usage = self._plan, self._plan.grid, Usage(self._plan.config)
        case: tuple[str, str, Chat] = (*EASY_CASE, ())
        async with (
            open_servers(needed_engines(plan.config, plan.grid)) as servers,
            Engines(plan, servers, self._manifest, usage, self._keep) as self._engines,
        ):
            for model in (_single(model) for turn in plan.placement.turns for model in turn):
                name = model.demand.name
                firsts = (next(grid.trials(c, p, [0])) for p, c, _ in grid.prompts(name))
                trial = next((t for t in firsts if t.prompt.needs_judge or not grid.judged), None)
                await self._engines.prepare_for([model])
                began = time.monotonic()
                async with self._engines.model(name) as loaded_model:
                    ask = partial(self._ask, loaded_model, trial)
                    completion = await self._measure(model, began, ask, loaded_model.probe)
                if trial and completion and (answer := read(completion).answer):
                    case = trial.prompt.text, answer, trial.prompt.history
            await self._engines.prepare_for(())
            for judge in map(_single, plan.placement.judges):
                began = time.monotonic()
                async with self._engines.judge(judge) as loaded:
                    ask_judge = loaded.judge.judge
                    real, easy = partial(ask_judge, *case), partial(ask_judge, *EASY_CASE)
                    await self._measure(judge, began, real, easy)
        return self._loads

    async def _ask(self, model: LoadedModel, trial: Trial | None) -> Completion | None:
        for passage in self._plan.passages.each[:1]:
            await reading.read(model.engine, passage)
        return await model.respond(trial) if trial else None

    async def _measure(self, engine: Deployment, began: float, ask: Call[T], probe: Call[T]) -> T:
        key, name = engine.demand.key, engine.demand.name
        if pool := self._engines.pools.get(key):
            with announced(f"Loading {name}"):
                await pool.ready.wait()
        loaded = time.monotonic()
        try:
            with announced(f"Waiting for {name} to answer"):
                result = await ask()
        except RequestFailed as error:
            failure = error
            try:
                await probe()  # If it fails too, it has a server's own words.
            except RequestFailed as probed:
                failure = probed
            raise RunError(
                f"{name} loaded, but failed a request {explain(key, failure)}."
            ) from None
        seconds = round(loaded - began, 2), round(time.monotonic() - loaded, 2)
        load = Load(name, *seconds, self._manifest.record(key).reused_engine)
        for actor in pool.actors if pool else ():
            ram, gpu = await actor.handle.memory.remote()
            load = replace(load, node=actor.node, ram_gb=ram, gpu_gb=gpu)
        self._loads.append(load)
        return result

    def _keep(self, message: str, log: str) -> str:
        with suppress(OSError):
            self._folder = self._folder or new_folder(self._plan.config.run_dir).path
        return keep_load_failure(self._folder, message, log) if self._folder else ""


def _single(deployment: Deployment) -> Deployment:
    return replace(deployment, replicas=deployment.replicas[:1])
