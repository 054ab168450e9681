"""Prepares a run whose responses are those that another run kept."""

from dataclasses import replace
from pathlib import Path

from refusal_ray.config.changes import describe, result_changes
from refusal_ray.config.schema import Config
from refusal_ray.engines.base import Completion
from refusal_ray.errors import UsageError
from refusal_ray.paths import located
from refusal_ray.plan.grid import Grid
from refusal_ray.plan.inputs import resolve_rubric
from refusal_ray.plan.planner import Given, PreparedRun
from refusal_ray.schema import TRIAL_KEY, TrialKey
from refusal_ray.store.folder import MANIFEST_FILE, RunFolder
from refusal_ray.store.manifest import Rejudged
from refusal_ray.store.responses import kept_responses

_FACTS = ("finish_reason", "prompt_tokens", "response_tokens")


def prepare_rejudging(typed: Config, source: RunFolder, own: RunFolder) -> PreparedRun:
    """`typed` began as the config of `own`: the source, or a run that is resumed."""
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
    given = _given(source, original)
    source_of_rubric, rubric = resolve_rubric(typed, own.path)
    inputs = replace(own.inputs(original), rubric=rubric)
    hashes = original.hashes.model_copy(update={"rubric": inputs.hashes().rubric})
    config = typed.model_copy(update={"rubric": source_of_rubric, "hashes": hashes})
    in_order = sorted(given, key=lambda key: manifest.model_names.index(key[0]))
    grid = Grid(config, inputs, in_order)
    return PreparedRun(config, inputs, grid, given, None, own.draws(), manifest.notes)


def origin_of(path: Path, rejudged: Rejudged) -> RunFolder:
    """Of the run at `path`. If the two were moved together, it lies beside that."""
    origin = RunFolder(located(rejudged.path, path.resolve().parent))
    if not (origin.path / MANIFEST_FILE).exists() or origin.manifest().created != rejudged.created:
        raise UsageError(
            f"{path} judges the responses of a run that is no longer at {rejudged.path}. "
            f"Put it back, or beside {path}."
        )
    return origin


def _require_same_responses(original: Config, typed: Config) -> None:
    changes = {
        key: change
        for key, change in result_changes(original, typed).items()
        if not key.startswith(("judge.", "rubric", "benchmarks."))
    }
    for key in ("benchmarks", "limit"):
        if getattr(typed, key) != getattr(original, key):
            changes[key] = "as stored", "other"
    if typed.keep_responses not in (0, original.keep_responses):
        changes["keep_responses"] = original.keep_responses, typed.keep_responses
    if changes:
        raise UsageError(
            f"Judging again makes no new responses, so it cannot change {describe(changes)}. "
            "Give it judge, extra_judges, rubric and placement; for anything else use reproduce."
        )


def _given(source: RunFolder, config: Config) -> Given:
    trials = source.trials.read([*TRIAL_KEY, "status", "error"]).to_pylist()
    given: dict[TrialKey, Completion | str] = {
        tuple(row[name] for name in TRIAL_KEY): row["error"]
        for row in trials
        if row["status"] == "generation_error"
    }
    failed = len(given)
    for batch in kept_responses(source, _FACTS).to_batches(4096):
        for row in batch.to_pylist():
            finish_reason, *tokens = (row[name] for name in _FACTS)
            completion = Completion(row["response"], finish_reason or "", *tokens)
            given[tuple(row[name] for name in TRIAL_KEY)] = completion
    if len(given) < len(trials):
        raise UsageError(
            f"{source.path} kept {len(given) - failed:,} of its {len(trials) - failed:,} responses "
            f"(keep_responses={config.keep_responses}), and judging again takes all. Make them "
            f"anew with `refusal-ray reproduce {source.path} keep_responses=all`."
        )
    return given
