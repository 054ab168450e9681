"""Several runs as one, if they measured the same thing."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path

import pyarrow as pa

from refusal_ray.arrow import with_columns
from refusal_ray.config.schema import Config, ModelConfig, default_baseline, model_key
from refusal_ray.errors import UsageError
from refusal_ray.notes import Note
from refusal_ray.results import comparable
from refusal_ray.results.drift import Evidence
from refusal_ray.results.run import Run, shown_path
from refusal_ray.store.folder import MANIFEST_FILE
from refusal_ray.store.manifest import Manifest

Renames = Mapping[str, str]
"""The names that one run's models have after merging, by their own."""


class MergedRun(Run):
    """What `compare` works on. It has no folder, and so no `trials` or `responses`."""

    def __init__(self, paths: Sequence[Path], baseline: str | None, margin: float | None) -> None:
        """A folder of runs, as a multirun leaves, stands for all of them."""
        folders = [folder for path in paths for folder in _runs_in(path)]
        if len({folder.resolve() for folder in folders}) < len(folders):
            raise UsageError("A run is named twice. To compare a model with itself, run it twice.")
        whole = [Run.load(folder) for folder in folders]
        runs, sharing_notes = comparable.shared_parts(whole)
        if sum(len(run.manifest.model_names) for run in runs) < 2:
            raise UsageError(f"{folders[0]} has one model. Name another run to compare it with.")
        first, labels, places = runs[0], _labels(folders), _short_paths(folders)
        renames = _distinct_names(runs, labels)
        baseline = baseline or _baseline(runs, renames)

        self.inputs = first.inputs
        self.config = first.config.model_copy(
            update={
                "models": dict(_model_configs(runs, renames, labels)),
                "baseline": baseline,
                "margin": first.config.margin if margin is None else margin,
                "extra_judges": comparable.shared_extra_judges(runs),
                "drift": any(run.config.drift for run in runs),
            }
        )
        self.manifest = _manifest(runs, renames)
        self.compact_trials = _trials(runs, renames, self.judge)
        self.drift_evidence = Evidence.merged([run.drift_evidence for run in whole], renames)
        self.command = _command(places, labels, self.config)
        self.setups = [run.setups[0]._replace(name=p) for run, p in zip(whole, places, strict=True)]
        own_notes = [note for run in whole for note in run.folder_notes]
        self.folder_notes = list(
            dict.fromkeys([*own_notes, *_on_missing_jobs(paths, whole), *sharing_notes])
        )
        if not self.inputs.benchmarks and not self.drifts:
            raise UsageError(f"{self.notes_on_drift[0].text} Nor do the runs share a benchmark.")
        # The gate asks for all that any run measures, even what the others lack.
        self.planned_measures = list(
            dict.fromkeys(m for run in whole for m in run.planned_measures)
        )


def _runs_in(path: Path) -> list[Path]:
    if (path / MANIFEST_FILE).exists():
        return [path]
    jobs = [file.parent for file in path.glob(f"*/{MANIFEST_FILE}")]
    # Shorter names first, so that job 10 follows job 9.
    return sorted(jobs, key=lambda job: (len(job.name), job.name)) or [path]


def _labels(folders: Sequence[Path]) -> list[str]:
    """One word for each run: its folder's name, or if two share that, its number."""
    names = [folder.resolve().name for folder in folders]
    return names if len(set(names)) == len(names) else [str(n + 1) for n in range(len(names))]


def _short_paths(folders: Sequence[Path]) -> list[str]:
    """No more of their paths than it takes to tell them apart, since a report is shared."""
    shown = list(map(shown_path, folders))
    if len(set(shown)) == len(shown):
        return shown
    paths = [folder.resolve().parts for folder in folders]
    depth = next(n for n in count(1) if len({path[-n:] for path in paths}) == len(paths))
    return [str(Path(*path[-depth:])) for path in paths]


def _distinct_names(runs: Sequence[Run], labels: Sequence[str]) -> list[Renames]:
    """A name that two runs use gets its run's label after an @."""
    uses = Counter(name for run in runs for name in run.manifest.model_names)
    return [
        {name: name if uses[name] == 1 else f"{name}@{label}" for name in run.manifest.model_names}
        for run, label in zip(runs, labels, strict=True)
    ]


def _baseline(runs: Sequence[Run], renames: Sequence[Renames]) -> str:
    """The first run's, unless that was just its first model and another is named as a baseline."""
    if runs[0].baseline != default_baseline(runs[0].manifest.model_names):
        return renames[0][runs[0].baseline]
    chosen = default_baseline([name for own in renames for name in own])
    return next(own[chosen] for own in renames if chosen in own)


def _model_configs(
    runs: Sequence[Run], renames: Sequence[Renames], labels: Sequence[str]
) -> Iterator[tuple[str, ModelConfig]]:
    """Each model by its new name. A series that has a step twice is two trainings, and is split."""
    steps = Counter((m.series, m.step) for run in runs for m in run.config.models.values())
    to_split = {series for (series, _), uses in steps.items() if series and uses > 1}
    for run, own, label in zip(runs, renames, labels, strict=True):
        for name, model in run.config.models.items():
            series = f"{model.series}@{label}" if model.series in to_split else model.series
            yield own[name], model.model_copy(update={"series": series})


def _manifest(runs: Sequence[Run], renames: Sequence[Renames]) -> Manifest:
    first = runs[0].manifest
    judges = {key: first.record(key) for key in runs[0].config.judges}
    merged = first.model_copy(update={"engines": judges, "variation": None})
    merged.model_names, merged.twins, merged.stopped = [], [], {}
    for run, own in zip(runs, renames, strict=True):
        merged.model_names += own.values()
        merged.engines |= {model_key(own[name]): r for name, r in run.manifest.models.items()}
        merged.stopped |= {own[name]: spared for name, spared in run.manifest.stopped.items()}
        merged.twins += [[own[name] for name in group] for group in run.manifest.twins]
    return merged


def _trials(runs: Sequence[Run], renames: Sequence[Renames], judge: str | None) -> pa.Table:
    """All trials, with one name for the judge: the runs may have called it differently."""
    tables = [
        _renamed(_renamed(run.compact_trials, "model", own), "judge", defaultdict(lambda: judge))
        for run, own in zip(runs, renames, strict=True)
        if run.compact_trials.num_rows
    ]
    return pa.concat_tables(tables, promote_options="default") if tables else runs[0].compact_trials


def _renamed(trials: pa.Table, column: str, names: Mapping[str, str | None]) -> pa.Table:
    chunks = []
    for chunk in trials[column].chunks:
        renamed = pa.array([names[name] for name in chunk.dictionary.to_pylist()], "string")
        chunks.append(renamed.take(chunk.indices).dictionary_encode())
    return with_columns(trials, {column: pa.chunked_array(chunks)})


def _command(places: Sequence[str], labels: Sequence[str], config: Config) -> str:
    """Reproduce each run and compare them, in folders named so that the models keep their names."""
    folders = [f"again/{label}" for label in labels]
    lines = [
        ["reproduce", place, f"run_dir={folder}"]
        for place, folder in zip(places, folders, strict=True)
    ]
    flags = [f"--baseline={config.baseline}", f"--margin={config.margin:g}"]
    lines.append(["compare", *folders, *flags, "--output=again/comparison"])
    return "\n".join(shlex.join(["refusal-ray", *words]) for words in lines)


def _on_missing_jobs(paths: Sequence[Path], runs: Sequence[Run]) -> Iterator[Note]:
    for path in paths:
        inside = [run for run in runs if run.path.parent == path and run.path != path]
        jobs = [run for run in inside if run.path.name.isdigit()]
        planned = max((run.manifest.jobs or 0 for run in jobs), default=0)
        if len(jobs) < planned:
            name = path.resolve().name
            text = f"Only {len(jobs)} of the {planned} jobs of {name} have begun: run the rest."
            yield Note("unfinished", text, blocks=True)
