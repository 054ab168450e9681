"""Starting a run, and finishing one."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from refusal_ray.benchmarks.responses import Response, load_responses
from refusal_ray.cluster.gpus import describe_gpus
from refusal_ray.config.changes import describe, result_changes
from refusal_ray.config.compose import load_config
from refusal_ray.config.overrides import key_of
from refusal_ray.config.schema import ClusterConfig, Config
from refusal_ray.errors import UsageError
from refusal_ray.paths import user_path
from refusal_ray.store.folder import CONFIG_FILE, MANIFEST_FILE, RunFolder, new_folder, require_free
from refusal_ray.store.inputs import Inputs, sha256
from refusal_ray.store.manifest import Manifest, current_environment
from refusal_ray.sweep.execution import Execution
from refusal_ray.sweep.graded import resolve_graded
from refusal_ray.sweep.grid import Grid, retriable
from refusal_ray.sweep.planning import Plan, planned
from refusal_ray.sweep.resolve import resolve
from refusal_ray.waiting import announced

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A config whose inputs have been read."""

    config: Config
    inputs: Inputs
    grid: Grid
    launch_digest: str

    def into(self, run_dir: Path) -> Self:
        return replace(self, config=self.config.model_copy(update={"run_dir": str(run_dir)}))


@announced("Reading the inputs")
def prepare(typed: Config, near: Path | None = None, responses: Sequence[Response] = ()) -> Job:
    if typed.responses:
        responses = responses or load_responses(typed.responses)
        config, inputs = resolve_graded(typed, responses, near)
    else:
        config, inputs = resolve(typed, near)
    settings = typed.model_dump_json(exclude={"cluster", "run_dir"}, exclude_defaults=True)
    config = _dated(config, _today())
    return Job(config, inputs, Grid(config, inputs, responses), sha256(settings.encode()))


@contextmanager
def checked(job: Job) -> Iterator[Plan]:
    """Every check that comes before a new run."""
    require_free(job.config.run_dir)
    with planned(job.config, job.inputs, job.grid) as plan:
        yield plan


def start(job: Job, variation: str | None = None) -> Path:
    config = job.config
    with checked(job) as plan:
        folder = new_folder(config.run_dir)
        with folder.locked():
            require_free(config.run_dir)
            manifest = Manifest(
                created=datetime.now(UTC).isoformat(timespec="seconds"),
                planned_trials=job.grid.planned,
                judge_name=plan.config.judge.label if job.inputs.need_judge else None,
                model_names=job.grid.models,
                hashes=config.hashes.model_dump(),
                launch_digest=job.launch_digest,
                variation=variation,
            )
            _execute(plan, job.grid, folder, manifest)
    return folder.path


def start_or_resume(job: Job) -> Path:
    """For a scheduler, which repeats one command until it succeeds."""
    path = user_path(str(job.config.run_dir))
    if not (path / MANIFEST_FILE).exists():
        return start(job)
    if RunFolder(path).manifest().launch_digest != job.launch_digest:
        raise UsageError(
            f"{path} holds a run that began with other settings. Choose another run_dir, "
            f"or extend it with `refusal-ray resume {path}`."
        )
    return resume(path, cluster=job.config.cluster)


def resume(path: Path, overrides: Sequence[str] = (), cluster: ClusterConfig | None = None) -> Path:
    folder = RunFolder(path)
    if folder.manifest().exported:
        raise UsageError(f"{path} is an export. Resume the run that it came from, or reproduce it.")
    if "run_dir" in map(key_of, overrides):
        raise UsageError("A run resumes in its own folder. Leave run_dir out.")
    with folder.locked():
        manifest = folder.manifest()
        stored = _dated(folder.config(), manifest.created)
        folder.require_unedited(manifest)
        folder.inputs(stored)
        typed = _dated(load_config(overrides, path / CONFIG_FILE), manifest.created)
        job = prepare(typed.model_copy(update={"cluster": cluster or typed.cluster}), near=path)
        _require_same_results(stored, job.config)
        job.grid.discount(folder.trials)
        with planned(job.config, job.inputs, job.grid) as plan:
            manifest.state, manifest.stored_trials = "running", 0
            manifest.planned_trials, manifest.model_names = job.grid.planned, job.grid.models
            _execute(plan, job.grid, folder, manifest)
    return path


def reproduce(source: Path, overrides: Sequence[str] = ()) -> tuple[Path, Path | None]:
    """The new run's folder, and the original's if there is more of it than a config."""
    file = source / CONFIG_FILE if source.is_dir() else source
    is_run = file.name == CONFIG_FILE and (file.parent / MANIFEST_FILE).exists()
    began = RunFolder(file.parent).manifest().created if is_run else _today()
    saved = _dated(load_config([], file), began)
    job = prepare(_dated(load_config(overrides, file), began), near=file.parent)
    # Keys without their values, which may be paths: the label is published.
    changed = _sections(result_changes(saved, job.config)) if saved.hashes.rubric else ""
    return start(job, changed or None), file.parent if is_run else None


def _dated(config: Config, began: str) -> Config:
    """A config of format 1 has no date, and so gets the day on which its run began."""
    sweep = config.sweep.model_copy(update={"date": config.sweep.date or began[:10]})
    return config.model_copy(update={"sweep": sweep})


def _today() -> str:
    return datetime.now(UTC).date().isoformat()


def _sections(keys: Iterable[str]) -> str:
    """A new judge or model changes many keys, and is named once."""
    names = ("judge" if key.startswith("judge.") else ".".join(key.split(".")[:2]) for key in keys)
    return ", ".join(dict.fromkeys(names))


def _execute(plan: Plan, grid: Grid, folder: RunFolder, manifest: Manifest) -> None:
    environment = current_environment(describe_gpus(plan.nodes))
    if grid.pending and environment not in manifest.environments:
        manifest.environments.append(environment)
    folder.remove_drafts()
    folder.write(plan.config, plan.inputs, manifest)
    if grid.pending + folder.trials.count() > grid.planned:
        folder.trials.consolidate(drop=retriable)
    log.info("Running %s trials into %s", f"{grid.pending:,}", folder.path)
    Execution(plan, grid, folder, manifest).run()


def _require_same_results(stored: Config, config: Config) -> None:
    """More trials and more models only add rows. Anything else would mix two experiments."""
    added = tuple(f"models.{name}." for name in config.models if name not in stored.models)
    changes = {
        key: change
        for key, change in result_changes(stored, config).items()
        if not key.startswith(added) and not (key == "sweep.trials" and change[1] > change[0])
    }
    if changes:
        raise UsageError(
            f"Cannot resume with other results: {describe(changes)}. Resume takes a higher "
            "sweep.trials, more models and placement; for anything else use reproduce."
        )
