"""What is left of a run that has begun, and which of its responses exist already."""

import logging
from collections.abc import Iterator

from refusal_ray.config.changes import changes_to_stored_trials, describe
from refusal_ray.engines.base import Completion
from refusal_ray.errors import UsageError
from refusal_ray.plan.grid import Grid, State, Trial
from refusal_ray.plan.placing import needed_engines
from refusal_ray.plan.planner import PreparedRun
from refusal_ray.schema import MIXED_RULES, RULES
from refusal_ray.store import logprobs, migrate
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.kept import completions
from refusal_ray.store.manifest import Manifest
from refusal_ray.store.parts import RowFilter
from refusal_ray.store.vault import Vault
from refusal_ray.text import counted, listed

log = logging.getLogger(__name__)

PENDING = State.NEW, State.GIVEN, State.KEPT


def remaining(
    grid: Grid, folder: RunFolder, vault: Vault | None, retry: RowFilter | None = None
) -> Grid:
    """Mark the stored trials as done, and those whose response is kept as needing only a judge.

    A kept response is never replaced, since it was paid for or labelled. One that cannot be opened
    is as good as lost, so its trial runs anew, unless it has a label.
    """
    have_read = logprobs.files_in(folder.path, grid.readers)
    rest = grid.without(folder.trials, retry).without_readers(have_read)
    kept: list[int] = []
    closed: list[int] = []
    for key, completion in completions(folder, vault, rest.rows_in(*PENDING)):
        (kept if completion else closed).append(rest.index(key))
    if closed:
        labelled = {at for batch in folder.labels().to_batches() for at in rest.indices(batch)}
        waiting = [at for at in closed if at in labelled and rest.states[at] == State.NEW]
        log.warning(
            "%s with no verdict cannot be opened. Those with a label (%d) stay as they are, and "
            "the others are made anew.",
            *(counted(len(closed), "kept response"), len(waiting)),
        )
        rest = rest.marked(waiting, State.DONE)
    return rest.marked(kept, State.KEPT) if kept else rest


def require_only_additions(run: PreparedRun, folder: RunFolder, has_drift: bool) -> None:
    """More trials, prompts and models only add rows. Anything else would mix two experiments.

    Drift can be added, changed or dropped, until the run `has_drift` of some model.
    """
    stored, config = folder.config(), run.config
    if config.keep_responses != stored.keep_responses:
        raise UsageError(
            f"This run began with keep_responses={stored.keep_responses}. That cannot change, "
            "since the kept responses are a random sample of the whole run. Use reproduce."
        )
    changes = changes_to_stored_trials(stored, config)
    if config.sweep.trials > stored.sweep.trials:
        del changes["sweep.trials"]
    if not has_drift:
        changes.pop("drift", None)
    if config.hashes.benchmarks != stored.hashes.benchmarks:
        if shrunk := folder.inputs(stored).beyond(run.inputs):
            keys = listed([f"benchmarks.{name}" for name in shrunk])
            raise UsageError(
                f"Cannot resume with other results: {keys} would lose prompts that the "
                "run has. Resume takes a higher limit, on the files with which the run began."
            )
        for name in stored.hashes.benchmarks:
            changes.pop(f"benchmarks.{name}", None)
    if changes:
        raise UsageError(
            f"Cannot resume with other results: {describe(changes)}. Resume takes a higher "
            "sweep.trials or limit, more models, new drift and placement; for anything else use "
            "reproduce."
        )


def admit(run: PreparedRun, folder: RunFolder, manifest: Manifest) -> None:
    """Refuse to add trials to an older run if a newer check or judge could pass for a change."""
    rest, cause = run.grid, manifest.outdated
    for key, engine in needed_engines(run.config, rest).items():
        if migrate.ran_adapter_otherwise(engine, manifest.record(key).identity):
            cause = f"an older version ran the adapter of {key} otherwise than PEFT does"
    if manifest.rules != RULES and rest.pending > rest.judged:
        first, *others = (_tasks(rest, model) for model in rest.models)
        was_admitted = manifest.rules == MIXED_RULES and rest.models == manifest.model_names
        if not was_admitted and any(tasks != first for tasks in others):
            cause = cause or "older rules checked its tasks, and its models have not had the same"
        manifest.rules = MIXED_RULES
    if cause and rest.pending:
        raise UsageError(
            f"Trials cannot be added to {folder.path}, because {cause}. Go on with the version "
            f"that began it, or run it anew with `refusal-ray reproduce {folder.path}`."
        )


def _tasks(grid: Grid, model: str) -> list[object]:
    return [(p.id, cell[1:], count) for p, cell, count in grid.prompts(model) if not p.needs_judge]


def existing(
    run: PreparedRun, folder: RunFolder, vault: Vault | None
) -> Iterator[tuple[Trial, Completion | str]]:
    """List each pending trial that needs no model, once, with its response or its error's code."""
    if not run.grid.has_responses:
        return
    grid, states = run.grid, run.grid.states.copy()
    for state, responses in (
        (State.KEPT, completions(folder, vault, grid.rows_in(State.KEPT))),
        (State.GIVEN, run.responses()),
    ):
        for key, found in responses if state in states else ():
            if found and states[at := grid.index(key)] == state:
                states[at] = State.DONE
                yield grid.trial(key)._replace(sent=run.conversations.get(key, ())), found
