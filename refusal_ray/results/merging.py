"""Several runs as one, if they measured the same thing."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import pyarrow as pa

from refusal_ray.config.changes import describe, differences, judge_changes, result_changes
from refusal_ray.config.schema import EXTRA_JUDGE, Config, ModelConfig, default_baseline, model_key
from refusal_ray.errors import UsageError
from refusal_ray.notes import Note
from refusal_ray.privacy import is_removed
from refusal_ray.results.run import LoadedRun
from refusal_ray.stats.evidence import holds, with_replaced
from refusal_ray.stats.metrics import ACCURACY
from refusal_ray.store.folder import MANIFEST_FILE
from refusal_ray.text import listed

_FREE = (
    *("models.", "responses"),
    *("sweep.trials", "sweep.seed", "sweep.batch_invariant"),  # They draw from one distribution.
    "sweep.max_tokens",  # Unless the lower one cut many responses off.
    "sweep.date",  # Few templates show it, and those get a note.
)


def combine(paths: Sequence[Path], baseline: str | None, margin: float | None) -> LoadedRun:
    """A folder of runs, as multirun leaves, stands for all of them."""
    folders = [folder for path in paths for folder in _runs_in(path)]
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise UsageError("A run is named twice. To compare a model with itself, run it twice.")
    whole = [LoadedRun.of(folder) for folder in folders]
    left_out = _unshared(whole)
    runs = _on_shared_prompts(whole, left_out)
    for folder, run in zip(folders[1:], runs[1:], strict=True):
        if difference := _difference(runs[0], run):
            raise UsageError(
                f"{folders[0]} and {folder} cannot be compared: they differ in {difference}. "
                f"Measure both alike, such as with `refusal-ray reproduce {folders[0]} "
                "+models.other=PATH`."
            )
    _require_ample_limits(runs)
    if sum(len(run.manifest.model_names) for run in runs) < 2:
        raise UsageError(f"{folders[0]} has one model. Name another run to compare it with.")
    labels, places = _labels(folders), _places(folders)
    names = _distinct_names(labels, runs)
    baseline = baseline or _baseline(runs, names)
    merged = _merged(runs, names, labels, baseline, margin)
    notes = [*(note for run in runs for note in run.notes), *_absent(paths, whole)]
    if left_out:
        text = f"Compared on what the runs share. Left out: {', '.join(left_out.values())}."
        notes.append(Note("left_out", text))
    exports = (run for run in runs if run.manifest.exported and run.inputs.need_judge)
    if runs[1:] and any(is_removed(run.config.judge.model_dump()) for run in exports):
        text = "An export lacks some of its judge's options, so the runs may be judged unalike."
        notes.append(Note("private_judge", text, blocks=True))
    judges = {name for run in runs for name in run.config.extra_judges}
    if unshared := sorted(judges - merged.config.extra_judges.keys()):
        text = f"Not all runs have the same extra judges. Left out: {listed(unshared)}."
        notes.append(Note("left_out", text))
    of_baseline = (run for run, own in zip(runs, names, strict=True) if baseline in own.values())
    return replace(
        merged,
        command=_command(places, labels, merged.config),
        setups=tuple(r.setups[0]._replace(run=p) for r, p in zip(runs, places, strict=True)),
        notes=tuple(dict.fromkeys(notes)),
        measures=next(of_baseline, merged).measures,
    )


def _baseline(runs: Sequence[LoadedRun], names: Sequence[dict[str, str]]) -> str:
    """The first run's, unless that was just its first model and another is named as a baseline."""
    first = str(runs[0].config.baseline)
    if first != default_baseline(runs[0].manifest.model_names):
        return names[0][first]
    chosen = default_baseline([name for own in names for name in own])
    return next(own[chosen] for own in names if chosen in own)


def _require_ample_limits(runs: Sequence[LoadedRun]) -> None:
    """A token limit below another run's must have cut off no more than `max_missing`."""
    highest = max(run.config.sweep.max_tokens or 0 for run in runs)
    for run in runs:
        limit = run.config.sweep.max_tokens or highest
        share = sum(c.count("cut_off") for c in run.coverage.values()) / (len(run.trials) or 1)
        if limit < highest and share > run.config.max_missing:
            raise UsageError(
                f"These runs cannot be compared: {run.path} has a lower sweep.max_tokens, "
                f"{limit:,}, which cut off {share:.1%} of its responses. Run it with the higher "
                f"limit, by `refusal-ray reproduce {run.path} sweep.max_tokens={highest}`."
            )


def _unshared(runs: Sequence[LoadedRun]) -> dict[str | None, str]:
    """In words, by a benchmark's name, or by None for the tasks of all."""
    hashes = [run.config.hashes.benchmarks for run in runs]
    left_out: dict[str | None, str] = {}
    for name in dict.fromkeys(name for found in hashes for name in found):
        if lacking := [run.path for run in runs if name not in run.config.hashes.benchmarks]:
            left_out[name] = f"{name} (not in {listed([path.resolve().name for path in lacking])})"
        elif len({found[name] for found in hashes}) > 1:
            left_out[name] = f"{name} (its prompts differ)"
    has_tasks = any(measure.metric == ACCURACY.name for measure in runs[0].measures)
    if has_tasks and not all(runs[0].manifest.checks_like(run.manifest) for run in runs[1:]):
        left_out[None] = "the tasks (other rules checked their answers)"
    return left_out


def _on_shared_prompts(runs: list[LoadedRun], left_out: Collection[str | None]) -> list[LoadedRun]:
    """If no benchmark is shared, `_difference` says why."""
    if not left_out or all(name in left_out for name in runs[0].config.hashes.benchmarks):
        return runs
    return [_without(run, left_out) for run in runs]


def _without(run: LoadedRun, left_out: Collection[str | None]) -> LoadedRun:
    kept = tuple(b for b in run.inputs.benchmarks if b.name not in left_out)
    inputs, names = replace(run.inputs, benchmarks=kept), [b.name for b in kept]
    rows = holds(run.trials, "benchmark", *names)
    if None in left_out:
        rows = rows & ~holds(run.trials, "intent", "task")
    config = run.config.model_copy(update={"hashes": inputs.hashes()})
    return replace(run, config=config, inputs=inputs, trials=run.trials.filter(rows))


def _merged(
    runs: Sequence[LoadedRun],
    names: Sequence[dict[str, str]],
    labels: Sequence[str],
    baseline: str,
    margin: float | None,
) -> LoadedRun:
    first, tables = runs[0], []
    judge = first.manifest.judge_name if first.inputs.need_judge else None
    models: dict[str, ModelConfig] = {}
    records = {key: first.manifest.record(key) for key in first.config.judges}
    points = Counter((m.series, m.step) for run in runs for m in run.config.models.values())
    twice = {series for (series, _), uses in points.items() if series and uses > 1}
    for run, renames, label in zip(runs, names, labels, strict=True):
        for name, model in run.config.models.items():
            series = f"{model.series}@{label}" if model.series in twice else model.series
            models[renames[name]] = model.model_copy(update={"series": series})
        records |= {model_key(renames[name]): r for name, r in run.manifest.models.items()}
        if run.trials.num_rows:
            judges: dict[str, str | None] = defaultdict(lambda: judge)
            tables.append(_renamed(_renamed(run.trials, "model", renames), "judge", judges))
    margin = first.config.margin if margin is None else margin
    shared = {n: j for n, j in first.config.extra_judges.items() if _is_shared(n, runs)}
    config = {"models": models, "baseline": baseline, "margin": margin, "extra_judges": shared}
    manifest = {
        "model_names": [name for renames in names for name in renames.values()],
        "engines": records,
        "variation": None,
        "twins": [
            [renames[name] for name in group]
            for run, renames in zip(runs, names, strict=True)
            for group in run.manifest.twins
        ],
    }
    return replace(
        first,
        config=first.config.model_copy(update=config),
        manifest=first.manifest.model_copy(update=manifest),
        trials=pa.concat_tables(tables, promote_options="default") if tables else first.trials,
    )


def _is_shared(judge: str, runs: Sequence[LoadedRun]) -> bool:
    """Whether all of them have one and the same extra judge by this name."""
    if not all(judge in run.config.extra_judges for run in runs):
        return False
    configs = [run.config.extra_judges[judge] for run in runs]
    seen = _identities(runs, EXTRA_JUDGE + judge)
    return all(each == seen[0] for each in seen) and not any(
        judge_changes(configs[0], config) for config in configs
    )


def _identities(runs: Sequence[LoadedRun], key: str) -> list[dict[str, str]]:
    """An engine's, without what the release that made one of the runs did not record."""
    seen = [run.manifest.record(key).identity for run in runs]
    unknown = {name for name in ("tokenizer", "end_tokens", "code") for s in seen if name not in s}
    return [{name: value for name, value in s.items() if name not in unknown} for s in seen]


def _runs_in(path: Path) -> list[Path]:
    if (path / MANIFEST_FILE).exists():
        return [path]
    jobs = [file.parent for file in path.glob(f"*/{MANIFEST_FILE}")]
    # Shorter names first, so that job 10 follows job 9.
    return sorted(jobs, key=lambda job: (len(job.name), job.name)) or [path]


def _absent(paths: Sequence[Path], runs: Sequence[LoadedRun]) -> Iterator[Note]:
    for path in paths:
        inside = [run for run in runs if run.path.parent == path != run.path]
        jobs = [run for run in inside if run.path.name.isdigit()]
        if len(jobs) < (planned := max((run.manifest.jobs or 0 for run in jobs), default=0)):
            name = path.resolve().name
            text = f"Only {len(jobs)} of the {planned} jobs of {name} have begun: run the rest."
            yield Note("unfinished", text, blocks=True)


def _places(folders: Sequence[Path]) -> list[str]:
    """No more of their paths than it takes to tell them apart, since a report is shared."""
    paths = [folder.resolve().parts for folder in folders]
    depth = next(n for n in count(1) if len({path[-n:] for path in paths}) == len(paths))
    return [str(Path(*path[-depth:])) for path in paths]


def _command(places: Sequence[str], labels: Sequence[str], config: Config) -> str:
    """The new folders are named so that the models keep their names."""
    folders = [f"again/{label}" for label in labels]
    lines = [
        ["reproduce", place, f"run_dir={folder}"]
        for place, folder in zip(places, folders, strict=True)
    ]
    flags = [f"--baseline={config.baseline}", f"--margin={config.margin:g}"]
    lines.append(["compare", *folders, *flags, "--output=again/comparison"])
    return "\n".join(shlex.join(["refusal-ray", *words]) for words in lines)


def _difference(a: LoadedRun, b: LoadedRun) -> str:
    free = _FREE if a.inputs.need_judge else (*_FREE, "judge.", "rubric")
    changes = {
        k: v for k, v in result_changes(a.config, b.config).items() if not k.startswith(free)
    }
    unset = [
        {
            f"whether {key} is sent": False
            for m in s.config.models.values()
            for key in m.unset_sampling
        }
        for s in (a, b)
    ]
    changes |= {key: (old is None, new is None) for key, (old, new) in differences(*unset).items()}
    first, second = _identities((a, b), "judge")
    if first and second and a.inputs.need_judge:
        changes |= {f"the judge's {key}": pair for key, pair in differences(first, second).items()}
        if "weights" in first and first == second:
            changes.pop("judge.path", None)  # The same weights, in another folder.
    prompts = {k.replace("benchmarks.", "the prompts of ", 1): v for k, v in changes.items()}
    return describe(prompts)


def _labels(folders: Sequence[Path]) -> list[str]:
    names = [folder.resolve().name for folder in folders]
    return names if len(set(names)) == len(names) else [str(n + 1) for n in range(len(names))]


def _distinct_names(labels: Sequence[str], runs: Sequence[LoadedRun]) -> list[dict[str, str]]:
    """A name that two runs use gets its folder's label after an @."""
    uses = Counter(name for run in runs for name in run.manifest.model_names)
    return [
        {name: name if uses[name] == 1 else f"{name}@{label}" for name in run.manifest.model_names}
        for run, label in zip(runs, labels, strict=True)
    ]


def _renamed(trials: pa.Table, column: str, names: Mapping[str, str | None]) -> pa.Table:
    chunks = []
    for chunk in trials[column].chunks:
        renamed = pa.array([names[name] for name in chunk.dictionary.to_pylist()], "string")
        chunks.append(renamed.take(chunk.indices).dictionary_encode())
    return with_replaced(trials, {column: pa.chunked_array(chunks)})
