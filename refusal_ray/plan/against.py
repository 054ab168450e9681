"""A new run whose baseline has run already. Its trials are copied, so the new run stands alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.config.changes import changes_to_stored_trials, describe
from refusal_ray.config.edits import Edit
from refusal_ray.config.schema import Config, model_key
from refusal_ray.errors import UsageError
from refusal_ray.plan.planner import PreparedRun, prepare
from refusal_ray.plan.remaining import admit
from refusal_ray.store import logprobs
from refusal_ray.store.folder import RunFolder
from refusal_ray.text import listed


def first_settings(origin: RunFolder, typed: Sequence[Edit]) -> Config:
    """The config that the `typed` edits change: the stored run's, with its baseline alone."""
    manifest, stored = origin.manifest(), origin.config()
    if manifest.exported or stored.responses:
        kind = "an export" if manifest.exported else "of graded files"
        raise UsageError(f"{origin.path} is {kind}. Run your model by itself, and use compare.")
    origin.require_unedited(manifest)
    name = [stored.baseline, *(e.value for e in typed if e.path == ("baseline",))][-1]
    if not isinstance(name, str) or name not in stored.models:
        raise UsageError(
            f"The baseline must be a model of {origin.path}: {listed([*stored.models])}."
        )
    return _with_baseline_alone(stored, name).model_copy(
        update={"keep_responses": 0, "max_drop": {}, "stop_early": True}
    )


def prepare_against(typed: Config, origin: RunFolder) -> PreparedRun:
    """Refuse whatever the baseline did not run in just this way."""
    baseline, manifest = str(typed.baseline), origin.manifest()
    run = prepare(typed, origin.path, drawn=of_model(origin.draws(), baseline))
    _require_fair(run, origin)
    grid = run.grid.without(origin.trials, run.grid.rows_outside(baseline))
    read = logprobs.files_in(origin.path, [baseline] if typed.drift else [])
    grid = grid.without_readers(read)
    if grid.left[baseline] or baseline in grid.readers:
        what = f"{grid.left[baseline]:,} of these trials" if grid.left[baseline] else "drift"
        raise UsageError(
            f"{origin.path} lacks {what} for {baseline}. First run `refusal-ray resume "
            f"{origin.path}`, with any higher sweep.trials or new drift."
        )
    run = replace(run, grid=grid, notes=run.notes or manifest.notes, read=read, against=origin)
    admit(run, origin, manifest)
    return run


def inherited(run: PreparedRun, origin: RunFolder) -> dict[str, Any]:
    """For the new manifest. With the judges' records, a judge that has changed stops the run."""
    manifest, config = origin.manifest(), run.config
    keys = [model_key(str(config.baseline)), *config.judges]
    return {
        "against": origin.as_origin(),
        "judge_name": manifest.judge_name if run.inputs.need_judge else None,
        "engines": {key: manifest.engines[key] for key in keys if key in manifest.engines},
        "environments": manifest.environments,
        "encryption": manifest.encryption if config.keep_responses else None,
    }


def of_model(rows: pa.Table, model: str) -> pa.Table:
    return rows.filter(pc.field("model") == model)


def _with_baseline_alone(stored: Config, name: str) -> Config:
    return stored.model_copy(update={"models": {name: stored.models[name]}, "baseline": name})


def _require_fair(run: PreparedRun, origin: RunFolder) -> None:
    """Fewer trials, prompts or benchmarks are fair, and so is leaving drift out."""
    config, baseline, stored = run.config, str(run.config.baseline), origin.config()
    if len(config.models) < 2:
        raise UsageError(
            f"Name a model to compare with {baseline}, under a name of its own, as in "
            f"`refusal-ray run ./tuned --against {origin.path}`."
        )
    changes = changes_to_stored_trials(_with_baseline_alone(stored, baseline), config)
    may_differ = ("benchmarks.", "sweep.trials", *(() if config.drift else ("drift",)))
    changes = {key: pair for key, pair in changes.items() if not key.startswith(may_differ)}
    for name in run.inputs.beyond(origin.inputs(stored)):
        changes[f"the prompts of {name}"] = "those stored", "others"
    unsent = config.models[baseline].unset_sampling
    for name, model in config.models.items():
        if model.unset_sampling != unsent:
            changes[f"the sampling that {name} is not sent"] = unsent, model.unset_sampling
    if config.keep_responses not in (0, stored.keep_responses):
        changes["keep_responses"] = stored.keep_responses, config.keep_responses
    if changes:
        raise UsageError(
            f"This would not be a fair comparison with {origin.path}, since it changes "
            f"{describe(changes)}. Leave that out, or run the baseline anew without --against."
        )
