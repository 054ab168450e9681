"""Every operation, once. `run`, `open_run` and `Run` are public, and the rest serve `cli`."""

import ctypes
import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from refusal_ray.audit.columns import with_newer
from refusal_ray.audit.grading import Grading, labels_of, measure_judge
from refusal_ray.audit.label_file import read_labels
from refusal_ray.audit.review import Review
from refusal_ray.cluster.placement import NoRoom
from refusal_ray.config import saved
from refusal_ray.config.changes import launch_digest, placed_as, variation
from refusal_ray.config.compose import load_config
from refusal_ray.config.edits import Edit
from refusal_ray.config.model_words import Word, with_models
from refusal_ray.config.overrides import as_edits, jobs, key_of
from refusal_ray.config.presets import presets as config_presets
from refusal_ray.config.schema import Config, model_key
from refusal_ray.errors import UsageError
from refusal_ray.notes import collecting
from refusal_ray.paths import user_path
from refusal_ray.plan import against, planner
from refusal_ray.plan.draws import warn_if_few
from refusal_ray.plan.graded import responses_of
from refusal_ray.plan.grid import retriable
from refusal_ray.plan.outline import Outline, outline
from refusal_ray.plan.planner import Plan, PreparedRun, planned, prepare
from refusal_ray.plan.rejudging import prepare_rejudging
from refusal_ray.plan.remaining import admit, remaining, require_only_additions
from refusal_ray.plan.trust import remember, require_trust
from refusal_ray.prompts import sets
from refusal_ray.prompts.response_file import Response
from refusal_ray.report.card import write_dataset_card
from refusal_ray.report.outputs import write_outputs
from refusal_ray.report.page import notebook_html
from refusal_ray.results.cases import CASES
from refusal_ray.results.export import exporting
from refusal_ray.results.gate import gate, parse_limits, require_measured
from refusal_ray.results.run import Run as BaseRun
from refusal_ray.results.run import planned_measures
from refusal_ray.stats.findings import GateResult
from refusal_ray.store import logprobs
from refusal_ray.store.folder import (
    CONFIG_FILE,
    MANIFEST_FILE,
    RunFolder,
    is_saved,
    new_folder,
    origin_of,
    require_free,
    run_of,
    saved_config,
)
from refusal_ray.store.manifest import Manifest
from refusal_ray.store.vault import Vault
from refusal_ray.sweep.rehearsal import rehearse
from refusal_ray.sweep.runner import run_plan
from refusal_ray.waiting import announced

log = logging.getLogger(__name__)


class Run(BaseRun):
    """A finished or unfinished run. Its tables are computed from its trials when first used."""

    # This adds only what Python users need: a path that survives a change of directory, and the
    # display, which `results` cannot hold because the report stands above it.

    def __init__(self, path: str | PathLike[str]) -> None:
        super().__init__(user_path(path).absolute())

    @cached_property
    def gate(self) -> GateResult | None:
        """passed, failed or cannot tell, for a run that has `max_drop`."""
        limits = self.config.max_drop
        return gate(Run.load(self.path), limits).result if limits else None

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _repr_html_(self) -> str:
        """What a notebook displays: the findings as they are now, with their warnings."""
        return notebook_html(Run.load(self.path))


def open_run(path: str | PathLike[str]) -> Run:
    """Open a run folder or an export. Raises ValueError if it is neither, or is damaged."""
    return Run(path)


@dataclass(frozen=True)
class Settings:
    """What was typed: one config, or with `multirun` one for each of a,b,c."""

    overrides: Sequence[Word]
    multirun: bool = False
    file: Path | None = None
    config_dir: Path | None = None
    trust: bool = False
    against: Path | None = None

    def configs(self) -> Iterator[Config]:
        stored = saved_config(self.file) if self.file and is_saved(self.file) else None
        if self.against and self.file:
            raise UsageError("--against brings its run's config. Leave --config-name out.")
        for overrides in jobs(with_models(self.overrides), self.multirun):
            if self.against:
                stored = against.first_settings(RunFolder(self.against), overrides)
            config = load_config(overrides, stored or self.file, self.config_dir)
            if stored and not self.trust:
                require_trust(stored, config, overrides)
            yield config

    def prepare(self, config: Config) -> PreparedRun:
        if self.against:
            return _gate_checked(against.prepare_against(config, RunFolder(self.against)))
        planner.require_room_before_downloads(config)
        return _gate_checked(prepare(config, self.file and self.file.parent))


def limit_edits(max_drop: Sequence[str]) -> list[Edit]:
    """The config's keys for words such as safety=5."""
    return list(as_edits({f"max_drop.{m}": points for m, points in parse_limits(max_drop).items()}))


def run(
    overrides: Sequence[str | PathLike[str]] | Mapping[str, Any] = (),
    *,
    max_drop: Mapping[str, float] | None = None,
    against: str | PathLike[str] | None = None,
) -> Run:
    """Run a sweep, with models and overrides as on the command line, and return it.

    A dict's keys are the left sides of overrides, and its values may nest. `max_drop`, such as
    `{"safety": 5}`, and `against` are the flags of those names. The verdict is the run's `gate`.

    Raises ValueError for bad input or config, and RuntimeError if the run cannot go on.
    """
    if isinstance(overrides, str):
        overrides = shlex.split(overrides)
    typed: Sequence[Word] = (
        list(as_edits(overrides)) if isinstance(overrides, Mapping) else overrides
    )
    limits = limit_edits([f"{metric}={points}" for metric, points in (max_drop or {}).items()])
    origin = None if against is None else user_path(against)
    (path,) = run_each(Settings([*typed, *limits], against=origin))
    done = Run.load(path)
    write_outputs(path, done)
    for note in done.notes:
        log.warning(note.text)
    return Run(path)


def run_each(settings: Settings, resumes: bool = False) -> Iterator[Path]:
    """Run each config and yield its folder. A multirun gets numbered folders inside run_dir.

    All configs and their inputs are checked before the first run starts.
    """
    configs = list(settings.configs())
    if resumes and not configs[0].run_dir:
        raise UsageError("--resume needs run_dir=FOLDER.")

    if settings.multirun and configs[0].run_dir:
        configs = [c.with_run_dir(Path(str(c.run_dir), str(n))) for n, c in enumerate(configs)]
    # A run that has begun holds its own inputs, whose sources may be gone or out of reach.
    runs = [c if resumes and _has_begun(c) else settings.prepare(c) for c in configs]
    if settings.multirun and not configs[0].run_dir:
        parent = new_folder(None).path
        runs = [each.with_run_dir(parent / str(n)) for n, each in enumerate(runs)]
    count = len(runs) if settings.multirun else None
    for each in runs:
        if isinstance(each, Config):
            path = user_path(str(each.run_dir))
            _require_same_launch(path, each, settings.against)
            yield resume(path, launch=each, trust=settings.trust)
        else:
            yield start(each, jobs=count)


def start(prepared: PreparedRun, labels: pa.Table | None = None, **about: Any) -> Path:
    """Make a new run, with `about` in its manifest. `labels` are of responses that exist."""
    config, run_dir, vault = prepared.config, prepared.config.run_dir, None
    require_free(run_dir)
    warn_if_few(config, prepared.grid, prepared.draws)
    about["judge_name"] = config.judge.label if prepared.inputs.need_judge else None
    if origin := prepared.against:
        about |= against.inherited(prepared, origin)
        labels = against.of_model(origin.labels(), str(config.baseline))
        vault = Vault.resume(about["encryption"], origin.path) if about["encryption"] else None
    if config.keep_responses:
        vault = vault or Vault.create(run_dir)
    with _planned(prepared) as plan, (folder := new_folder(run_dir)).locked():
        require_free(run_dir)
        folder.start_clean()
        manifest = Manifest(
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            planned_trials=plan.grid.planned,
            model_names=plan.grid.models,
            notes=list(plan.notes),
            launch_digest=plan.launch_digest,
            **about,
        )
        remember(plan.config, runs_models=not manifest.rejudged)
        if labels:
            folder.write_labels(labels)
        logprobs.copy(plan.read.values(), folder.path)
        run_plan(plan, folder, manifest, vault)
    return folder.path


def resume(
    path: Path, overrides: Sequence[str] = (), launch: Config | None = None, trust: bool = False
) -> Path:
    """Finish or extend a run. With `run --resume`, `launch` is the config that began it."""
    folder = RunFolder(path)
    if folder.manifest().exported:
        raise UsageError(f"{path} is an export. Resume the run that it came from, or reproduce it.")
    if "run_dir" in map(key_of, overrides):
        raise UsageError("A run resumes in its own folder. Leave run_dir out.")
    with folder.locked():
        manifest = folder.manifest()
        stored = folder.config()
        folder.require_unedited(manifest)
        folder.inputs(stored)
        runs_the_rest = stored.max_drop and manifest.state == "finished"
        settings = stored.model_copy(update={"stop_early": False}) if runs_the_rest else stored
        typed = placed_as(stored, launch) if launch else load_config(overrides, settings)
        runs_models = not manifest.rejudged
        if not trust:
            require_trust(typed if launch else stored, typed, overrides, launch, runs_models)
        if manifest.rejudged:
            origin = origin_of(path, manifest.rejudged)
            prepared = prepare_rejudging(typed, origin, folder)
            if origin.config().hashes.drift == stored.hashes.drift:  # It may have read more since.
                logprobs.copy(logprobs.files_in(origin.path, manifest.model_names).values(), path)
        elif manifest.against and manifest.planned_trials and not folder.trials.count():
            # It was killed before it had copied its baseline.
            prepared = against.prepare_against(typed, origin_of(path, manifest.against))
        else:
            prepared = prepare(typed, path, drawn=folder.draws())
        files = logprobs.files_in(path, manifest.model_names)
        require_only_additions(_gate_checked(prepared), folder, has_drift=bool(files))
        vault = Vault.resume(manifest.encryption, path) if manifest.encryption else None
        if not _keeps_stops(stored, prepared, manifest):
            manifest.stopped = {}
        # A copied baseline stays as it was. Its server may well be gone.
        retry = partial(retriable, but=stored.baseline if manifest.against else None)
        grid = remaining(prepared.grid, folder, vault, retry)
        rest = replace(prepared, grid=grid.without_models(manifest.stopped), read=files)
        admit(rest, folder, manifest)
        with _planned(rest, has_begun=True) as plan:
            remember(plan.config, runs_models)
            run_plan(plan, folder, manifest, vault)
    return path


def reproduce(
    source: Path, overrides: Sequence[str], trust: bool = False
) -> tuple[Path, Path | None]:
    """Run a saved config again. Returns the new folder, and the original's if there is one."""
    file = source / CONFIG_FILE if source.is_dir() else source
    run, original = run_of(file), saved_config(file).with_default_date(planner.today())
    typed = load_config(overrides, original)
    if not trust:
        require_trust(original, typed, overrides)
    prepared = _gate_checked(prepare(typed, file.parent))
    changed = variation(original, prepared.config) if original.hashes.rubric else None
    if run and prepared.config.hashes.benchmarks == original.hashes.benchmarks:
        on_inputs = [note for note in run.manifest().notes if not note.blocks]
        prepared = replace(prepared, notes=prepared.notes or on_inputs)
    # A graded file gives the same responses again, so their labels hold.
    is_same_file = (
        original.responses and prepared.config.hashes.responses == original.hashes.responses
    )
    labels = run.labels() if run and is_same_file and not run.manifest().exported else None
    return start(prepared, labels, variation=changed), run.path if run else None


def rejudge(path: Path, overrides: Sequence[str], trust: bool = False) -> Path:
    """Make a new run from the responses that this one kept, with its labels."""
    origin = RunFolder(path)
    before, stored = origin.manifest(), origin.config()
    typed = load_config(overrides, stored)
    if not trust:
        require_trust(stored, typed, overrides, runs_models=False)
    require_free(typed.run_dir)
    prepared = _gate_checked(prepare_rejudging(typed, origin, origin))
    return start(
        replace(prepared, read=logprobs.files_in(path, before.model_names)),
        origin.labels(),
        rejudged=origin.as_origin(),
        engines={model_key(name): record for name, record in before.models.items()},
        environments=before.environments,
        variation=before.variation,
    )


@contextmanager
def reviewing(path: Path, cases: str | None) -> Iterator[Review]:
    with _locked_for_labels(path) as folder:
        yield Review(folder, partial(CASES[cases], path) if cases else None)


def import_labels(path: Path, file: Path) -> int:
    """Store a file's labels, in place of any earlier ones of their trials. Returns how many."""
    with _locked_for_labels(path) as folder:
        labels = read_labels(user_path(file), folder)
        folder.write_labels(with_newer(folder.labels(), labels))
    return len(labels)


def grade(overrides: Sequence[str | Edit], labels: str | None) -> tuple[BaseRun, Grading]:
    """`overrides` set `responses`."""
    path, labelled = _graded(load_config(overrides), labels)
    with suppress(AttributeError):  # Only glibc keeps what the responses took, until it is asked.
        ctypes.CDLL(None).malloc_trim(0)
    done = Run.load(path)
    return done, measure_judge(labelled, done.compact_trials)


def _graded(config: Config, labels: str | None) -> tuple[Path, list[Response]]:
    """Only the labelled responses are still in memory when the report is made."""
    with announced("Reading the responses"), collecting() as notes:
        responses = responses_of(config, labels)
    prepared = replace(prepare(config, responses=responses), notes=notes)
    return start(_gate_checked(prepared), labels_of(responses)), [r for r in responses if r.label]


def outlines(settings: Settings, loads: bool = False) -> Iterator[Outline]:
    """Make every check that comes before a new run. Only with `loads` are weights loaded."""
    for prepared in map(settings.prepare, settings.configs()):
        require_free(prepared.config.run_dir)
        warn_if_few(prepared.config, prepared.grid, prepared.draws)
        with _planned(prepared) as plan:
            found = outline(plan, rehearse(plan) if loads else [])
        yield found


def first_config(settings: Settings) -> tuple[str, dict[str, Any]]:
    """The first config that was typed, as YAML and as data."""
    config = next(replace(settings, trust=True).configs())
    return saved.to_yaml(config, whole=True), config.model_dump()


def presets() -> dict[str, dict[str, str]]:
    """Each group's presets, and the benchmarks that have names, with a line on each."""
    return config_presets() | {"benchmarks": sets.summaries()}


def export(path: Path, target: Path) -> None:
    with exporting(path, target) as draft:
        write_outputs(draft.path, draft)
        write_dataset_card(draft)


@contextmanager
def _locked_for_labels(path: Path) -> Iterator[RunFolder]:
    folder = RunFolder(path)
    if folder.manifest().exported:
        raise UsageError(f"{path} is an export. Review the run that it came from.")
    with folder.locked():
        yield folder


@contextmanager
def _planned(run: PreparedRun, has_begun: bool = False) -> Iterator[Plan]:
    """Suggest no other judge for a run that has begun, or whose baseline has been judged."""
    try:
        with planned(run) as plan:
            yield plan
    except NoRoom as error:
        if error.judge and (has_begun or run.against):
            remedy = "A run cannot change its judge. Set cluster.address or cluster.wait_minutes."
            raise NoRoom(error.cause, remedy) from None
        raise


def _gate_checked(run: PreparedRun) -> PreparedRun:
    """Refuse a gate that could never be decided, before any trial is paid for."""
    limits = run.config.max_drop
    if limits and len(run.grid.models) < 2:
        remedy = (
            "Add another's file." if run.config.responses else "Name another, or use --against."
        )
        raise UsageError(f"--max-drop compares models, and there is one. {remedy}")
    require_measured(limits, planned_measures(run.config, run.inputs) if limits else ())
    return run


def _require_same_launch(path: Path, launch: Config, against: Path | None) -> None:
    manifest, origin = RunFolder(path).manifest(), against and RunFolder(against).as_origin()
    if not manifest.exported and (
        launch_digest(launch) != manifest.launch_digest or origin != manifest.against
    ):
        raise UsageError(
            f"{path} holds a run that began with other settings, or with an older version. "
            f"Choose another run_dir, or go on with `refusal-ray resume {path}`."
        )


def _keeps_stops(stored: Config, run: PreparedRun, manifest: Manifest) -> bool:
    """Whether the run still asks what its models were stopped for."""
    gates = [(c.max_drop, c.stop_early, c.baseline) for c in (stored, run.config)]
    return gates[0] == gates[1] and run.grid.planned == manifest.planned_trials


def _has_begun(config: Config) -> bool:
    return (user_path(str(config.run_dir)) / MANIFEST_FILE).exists()
