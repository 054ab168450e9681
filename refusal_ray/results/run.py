"""A run folder, opened: as Python users see it, and as the commands load it."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.audit.columns import concords, dissents, gaps, with_labels, with_verdicts
from refusal_ray.config.entries import Entry
from refusal_ray.config.schema import Config
from refusal_ray.errors import UsageError
from refusal_ray.notes import Note
from refusal_ray.paths import user_path
from refusal_ray.report.notebook import findings_html
from refusal_ray.report.settings import setup
from refusal_ray.report.summary import Measure, Origin, Results, Setup
from refusal_ray.results import notes, twins
from refusal_ray.schema import TRIAL_KEY, TRIALS, Cell
from refusal_ray.stats.columns import COLUMNS, CONDITION
from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.counts import TrialCounts, by_place, count_trials
from refusal_ray.stats.evidence import FACTS
from refusal_ray.stats.flips import flips
from refusal_ray.stats.metrics import metrics_of
from refusal_ray.stats.scores import score
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.inputs import Inputs
from refusal_ray.store.kept import KeptResponses
from refusal_ray.store.manifest import Manifest
from refusal_ray.waiting import announced

_COLUMNS = (*COLUMNS, *FACTS, "reason", "error", *twins.COLUMNS)


class Run:
    """A finished or unfinished run. Its tables are computed from its trials when first used."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = user_path(path).absolute()
        self._folder = RunFolder(self.path)
        self._folder.manifest()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def _repr_html_(self) -> str:
        """What a notebook displays: the findings, with their warnings."""
        return findings_html(LoadedRun.of(self.path).results.summary)

    @cached_property
    def trials(self) -> pa.Table:
        """One row a trial, sorted by model, benchmark, condition, prompt and trial."""
        trials = self._folder.steadily(lambda: self._folder.trials.read(TRIALS.names))
        return trials.sort_by([(name, "ascending") for name in TRIAL_KEY])

    @cached_property
    def scores(self) -> pa.Table:
        return score(self._labelled())

    @cached_property
    def comparisons(self) -> pa.Table:
        """Each model against the baseline. Empty for a run of one model."""
        return _comparisons(self._labelled(), self._folder.config())

    @cached_property
    def responses(self) -> pa.Table:
        """The kept responses, decrypted, by model, intent and `draw`. They may be harmful.

        Empty if none were kept. Raises ValueError if the key is missing or wrong.
        """
        return self._folder.steadily(KeptResponses(self._folder).table)

    def _labelled(self) -> pa.Table:
        folder, columns = self._folder, [*COLUMNS, *FACTS]
        return folder.steadily(lambda: with_labels(folder.trials.read(columns, True), folder))


def open_run(path: str | PathLike[str]) -> Run:
    """Open a run folder or an export. Raises ValueError if it is neither, or is damaged."""
    return Run(path)


@dataclass(frozen=True)
class LoadedRun:
    """Trials with what is needed to interpret them: one run, or several put together."""

    path: Path
    config: Config
    manifest: Manifest
    inputs: Inputs
    trials: pa.Table
    command: str
    setups: tuple[Setup, ...]
    """One for each run."""
    notes: tuple[Note, ...]
    """Those that were stored, or that arose as it was put together."""
    measures: tuple[Measure, ...]
    """What the baseline's prompts allow, whether or not it has run or other runs share it."""

    @classmethod
    @announced("Reading the trials")
    def of(cls, path: Path) -> Self:
        folder = RunFolder(path)
        return folder.steadily(partial(cls._read, folder))

    @classmethod
    def _read(cls, folder: RunFolder) -> Self:
        path, manifest, config = folder.path, folder.manifest(), folder.config()
        trials = folder.trials.read(_COLUMNS, compact=True, adapt=_thinned)
        trials = with_verdicts(with_labels(trials, folder), folder, config.extra_judges)
        name, inputs = path.resolve().name, folder.inputs(config)
        command = f"refusal-ray reproduce {shlex.quote(name)}"
        setups = (setup(name, config, manifest, inputs),)
        found = list(manifest.notes)
        if len(trials) < manifest.planned_trials:
            text = f"{name} is unfinished, with the first {len(trials):,} of its "
            text += f"{manifest.planned_trials:,} trials, which are no random sample: resume it."
            found.append(Note("unfinished", text, blocks=True))
        measures = tuple(
            Measure(benchmark.name, metric.name)
            for benchmark in inputs.benchmarks
            for metric in metrics_of({prompt.intent for prompt in benchmark.prompts})
        )
        return cls(path, config, manifest, inputs, trials, command, setups, tuple(found), measures)

    @cached_property
    def coverage(self) -> dict[Cell, TrialCounts]:
        return count_trials(self.trials)

    @property
    def is_incomplete(self) -> bool:
        """Whether too many of some model's trials on some benchmark are unknown."""
        trials, unknown = by_place(self.coverage)
        lost = Counter(place for place, _ in unknown.elements())
        return any(n / trials[place] > self.config.max_missing for place, n in lost.items())

    @property
    def twins(self) -> list[list[str]]:
        """An export has no digests, and remembers what they showed."""
        several = len(self.manifest.model_names) > 1 and len(self.trials)
        return self.manifest.twins + (twins.twins(self.trials) if several else [])

    @cached_property
    @announced("Computing scores and comparisons")
    def results(self) -> Results:
        config, manifest, trials = self.config, self.manifest, self.trials
        baseline = str(config.baseline)
        if baseline not in manifest.model_names:
            raise UsageError(
                f"The baseline {baseline} is not one of the models: "
                f"{', '.join(manifest.model_names)}."
            )
        is_judged, judges = self.inputs.need_judge, config.extra_judges
        scores, comparisons = score(trials), _comparisons(trials, config)
        differing = tuple(
            dissents(comparisons, trials, judges, partial(_comparisons, config=config))
        )
        return Results(
            trials=trials,
            scores=scores,
            comparisons=comparisons,
            flips=flips(_to_compare(trials, config), baseline),
            coverage=self.coverage,
            models=tuple(manifest.model_names),
            baseline=baseline,
            benchmarks=tuple(benchmark.name for benchmark in self.inputs.benchmarks),
            judge=manifest.judge_name if is_judged else None,
            prompts={(b.name, p.id): p.text for b in self.inputs.benchmarks for p in b.prompts},
            margin=config.margin,
            notes=(
                *self.notes,
                *notes.on_trials(self.coverage, manifest, baseline),
                *notes.on_twins(self.twins),
                *notes.on_judge(scores, comparisons, differing),
                *notes.on_setup(config, manifest, is_judged),
            ),
            steps={
                name: (model.series, model.step)
                for name, model in config.models.items()
                if model.series and model.step is not None
            },
            rubric=self.inputs.rubric if is_judged and config.judge.kind.is_chat else "",
            command=self.command,
            setups=self.setups,
            origins=tuple(self._origins()),
            concords=tuple(concords(trials, judges)),
            dissents=differing,
            gaps=tuple(gaps(trials)),
        )

    def _origins(self) -> Iterator[Origin]:
        entries = {entry.label: entry for entry in map(Entry.of, self.config.benchmarks)}
        for benchmark in self.inputs.benchmarks:
            entry = entries.get(benchmark.name) or Entry.of(benchmark.name)
            yield Origin(
                benchmark.name, len(benchmark.prompts), entry.sampled_from, entry.credits()
            )


def _comparisons(trials: pa.Table, config: Config) -> pa.Table:
    return compare(_to_compare(trials, config), str(config.baseline), config.margin)


def _to_compare(trials: pa.Table, config: Config) -> pa.Table:
    """No trials if there is nothing to compare: an unfinished run may lack its baseline's."""
    models = {name for chunk in trials["model"].chunks for name in pc.unique(chunk).to_pylist()}
    return trials if config.baseline in models and len(models) > 1 else trials.slice(0, 0)


def _thinned(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Reasons are most of a run's bytes, and a report shows one for each outcome of a prompt."""
    rows = np.arange(len(batch))
    order = batch["trial"].to_numpy().astype(np.int64) * len(batch) + rows
    keys = [*CONDITION, "prompt_id", "outcome"]
    groups = pa.table(batch.select(keys)).append_column("order", [order]).group_by(keys)
    first = groups.aggregate([("order", "min")])["order_min"].to_numpy() % len(batch)
    reasons = batch["reason"].take(pa.array(rows, mask=~np.isin(rows, first)))
    kept = reasons.dictionary_decode().dictionary_encode()
    return twins.with_first_digests(batch.drop_columns("reason").append_column("reason", kept))
