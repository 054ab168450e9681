"""Carries out a plan, and leaves the folder resumable whatever happens. Read it from the top."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from refusal_ray.cluster.placement import NoRoom, Stranded, describe_gpus
from refusal_ray.config.schema import EXTRA_JUDGE, model_key
from refusal_ray.engines.openai_session import open_servers
from refusal_ray.errors import RunError
from refusal_ray.judges.formats import judge_class
from refusal_ray.loop import meanwhile, run_to_end
from refusal_ray.plan.cost import cost_of
from refusal_ray.plan.grid import State
from refusal_ray.plan.placing import needed_engines
from refusal_ray.plan.planner import Plan
from refusal_ray.plan.remaining import PENDING, existing, remaining
from refusal_ray.schema import VERDICTS, Likeliest
from refusal_ray.store import logprobs
from refusal_ray.store.folder import RunFolder, keep_load_failure
from refusal_ray.store.manifest import Manifest, RunState, current_environment
from refusal_ray.store.vault import Vault
from refusal_ray.sweep.balance import Balancer
from refusal_ray.sweep.engines import Engines
from refusal_ray.sweep.judging import Judging, NamedJudge
from refusal_ray.sweep.keeping import Keeper
from refusal_ray.sweep.losses import Losses
from refusal_ray.sweep.progress import Status, Update, progress
from refusal_ray.sweep.responding import Responding
from refusal_ray.sweep.schedule import Schedule
from refusal_ray.sweep.stopping import Pauses, Stopping
from refusal_ray.sweep.usage import Usage
from refusal_ray.text import joined

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.2
_FLUSH_SECONDS = 2.0
_FUTILE_PLACEMENTS = 3


def run_plan(plan: Plan, folder: RunFolder, manifest: Manifest, vault: Vault | None) -> None:
    """Bring the locked folder in line with the plan, and run it. A `vault` keeps responses."""
    grid, environment = plan.grid, current_environment(describe_gpus(plan.nodes))
    if (grid.pending or grid.readers) and environment not in manifest.environments:
        manifest.environments.append(environment)
    manifest.state, manifest.stored_trials = "running", 0
    manifest.planned_trials, manifest.model_names = grid.planned, grid.models
    keeper = Keeper(grid, plan.draws, vault, folder.responses) if vault else None
    if vault and keeper and (keeper.wanted.any() or not manifest.encryption):
        manifest.encryption = vault.encryption
    folder.remove_drafts()
    # Responses go before trials, since those of format 2 are read with the help of their trials.
    if folder.responses.count():
        folder.responses.consolidate(drop=grid.rows_in(State.NEW, State.GIVEN))
    if plan.draws.num_rows:
        folder.write_draws(plan.draws)
    folder.write(plan.config, plan.inputs, manifest)
    if plan.against:
        folder.copy_rows(plan.against, grid.rows_outside(str(plan.config.baseline)))
    # The runner first takes what it can reuse of the verdicts that are dropped next.
    runner = _Runner(plan, folder, manifest, vault, keeper)
    for table in (folder.trials, folder.verdicts):
        if grid.pending and table.count() and not plan.against:
            table.consolidate(drop=grid.rows_in(*PENDING))
    work = [f"{grid.pending:,} trials"] if grid.pending or not grid.readers else []
    log.info("Running %s into %s", joined([*work, "drift"] if grid.readers else work), folder.path)
    runner.run()


class _Runner:
    """Sees to the folder, to progress and to lost nodes, while a Schedule runs the trials."""

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        manifest: Manifest,
        vault: Vault | None,
        keeper: Keeper | None,
    ) -> None:
        self._plan, self._folder, self._manifest, self._vault = plan, folder, manifest, vault
        self._usage = Usage(plan.config, manifest.tokens)
        extra = {EXTRA_JUDGE + name: name for name in plan.config.extra_judges}
        judges = {
            key: NamedJudge(name, judge_class(plan.config.judges[key]).grades)
            for key, name in {"judge": manifest.judge_name, **extra}.items()
        }
        self._judging = Judging(judges, folder.trials.add, folder.verdicts.add)
        for batch in folder.verdicts.batches(VERDICTS.names) if vault else ():
            self._judging.reuse(batch.filter(plan.grid.rows_in(State.KEPT)(batch)).to_pylist())
        keep = keeper.keep if keeper else None
        self._responding = Responding(self._judging.record, keep, plan.config.models)
        self._losses = Losses(plan.config.max_missing)
        folder.trials.on_stored = self._losses.count_stored
        self._writer = ThreadPoolExecutor(1)

    def run(self) -> None:
        folder, grid = self._folder, self._plan.grid
        texts = len(grid.readers) * len(self._plan.passages.each)
        remedy = f"Finished trials are kept. To go on: refusal-ray resume {folder.path}"
        try:
            with self._writer, progress(texts) as update:
                self._until_done(update)
            folder.require_trials(folder.trials.count() >= self._manifest.wanted_trials)
            self._close("finished")
        except (RunError, OSError) as error:
            folder.require_intact()
            self._close_if_possible("failed")
            raise RunError(f"{error}\n{remedy}") from None
        except KeyboardInterrupt:
            self._close_if_possible("interrupted")
            log.warning(remedy)
            raise

    def _until_done(self, update: Update) -> None:
        """If an engine's nodes are gone, place what is left on the nodes that remain."""
        plan, futile = self._plan, 0
        while True:
            try:
                return run_to_end(self._attempt(plan, update))
            except Stranded as error:
                rest = remaining(plan.grid, self._folder, self._vault)
                rest = rest.without_models(self._manifest.stopped)
                is_stuck = (rest.pending, rest.readers) == (plan.grid.pending, plan.grid.readers)
                futile = futile + 1 if is_stuck else 0
                if futile >= _FUTILE_PLACEMENTS:
                    raise
                log.warning("%s Placing the remaining trials anew.", error)
            time.sleep(2)  # Ray's count of free GPUs lags.
            try:
                plan = plan.placed_anew(rest)
            except NoRoom as error:
                raise RunError(f"Nodes were lost, and now {error.cause}") from None

    async def _attempt(self, plan: Plan, update: Update) -> None:
        needed = needed_engines(plan.config, plan.grid)
        try:
            async with open_servers(needed) as servers, meanwhile(self._tick(update)):
                keep = partial(keep_load_failure, self._folder.path)
                async with Engines(plan, servers, self._manifest, self._usage, keep) as engines:
                    await Schedule(
                        plan,
                        engines,
                        self._responding,
                        self._judging,
                        self._losses,
                        Balancer(plan, engines, self._trials_done),
                        Stopping(plan, self._folder.path, self._manifest.stopped, self._store_all),
                        Pauses(plan, engines, self._usage),
                        existing(plan, self._folder, self._vault),
                        self._store_read,
                    ).run()
        finally:
            self._save().result()
            self._show(update)

    async def _store_all(self) -> None:
        await self._judging.drain()
        await asyncio.wrap_future(self._save())

    async def _store_read(self, model: str, found: Sequence[Likeliest]) -> None:
        """The manifest goes first, since it says which weights have read the texts."""
        await asyncio.wrap_future(self._save())
        file, passages = logprobs.file_of(self._folder.path, model), self._plan.passages
        written = self._writer.submit(logprobs.write, file, passages.digest, passages.each, found)
        await asyncio.wrap_future(written)

    def _trials_done(self, key: str) -> int:
        seen = self._judging.seen
        return seen[key] if key in seen else self._usage.meters[key].requests

    async def _tick(self, update: Update) -> None:
        """Show progress and store the rows, until this task is cancelled."""
        configs = self._plan.config.engines
        try:
            while True:
                for _ in range(round(_FLUSH_SECONDS / _TICK_SECONDS)):
                    await asyncio.sleep(_TICK_SECONDS)
                    self._show(update)
                for key, meter in self._usage.meters.items():
                    if stall := meter.stall(key, configs[key]):
                        log.warning(stall)
                await asyncio.wrap_future(self._save())
        finally:
            # Now, and not only after the engines have closed: SIGKILL may follow SIGTERM.
            self._save()  # If it fails, so does the last save, which is waited for.

    def _show(self, update: Update) -> None:
        for meter in self._usage.meters.values():
            meter.sample()
        usage, config, grid = self._usage, self._plan.config, self._plan.grid
        spared = {m: n for m, n in self._manifest.stopped.items() if grid.left[m]}
        total, projected = grid.pending - sum(spared.values()), None
        if cost := cost_of(config, usage.tokens()):
            wanted = {model_key(m): left - spared.get(m, 0) for m, left in grid.left.items()}
            wanted |= dict.fromkeys(config.judges, grid.judged * total // (grid.pending or 1))
            done = {key: self._trials_done(key) for key in config.engines}
            projected = usage.projected_cost(done, {key: wanted[key] - done[key] for key in done})
        counts = self._folder.trials.added, self._losses.unknown, usage.generated, usage.texts_read
        update(Status(total, *counts, cost.total if cost else None, projected))

    def _save(self) -> Future[None]:
        """Store the rows in a thread, so that a slow disk holds up no request."""
        self._manifest.tokens = self._usage.tokens()
        manifest = self._manifest.model_copy(deep=True)
        return self._writer.submit(self._folder.save, manifest, self._folder.added)

    def _close(self, state: RunState) -> None:
        folder, manifest = self._folder, self._manifest
        folder.require_intact()
        folder.consolidate()
        manifest.state, manifest.stored_trials = state, folder.trials.count()
        # A graded file's models have no engine, and so no setting to correct.
        for name in self._responding.unopened_reasoning & manifest.models.keys():
            manifest.models[name].unopened_reasoning = True
        if folder.trials.added or self._usage.texts_read:
            manifest.usage = self._usage.summary(self._plan.placement.has_waves)
        folder.write_manifest(manifest)

    def _close_if_possible(self, state: RunState) -> None:
        """On a full disk the parts stay as they are, and resume reads those."""
        with contextlib.suppress(OSError, RunError):
            self._close(state)
