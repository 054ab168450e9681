"""Starting a run, and finishing one."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from refusal_ray.benchmarks.responses import Response, load_responses
from refusal_ray.cluster.gpus import describe_gpus
from refusal_ray.config.changes import describe, result_changes
from refusal_ray.config.compose import load_config
from refusal_ray.config.overrides import key_of
from refusal_ray.config.schema import Config
from refusal_ray.errors import UsageError
from refusal_ray.store.folder import CONFIG_FILE, MANIFEST_FILE, RunFolder, new_folder, require_free
from refusal_ray.store.inputs import Inputs
from refusal_ray.store.manifest import Manifest, current_environment
from refusal_ray.sweep.execution import Execution
from refusal_ray.sweep.graded import resolve_graded
from refusal_ray.sweep.grid import Grid, retriable
from refusal_ray.sweep.planning import Plan, planned
from refusal_ray.sweep.resolve import resolve

log = logging.getLogger(__name__)


def prepare(
    config: Config, near: Path | None = None, responses: Sequence[Response] = ()
) -> tuple[Config, Inputs, Grid]:
    if config.responses:
        responses = responses or load_responses(config.responses)
        config, inputs = resolve_graded(config, responses, near)
    else:
        config, inputs = resolve(config, near)
    return config, inputs, Grid(config, inputs, responses)


@contextmanager
def checked(config: Config, inputs: Inputs, grid: Grid) -> Iterator[Plan]:
    """Every check that comes before a new run."""
    require_free(config.run_dir)
    with planned(config, inputs, grid) as plan:
        yield plan


def start(config: Config, inputs: Inputs, grid: Grid, variation: str | None = None) -> Path:
    with checked(config, inputs, grid) as plan:
        folder = new_folder(config.run_dir)
        with folder.locked():
            require_free(config.run_dir)
            manifest = Manifest(
                created=datetime.now(UTC).isoformat(timespec="seconds"),
                planned_trials=grid.planned,
                judge_name=plan.config.judge.label,
                model_names=grid.models,
                benchmark_names=list(inputs.benchmark_hashes),
                hashes=config.hashes.model_dump(),
                sampling=config.sweep.model_dump(exclude={"trials"}),
                variation=variation,
            )
            _execute(plan, grid, folder, manifest)
    return folder.path


def resume(path: Path, overrides: Sequence[str] = ()) -> Path:
    folder = RunFolder(path)
    if folder.manifest().exported:
        raise UsageError(f"{path} is an export. Resume the run that it came from, or reproduce it.")
    if "run_dir" in map(key_of, overrides):
        raise UsageError("A run resumes in its own folder. Leave run_dir out.")
    with folder.locked():
        manifest, stored = folder.manifest(), folder.config()
        folder.inputs(stored)
        config, inputs, grid = prepare(load_config(overrides, path / CONFIG_FILE), near=path)
        _require_same_results(manifest, stored, config)
        grid.discount(folder.trials)
        with planned(config, inputs, grid) as plan:
            manifest.state, manifest.stored_trials = "running", 0
            manifest.planned_trials, manifest.model_names = grid.planned, grid.models
            _execute(plan, grid, folder, manifest)
    return path


def reproduce(source: Path, overrides: Sequence[str] = ()) -> tuple[Path, Path | None]:
    """The new run's folder, and the original's if there is more of it than a config."""
    file = source / CONFIG_FILE if source.is_dir() else source
    is_run = file.name == CONFIG_FILE and (file.parent / MANIFEST_FILE).exists()
    if is_run:
        RunFolder(file.parent).manifest()
    saved = load_config([], file)
    config, inputs, grid = prepare(load_config(overrides, file), near=file.parent)
    # Keys without their values, which may be paths: the label is published.
    changed = _sections(result_changes(saved, config)) if saved.hashes.rubric else ""
    return start(config, inputs, grid, changed or None), file.parent if is_run else None


def _sections(keys: Iterable[str]) -> str:
    """A new judge or model changes many keys, and is named once."""
    names = ("judge" if key.startswith("judge.") else ".".join(key.split(".")[:2]) for key in keys)
    return ", ".join(dict.fromkeys(names))


def _execute(plan: Plan, grid: Grid, folder: RunFolder, manifest: Manifest) -> None:
    environment = current_environment(describe_gpus(plan.nodes))
    if grid.pending and environment not in manifest.environments:
        manifest.environments.append(environment)
    folder.write(plan.config, plan.inputs, manifest)
    if grid.pending + folder.trials.count() > grid.planned:
        folder.trials.consolidate(drop=retriable)
    log.info("Running %s trials into %s", f"{grid.pending:,}", folder.path)
    Execution(plan, grid, folder, manifest).run()


def _require_same_results(manifest: Manifest, stored: Config, config: Config) -> None:
    """More trials and more models only add rows. Anything else would mix two experiments."""
    added = tuple(f"models.{name}." for name in config.models if name not in stored.models)
    changes = {
        key: change
        for key, change in result_changes(stored, config).items()
        if not key.startswith(added) and not (key == "sweep.trials" and change[1] > change[0])
    }
    for key, value in manifest.sampling.items():
        if getattr(stored.sweep, key) != value:
            changes[f"sweep.{key} in {CONFIG_FILE}"] = (value, getattr(stored.sweep, key))
    if changes:
        raise UsageError(
            f"Cannot resume with other results: {describe(changes)}. Resume takes a higher "
            "sweep.trials, more models and placement; for anything else use reproduce."
        )
