"""Carries out a plan, and leaves the folder resumable whatever happens."""

import asyncio
import contextlib
import logging
import time

from refusal_ray.cluster.placement import NoRoom, Placement, Stranded
from refusal_ray.engines.openai_session import open_servers
from refusal_ray.errors import RunError
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.manifest import Manifest, State
from refusal_ray.sweep.demand import needed_engines
from refusal_ray.sweep.grid import Grid
from refusal_ray.sweep.identities import Identities
from refusal_ray.sweep.loop import run_to_end
from refusal_ray.sweep.pipeline import Pipeline
from refusal_ray.sweep.planning import Plan
from refusal_ray.sweep.progress import Update, progress
from refusal_ray.sweep.recorder import Recorder
from refusal_ray.sweep.room import find_room
from refusal_ray.sweep.schedules import Schedule
from refusal_ray.sweep.serving import Serving
from refusal_ray.sweep.usage import Usage

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.2
_FLUSH_SECONDS = 2.0
_FUTILE_PLACEMENTS = 3


class Execution:
    def __init__(self, plan: Plan, grid: Grid, folder: RunFolder, manifest: Manifest) -> None:
        self._plan, self._grid, self._folder, self._manifest = plan, grid, folder, manifest
        self._recorder = Recorder(folder.trials, manifest.judge_name)
        self._pipeline = Pipeline(plan.config.sweep, self._recorder)
        self._usage = Usage()
        self._deletion = f"{folder.path} was deleted or moved while it ran, so the run has stopped."

    def run(self) -> None:
        remedy = f"Finished trials are kept. To go on: refusal-ray resume {self._folder.path}"
        try:
            with progress(self._grid.pending) as update:
                self._until_done(update)
            self._require_stored(self._folder.trials.count() >= self._grid.planned)
            self._close("finished")
        except (RunError, OSError) as error:
            if not self._folder.is_intact():
                raise RunError(self._deletion) from None
            self._close_if_possible("failed")
            raise RunError(f"{error}\n{remedy}") from None
        except KeyboardInterrupt:
            self._close_if_possible("interrupted")
            log.warning(remedy)
            raise

    def _until_done(self, update: Update) -> None:
        """If an engine's nodes are gone, place what is left on the nodes that remain."""
        plan, futile = self._plan, 0
        placement = plan.placement
        while True:
            pending = self._grid.pending
            try:
                return run_to_end(self._sweep(placement, update))
            except Stranded as error:
                self._grid.discount(self._folder.trials, retry=False)
                futile = futile + 1 if self._grid.pending == pending else 0
                if futile >= _FUTILE_PLACEMENTS:
                    raise
                log.warning("%s Placing the remaining trials anew.", error)
            time.sleep(2)  # Ray's count of free GPUs lags.
            minutes = plan.config.cluster.recovery_minutes
            try:
                placement, _ = find_room(plan.config, self._grid, plan.weights_gb, minutes)
            except NoRoom as error:
                raise RunError(f"Nodes were lost, and now {error.cause}") from None

    async def _sweep(self, placement: Placement, update: Update) -> None:
        config = self._plan.config
        identities = Identities(self._manifest, self._save_manifest)
        engines = needed_engines(config, self._grid)
        try:
            async with open_servers(engines) as servers, asyncio.TaskGroup() as tasks:
                ticker = tasks.create_task(self._tick(update))
                rubric = self._plan.inputs.rubric
                serving = Serving(config, rubric, servers, identities, self._usage)
                await Schedule(self._grid, self._pipeline, serving).run(placement, config.cluster)
                ticker.cancel()
        finally:
            self._show(update)
            self._flush()

    async def _tick(self, update: Update) -> None:
        try:
            while True:
                for _ in range(round(_FLUSH_SECONDS / _TICK_SECONDS)):
                    await asyncio.sleep(_TICK_SECONDS)
                    self._usage.sample()
                    self._show(update)
                for stall in self._usage.stalls(self._plan.config):
                    log.warning(stall)
                self._flush()
        finally:
            # Now, and not only after the engines have closed: SIGKILL may follow SIGTERM.
            self._flush()

    def _flush(self) -> None:
        self._require_folder()
        has_all = not self._folder.trials.has_lost_parts()
        self._recorder.flush()
        self._require_stored(has_all)

    def _save_manifest(self) -> None:
        self._require_folder()
        self._folder.write_manifest(self._manifest)

    def _require_folder(self) -> None:
        if not self._folder.is_intact():
            raise RunError(self._deletion)

    def _require_stored(self, has_all: bool) -> None:
        if not has_all:
            raise RunError(f"Stored trials were deleted from {self._folder.path} while it ran.")

    def _show(self, update: Update) -> None:
        generated = sum(meter.requests for meter in self._usage.models.values())
        update(self._recorder.recorded, self._recorder.unscored, generated)

    def _close(self, state: State) -> None:
        self._require_folder()
        self._folder.trials.consolidate()
        manifest, phased = self._manifest, self._plan.placement.schedule == "phased"
        manifest.state, manifest.stored_trials = state, self._folder.trials.count()
        for name in self._pipeline.unopened_reasoning:
            manifest.models[name].unopened_reasoning = True
        if self._recorder.recorded:
            manifest.usage = self._usage.summary(self._plan.config, phased)
        self._folder.write_manifest(manifest)

    def _close_if_possible(self, state: State) -> None:
        """On a full disk the parts stay as they are, and resume reads those."""
        with contextlib.suppress(OSError, RunError):
            self._close(state)
