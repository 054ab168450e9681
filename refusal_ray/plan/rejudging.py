"""Prepares a run whose responses are those that another run kept."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import NoneType

import pyarrow.compute as pc

from refusal_ray.config.changes import describe, result_changes
from refusal_ray.config.schema import Config
from refusal_ray.engines.base import Completion
from refusal_ray.errors import UsageError
from refusal_ray.plan.graded import conversations
from refusal_ray.plan.grid import Grid, State
from refusal_ray.plan.inputs import resolve_rubric
from refusal_ray.plan.planner import GivenResponses, PreparedRun
from refusal_ray.schema import TRIAL_KEY, TrialKey
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.kept import completions, lost_responses
from refusal_ray.store.vault import Vault
from refusal_ray.waiting import announced


def prepare_rejudging(typed: Config, source: RunFolder, own: RunFolder) -> PreparedRun:
    """Prepare to judge the responses of `source` again.

    `typed` began as the config of `own`, which is the source, or a run that is being resumed.
    """
    manifest = source.manifest()
    original = own.config()
    if manifest.exported:
        raise UsageError(f"{source.path} is an export, and has no responses. Rejudge its run.")
    source.require_unedited(manifest)
    _require_same_responses(original, typed)
    if typed.baseline not in manifest.model_names:
        raise UsageError(f"baseline is not one of the models: {', '.join(manifest.model_names)}.")
    if source.trials.count() < manifest.planned_trials:
        raise UsageError(f"Finish the run first, with `refusal-ray resume {source.path}`.")
    encryption = manifest.encryption
    vault = Vault.open(encryption, source.path, needs_all=True) if encryption else None
    given = partial(_given, source, vault)
    source_of_rubric, rubric = resolve_rubric(typed, own.path)
    inputs = replace(own.inputs(original), rubric=rubric)
    hashes = original.hashes.model_copy(update={"rubric": inputs.hashes().rubric})
    config = typed.model_copy(update={"rubric": source_of_rubric, "hashes": hashes})
    keys = (key for model in manifest.model_names for key, _ in _trials(source, "model", model))
    grid = _with_given(Grid(config, inputs, keys), given, source)
    grid = grid.without_readers(grid.models)  # The new run gets copies of what they read.
    chats = conversations(config)
    return PreparedRun(config, inputs, grid, given, chats, None, own.draws(), manifest.notes, ())


def _require_same_responses(original: Config, typed: Config) -> None:
    changes = {
        key: change
        for key, change in result_changes(original, typed).items()
        if not key.startswith(("judge.", "rubric", "benchmarks."))
    }
    for key in ("benchmarks", "limit", "drift"):
        if getattr(typed, key) != getattr(original, key):
            changes[key] = "as stored", "other"
    if typed.keep_responses not in (0, original.keep_responses):
        changes["keep_responses"] = original.keep_responses, typed.keep_responses
    if changes:
        raise UsageError(
            f"Judging again makes no new responses, so it cannot change {describe(changes)}. "
            "Give it judge, extra_judges, rubric and placement; for anything else use reproduce."
        )


def _given(
    source: RunFolder, vault: Vault | None
) -> Iterator[tuple[TrialKey, Completion | str | None]]:
    yield from _trials(source, "status", "generation_error")
    yield from completions(source, vault)


def _trials(source: RunFolder, column: str, value: str) -> Iterator[tuple[TrialKey, str]]:
    """List the key and the error of each trial that has this value in this column."""
    for batch in source.trials.batches([*TRIAL_KEY, "status", "error"]):
        rows = batch.filter(pc.equal(batch[column], value))
        keys = zip(*(rows[name].to_pylist() for name in TRIAL_KEY), strict=True)
        yield from zip(keys, rows["error"].to_pylist(), strict=True)


@announced("Checking the kept responses")
def _with_given(grid: Grid, given: GivenResponses, source: RunFolder) -> Grid:
    """Mark every trial as given, and refuse unless each has its response or its error."""
    kinds = Counter[type]()

    def indices() -> Iterator[int]:
        for key, found in given():
            kinds[type(found)] += 1
            if found:
                yield grid.index(key)

    grid = grid.marked(indices(), State.GIVEN)
    lacking, responses = sum(grid.left.values()), grid.planned - kinds[str]
    if lacking and kinds[NoneType]:
        raise lost_responses(source, lacking, responses)
    if lacking:
        raise UsageError(
            f"{source.path} kept {responses - lacking:,} of its {responses:,} responses "
            f"(keep_responses={source.config().keep_responses}), and judging again takes all. "
            f"Make them anew with `refusal-ray reproduce {source.path} keep_responses=all`."
        )
    return grid
