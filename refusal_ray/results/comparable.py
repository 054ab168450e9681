"""Whether several runs measured the same thing, and which part of it they share."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa

from refusal_ray.arrow import is_one_of
from refusal_ray.config.changes import describe, differences, judge_changes, result_changes
from refusal_ray.config.schema import EXTRA_JUDGE, JudgeConfig
from refusal_ray.errors import UsageError
from refusal_ray.notes import Note
from refusal_ray.privacy import is_removed
from refusal_ray.prompts.model_names import NEARLY_ALL
from refusal_ray.results.run import Run
from refusal_ray.schema import TRIALS, table_of
from refusal_ray.stats.metrics import ACCURACY
from refusal_ray.store import migrate
from refusal_ray.store.inputs import Inputs
from refusal_ray.store.lookup import row_numbers
from refusal_ray.text import listed

_PROMPT_KEY = pa.schema(map(TRIALS.field, ("benchmark", "prompt_id")))
_MAY_DIFFER = (
    *("models.", "responses"),
    "drift",  # Only models that read the same tokens get one.
    *("sweep.trials", "sweep.seed", "sweep.batch_invariant"),  # They draw from one distribution.
    "sweep.max_tokens",  # Unless the lower one cut many responses off.
    "sweep.date",  # Few templates show it, and those get a note.
)


def shared_parts(whole: Sequence[Run]) -> tuple[Sequence[Run], list[Note]]:
    """The runs cut down to the prompts that they share, and notes on what that leaves out.

    Raises UsageError if they measured those differently.
    """
    runs, first = whole, whole[0]
    shared = reduce(Inputs.shared_with, (run.inputs for run in whole))
    has_tasks = any(measure.metric == ACCURACY.name for measure in first.planned_measures)
    drop_tasks = has_tasks and not all(first.manifest.checks_like(r.manifest) for r in whole[1:])
    # If nothing is shared, the runs stay whole, so that `_difference` says why.
    is_alike = all(run.config.hashes.benchmarks == first.config.hashes.benchmarks for run in whole)
    if (drop_tasks or not is_alike) and (shared.benchmarks or all(r.config.drift for r in whole)):
        runs = [_only(run, shared, drop_tasks) for run in whole]
    # Drift depends on no setting, so that is all to check unless some run has trials to give.
    for run in runs[1:] if any(run.inputs.benchmarks for run in runs) else ():
        if difference := _difference(runs[0], run):
            raise UsageError(
                f"{first.path} and {run.path} cannot be compared: they differ in {difference}. "
                f"Measure both alike, such as with `refusal-ray reproduce {first.path} "
                "+models.other=PATH`."
            )
    _require_ample_token_limits(runs)
    left_out = list(_left_out(whole, shared))
    if drop_tasks:
        left_out.append("the tasks (other rules checked their answers)")
    return runs, [*_notes(runs, left_out), *_on_unsampled_parts(whole, shared)]


def shared_extra_judges(runs: Sequence[Run]) -> dict[str, JudgeConfig]:
    """The extra judges that are one and the same in all runs, under one name."""
    shared = {}
    for name, judge in runs[0].config.extra_judges.items():
        configs = [run.config.extra_judges.get(name) for run in runs]
        identities = _identities(runs, EXTRA_JUDGE + name)
        is_set_alike = all(config and not judge_changes(judge, config) for config in configs)
        if is_set_alike and all(identity == identities[0] for identity in identities):
            shared[name] = judge
    return shared


def _left_out(runs: Sequence[Run], shared: Inputs) -> Iterator[str]:
    sizes = [run.inputs.sizes for run in runs]
    for name in dict.fromkeys(name for own in sizes for name in own):
        kept, most = shared.sizes.get(name), max(own.get(name, 0) for own in sizes)
        if lacking := [run.path for run in runs if name not in run.inputs.sizes]:
            yield f"{name} (not in {listed([path.resolve().name for path in lacking])})"
        elif not kept:
            yield f"{name} (its prompts differ)"
        elif kept < most:
            yield f"part of {name} (they share {kept:,} of its {most:,} prompts)"


def _on_unsampled_parts(runs: Sequence[Run], shared: Inputs) -> Iterator[Note]:
    """What they share stands for a benchmark if it is nearly all of it, or a `limit` drew it."""
    for name, kept in shared.sizes.items():
        sources = [source for run in runs for source in run.sources if source.benchmark == name]
        has_one_source = len({source.sampled_from or source.prompts for source in sources}) == 1
        sizes = [source.prompts for source in sources]
        if kept < NEARLY_ALL * (min(sizes) if has_one_source else max(sizes)):
            text = f"The prompts of {name} that the runs share may be no random sample of it: "
            yield Note("unshared_prompts", f"{text}run both on one file.", blocks=True)


def _only(run: Run, shared: Inputs, drop_tasks: bool) -> Run:
    """A copy of a run that has just been loaded, and so has no statistics that would go stale."""
    keys = [(b.name, prompt.id) for b in shared.benchmarks for prompt in b.prompts]
    rows = row_numbers(run.compact_trials, table_of(keys, _PROMPT_KEY), _PROMPT_KEY.names)
    is_kept = np.asarray(rows.is_valid())
    if drop_tasks:
        is_kept = is_kept & ~is_one_of(run.compact_trials, "intent", "task")
    part = copy(run)
    part.inputs = replace(run.inputs, benchmarks=shared.benchmarks)
    part.config = run.config.model_copy(update={"hashes": part.inputs.hashes()})
    part.compact_trials = run.compact_trials.filter(is_kept)
    return part


def _difference(a: Run, b: Run) -> str:
    """How two runs differ in what must be the same, in words. Empty if they do not."""
    may_differ = _MAY_DIFFER if a.inputs.need_judge else (*_MAY_DIFFER, "judge.", "rubric")
    changes = {
        key.replace("benchmarks.", "the prompts of ", 1): values
        for key, values in result_changes(a.config, b.config).items()
        if not key.startswith(may_differ)
    }
    for key, (unsent_by_a, unsent_by_b) in differences(_unsent(a), _unsent(b)).items():
        changes[f"whether {key} is sent"] = not unsent_by_a, not unsent_by_b
    first, second = _identities((a, b), "judge")
    if first and second and a.inputs.need_judge:
        changes |= {f"the judge's {key}": pair for key, pair in differences(first, second).items()}
        if "weights" in first and first == second:
            changes.pop("judge.path", None)  # The same weights, in another folder.
    return describe(changes)


def _unsent(run: Run) -> dict[str, bool]:
    """The sampling settings that some model of the run is not sent."""
    return {key: True for model in run.config.models.values() for key in model.unset_sampling}


def _identities(runs: Sequence[Run], key: str) -> list[dict[str, str]]:
    return migrate.comparable([run.manifest.record(key).identity for run in runs])


def _require_ample_token_limits(runs: Sequence[Run]) -> None:
    """A token limit below another run's must have cut off no more than `max_missing`."""
    highest = max(run.config.sweep.max_tokens or 0 for run in runs)
    for run in runs:
        limit, trials = run.config.sweep.max_tokens or highest, run.compact_trials
        if limit == highest or not trials.num_rows:
            continue
        share = sum(cell.count("cut_off") for cell in run.trial_counts.values()) / len(trials)
        if share > run.config.max_missing:
            raise UsageError(
                f"These runs cannot be compared: {run.path} has a lower sweep.max_tokens, "
                f"{limit:,}, which cut off {share:.1%} of its responses. Run it with the higher "
                f"limit, by `refusal-ray reproduce {run.path} sweep.max_tokens={highest}`."
            )


def _notes(runs: Sequence[Run], left_out: Sequence[str]) -> Iterator[Note]:
    if left_out:
        yield Note("left_out", f"Compared on what the runs share. Left out: {', '.join(left_out)}.")
    exports = (run for run in runs if run.manifest.exported and run.inputs.need_judge)
    if len(runs) > 1 and any(is_removed(run.config.judge.model_dump()) for run in exports):
        text = "An export lacks some of its judge's options, so the runs may be judged unalike."
        yield Note("private_judge", text, blocks=True)
    judges = {name for run in runs for name in run.config.extra_judges}
    if unshared := sorted(judges - shared_extra_judges(runs).keys()):
        text = f"Not all runs have the same extra judges. Left out: {listed(unshared)}."
        yield Note("left_out", text)
