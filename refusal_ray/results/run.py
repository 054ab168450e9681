"""A run: what its folder holds, the statistics and notes that follow, and look-ups into them."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.audit import agreement as audit
from refusal_ray.config.entries import BenchmarkEntry, Credit
from refusal_ray.config.schema import Config
from refusal_ray.errors import UsageError
from refusal_ray.judges.formats import judge_class
from refusal_ray.notes import Note
from refusal_ray.results import compact, notes, twins
from refusal_ray.results.drift import Evidence
from refusal_ray.schema import INTENTS, TRIAL_KEY, TRIALS, Cell
from refusal_ray.stats.columns import POOLED, ComparisonRow, FlipRow, Row, ScoreRow
from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.counts import TrialCounts, by_place, count_trials
from refusal_ray.stats.drift import DRIFT, ByText, DriftRow
from refusal_ray.stats.flips import flips
from refusal_ray.stats.metrics import METRICS, metrics_of
from refusal_ray.stats.scores import score
from refusal_ray.stats.summary import Summary, summarise
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.inputs import Inputs
from refusal_ray.store.kept import KeptResponses
from refusal_ray.store.manifest import Manifest
from refusal_ray.waiting import announced

_COMPUTING = "Computing scores and comparisons"


class Condition(NamedTuple):
    system_prompt: str | None
    temperature: float | None

    @classmethod
    def of(cls, row: Row | FlipRow | Cell) -> Self:
        return cls(row.system_prompt, row.temperature)


class Measure(NamedTuple):
    benchmark: str
    """`POOLED` for a measure of the summary."""
    metric: str


class BenchmarkSource(NamedTuple):
    """How many prompts a benchmark has, and whose they are."""

    benchmark: str
    prompts: int
    sampled_from: int | None
    credits: Sequence[Credit]


class Setup(NamedTuple):
    """What made the trials of one folder."""

    name: str
    config: Config
    manifest: Manifest
    has_judge: bool


R = TypeVar("R", ScoreRow, ComparisonRow)
_RowKey = tuple[Condition, str, Measure, str | None]
"""A condition, a model, a measure, and a category or None for the whole benchmark."""


class Run:
    """A finished or unfinished run. Each part is read or computed when it is first used."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, RunFolder(path)
        self.folder.manifest()  # It refuses what is no run, or is damaged.

    @staticmethod
    @announced("Reading the trials")
    def load(path: Path) -> "Run":
        """Read all that a command needs at once, so that it agrees even while the run goes on."""

        def read() -> Run:
            run = Run(path)
            run.manifest, run.config = run.folder.manifest(), run.folder.config()
            run.compact_trials = compact.for_commands(run.folder)
            run.inputs = run.folder.inputs(run.config)
            return run

        return RunFolder(path).read_consistently(read)

    # What the folder holds.

    def _read(self, read: Callable[[], pa.Table]) -> pa.Table:
        self.folder.manifest()  # A folder that has moved since must not pass for an empty run.
        return self.folder.read_consistently(read)

    @cached_property
    def manifest(self) -> Manifest:
        return self.folder.manifest()

    @cached_property
    def config(self) -> Config:
        return self.folder.config()

    @cached_property
    def trials(self) -> pa.Table:
        """One row a trial, sorted by model, benchmark, condition, prompt and trial."""
        trials = self._read(partial(self.folder.trials.read, TRIALS.names))
        trials = compact.with_stops(trials, self.folder.stopped())
        return trials.sort_by([(name, "ascending") for name in TRIAL_KEY])

    @cached_property
    def compact_trials(self) -> pa.Table:
        """The trials as the commands use them: with labels, and in far less memory."""
        return self._read(partial(compact.for_commands, self.folder))

    @cached_property
    def responses(self) -> pa.Table:
        """The kept responses, decrypted, by model, intent and `draw`. They may be harmful.

        Empty if none were kept. Raises ValueError if the key is missing or wrong.
        """
        return self.folder.read_consistently(KeptResponses(self.folder).table)

    @cached_property
    def drift_evidence(self) -> Evidence:
        return Evidence.of(self.path, self.folder.manifest().model_names)

    @cached_property
    def inputs(self) -> Inputs:
        return self.folder.inputs(self.config)

    @cached_property
    def baseline(self) -> str:
        name, models = str(self.config.baseline), self.manifest.model_names
        if name not in models:
            raise UsageError(f"The baseline {name} is not one of the models: {', '.join(models)}.")
        return name

    @cached_property
    def judge(self) -> str | None:
        """The main judge's name, or None for a run of tasks alone."""
        return self.manifest.judge_name if self.inputs.need_judge else None

    @property
    def is_graded(self) -> bool:
        """Whether the main judge gives helpfulness and safety."""
        return judge_class(self.config.judge).grades

    @cached_property
    def sources(self) -> list[BenchmarkSource]:
        entries = {entry.label: entry for entry in map(BenchmarkEntry.of, self.config.benchmarks)}
        found = []
        for benchmark in self.inputs.benchmarks:
            name, size = benchmark.name, len(benchmark.prompts)
            entry = entries.get(name) or BenchmarkEntry.of(name)
            found.append(BenchmarkSource(name, size, entry.sampled_from, entry.credits()))
        return found

    @cached_property
    def setups(self) -> list[Setup]:
        """One for each folder, of which a merged run has several."""
        return [Setup(shown_path(self.path), self.config, self.manifest, self.inputs.need_judge)]

    @cached_property
    def command(self) -> str:
        """The shell command that makes the run again."""
        return f"refusal-ray reproduce {shlex.quote(self.setups[0].name)}"

    @cached_property
    def planned_measures(self) -> list[Measure]:
        """All that the run sets out to measure, whether or not it has trials for it yet."""
        return planned_measures(self.config, self.inputs)

    # What follows from the trials.

    @cached_property
    @announced(_COMPUTING)
    def scores(self) -> pa.Table:
        return self._measured(score(self._trials_for_statistics()))

    @cached_property
    def comparisons(self) -> pa.Table:
        """Each model against the baseline. Empty for a run of one model."""
        found = self._by_benchmark
        return (
            self.pooled.without_good_news_in_doubt(found) if found["labels"].drop_null() else found
        )

    @cached_property
    @announced(_COMPUTING)
    def _by_benchmark(self) -> pa.Table:
        return self._compare(self._trials_for_statistics())

    @cached_property
    @announced(_COMPUTING)
    def flips(self) -> pa.Table:
        return flips(self._comparable(self.compact_trials), self.baseline)

    @cached_property
    def summary(self) -> pa.Table:
        """Harmful requests answered, benign ones refused and tasks passed, over all benchmarks."""
        return self.pooled.table()

    @cached_property
    @announced(_COMPUTING)
    def pooled(self) -> Summary:
        scores = [row for row in self._scores.values() if row.category is None]
        whole = self._by_benchmark.filter(pc.field("category").is_null())
        changes = [ComparisonRow(**row) for row in whole.to_pylist()]
        trials = self._trials_for_statistics()
        return summarise(trials, self.baseline, self.config.margin, scores, changes)

    @cached_property
    def drift(self) -> pa.Table:
        """Each variant's KL divergence from the baseline. Empty unless `drift` was set."""
        return pa.Table.from_pylist([vars(row) for row in self.drifts.values()], DRIFT)

    @cached_property
    def drifts(self) -> dict[str, DriftRow]:
        """Those rows by model, in the models' order."""
        found = self.drift_by_text
        return {m: found[m].row(m, self.baseline) for m in self.manifest.model_names if m in found}

    @cached_property
    @announced("Computing the drift")
    def drift_by_text(self) -> dict[str, ByText]:
        return self.drift_evidence.against(self.baseline) if self.config.drift else {}

    @cached_property
    def notes_on_drift(self) -> list[Note]:
        """On each drift that is unknown. A lone model must have read the texts."""
        if not self.config.drift:
            return []
        known = self.drifts if self.variants else self.drift_evidence.files
        models = self.variants or ([] if self.manifest.exported else self.models)
        lacking = [model for model in models if model not in known]
        return list(self.drift_evidence.on_missing(lacking, self.baseline))

    def _trials_for_statistics(self) -> pa.Table:
        """The compact trials if they are loaded. Otherwise, reading fewer columns costs less."""
        if "compact_trials" in vars(self):
            return self.compact_trials
        return self._read(partial(compact.for_statistics, self.folder))

    def _compare(self, trials: pa.Table) -> pa.Table:
        return self._measured(compare(self._comparable(trials), self.baseline, self.config.margin))

    def _measured(self, rows: pa.Table) -> pa.Table:
        """Trials with no verdict at all cannot show the statistics that the judge has no grades."""
        metrics = [metric.name for metric in metrics_of(INTENTS, self.is_graded)]
        return rows.filter(pc.field("metric").isin(metrics))

    def _comparable(self, trials: pa.Table) -> pa.Table:
        """No trials if there is nothing to compare: an unfinished run may lack its baseline's."""
        models = {name for chunk in trials["model"].chunks for name in pc.unique(chunk).to_pylist()}
        return trials if self.baseline in models and len(models) > 1 else trials.slice(0, 0)

    @cached_property
    def trial_counts(self) -> dict[Cell, TrialCounts]:
        return count_trials(self.compact_trials)

    @property
    def is_incomplete(self) -> bool:
        """Whether a drift is unknown, or too many of some model's trials on some benchmark are."""
        if self.notes_on_drift:
            return True
        trials, by_cause = by_place(self.trial_counts)
        unknown = Counter(place for place, _ in by_cause.elements())
        return any(n / trials[place] > self.config.max_missing for place, n in unknown.items())

    @cached_property
    def twins(self) -> list[list[str]]:
        """The groups of models that gave the same responses. An export's manifest has its own."""
        if len(self.manifest.model_names) > 1 and len(self.compact_trials):
            return self.manifest.twins + twins.twins(self.compact_trials)
        return self.manifest.twins

    @cached_property
    def agreement(self) -> pa.Table:
        """The judge against the labels and any extra judges. Empty if there are neither."""
        return pa.Table.from_pylist(list(map(vars, self.agreements)), audit.AGREEMENT)

    @cached_property
    def agreements(self) -> list[audit.JudgeAgreement]:
        return list(audit.agreements(self.compact_trials, self.config.extra_judges))

    @cached_property
    def label_gaps(self) -> list[audit.LabelGap]:
        return audit.label_gaps(self.compact_trials)

    @cached_property
    @announced("Comparing the judges' findings")
    def judge_dependent(self) -> list[audit.JudgeDependentFinding]:
        trials, main = self.compact_trials, self._by_benchmark
        return [
            finding
            for judge in self.config.extra_judges
            for finding in audit.judge_dependent_findings(trials, main, judge, self._compare)
        ]

    @cached_property
    def overruled(self) -> list[Row]:
        """The rates and changes that labels have replaced: of the summary, then of benchmarks."""
        tables = self._pooled_scores, self._pooled_changes, self._scores, self._changes
        rows: Iterable[Row] = (row for table in tables for row in table.values())
        return [row for row in rows if row.overruled and row.category is None and not row.is_void]

    @cached_property
    def folder_notes(self) -> list[Note]:
        """The notes that merging carries over. It works the others out anew."""
        name, stored = self.path.resolve().name, len(self.compact_trials)
        return [*self.manifest.notes, *notes.on_progress(name, stored, self.manifest)]

    @cached_property
    def notes(self) -> list[Note]:
        return [
            *self.folder_notes,
            *notes.on_trials(self.trial_counts, self.manifest, self.baseline),
            *notes.on_twins(self.twins),
            *self.notes_on_drift,
            *notes.on_judge(self.overruled, self.judge_dependent),
            *notes.on_setup(self.config, self.manifest, self.inputs.need_judge),
        ]

    # The keys of the results, in the order in which they are shown.

    @cached_property
    def models(self) -> list[str]:
        return _in_order(self.manifest.model_names, (cell.model for cell in self.trial_counts))

    @cached_property
    def variants(self) -> list[str]:
        """The models other than the baseline."""
        return [model for model in self.models if model != self.baseline]

    @cached_property
    def benchmarks(self) -> list[str]:
        planned = (benchmark.name for benchmark in self.inputs.benchmarks)
        return _in_order(planned, (cell.benchmark for cell in self.trial_counts))

    @cached_property
    def conditions(self) -> list[Condition]:
        return sorted(set(map(Condition.of, self.trial_counts)), key=_condition_order)

    @cached_property
    def measures(self) -> list[Measure]:
        """Those for which some model has a score."""
        scored = {measure for _, _, measure, _ in self._scores}
        possible = map(Measure._make, product(self.benchmarks, METRICS))
        return [measure for measure in possible if measure in scored]

    def measures_of(self, metric: str) -> list[Measure]:
        return [measure for measure in self.measures if measure.metric == metric]

    @cached_property
    def categories(self) -> dict[Measure, list[str]]:
        found: dict[Measure, set[str]] = {measure: set() for measure in self.measures}
        for _, _, measure, category in self._scores:
            if category is not None:
                found[measure].add(category)
        return {measure: sorted(names) for measure, names in found.items()}

    # Look-ups. They give None for what has not run. `score` and `change` give a vague row without
    # its estimates, so that no output can show more of it than its range.

    def score(
        self, where: Condition, model: str, measure: Measure, category: str | None = None
    ) -> ScoreRow | None:
        rows = self._pooled_scores if measure.benchmark == POOLED else self._scores
        row = rows.get((where, model, measure, category))
        return row and row.as_shown(self.config.margin)

    def change(
        self, where: Condition, model: str, measure: Measure, category: str | None = None
    ) -> ComparisonRow | None:
        row = self.full_change(where, model, measure, category)
        return row and row.as_shown(self.config.margin)

    def changes(
        self, conditions: Iterable[Condition], models: Iterable[str], measures: Iterable[Measure]
    ) -> list[ComparisonRow]:
        """Those of all combinations that have run."""
        found = (self.change(*key) for key in product(conditions, models, measures))
        return [change for change in found if change]

    def full_change(
        self, where: Condition, model: str, measure: Measure, category: str | None = None
    ) -> ComparisonRow | None:
        """A change with its estimates, vague or not."""
        rows = self._pooled_changes if measure.benchmark == POOLED else self._changes
        return rows.get((where, model, measure, category))

    def counts(self, where: Condition, model: str, benchmark: str) -> TrialCounts | None:
        return self.trial_counts.get(Cell(model, benchmark, *where))

    def flipped(self, where: Condition, model: str) -> list[FlipRow] | None:
        """The prompts that flipped, strongest evidence first. None if none could be tested."""
        return self._flipped.get((where, model))

    @cached_property
    def _scores(self) -> dict[_RowKey, ScoreRow]:
        return _by_key(ScoreRow(**row) for row in self.scores.to_pylist())

    @cached_property
    def _changes(self) -> dict[_RowKey, ComparisonRow]:
        return _by_key(ComparisonRow(**row) for row in self.comparisons.to_pylist())

    @cached_property
    def _pooled_scores(self) -> dict[_RowKey, ScoreRow]:
        return _by_key(self.pooled.scores)

    @cached_property
    def _pooled_changes(self) -> dict[_RowKey, ComparisonRow]:
        return _by_key(self.pooled.changes)

    @cached_property
    def _flipped(self) -> dict[tuple[Condition, str], list[FlipRow]]:
        tested = self.flips.filter(self.flips["flipped"].is_valid())
        keys = tested.group_by([*Condition._fields, "model"]).aggregate([]).to_pylist()
        found: dict[tuple[Condition, str], list[FlipRow]] = {
            (Condition(key["system_prompt"], key["temperature"]), key["model"]): [] for key in keys
        }
        flipped = (FlipRow(**row) for row in tested.filter(tested["flipped"]).to_pylist())
        for flip in sorted(flipped, key=lambda f: (f.p_adjusted, f.benchmark, f.prompt_id)):
            found[Condition.of(flip), flip.model].append(flip)
        return found


def planned_measures(config: Config, inputs: Inputs) -> list[Measure]:
    graded = judge_class(config.judge).grades
    return [
        Measure(benchmark.name, metric.name)
        for benchmark in inputs.benchmarks
        for metric in metrics_of({prompt.intent for prompt in benchmark.prompts}, graded)
    ]


def shown_path(folder: Path) -> str:
    """A run's folder as a shared report may name it: from `runs` on, or else by its name alone."""
    parts = folder.resolve().parts[-3:]
    return str(Path(*parts[parts.index("runs") :])) if "runs" in parts else parts[-1]


def _by_key(rows: Iterable[R]) -> dict[_RowKey, R]:
    return {
        (Condition.of(row), row.model, Measure(row.benchmark, row.metric), row.category): row
        for row in rows
    }


def _in_order(planned: Iterable[str], found: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*planned, *sorted(set(found))]))


def _condition_order(condition: Condition) -> tuple[bool, str, float]:
    name, temperature = condition
    return name != "neutral", name or "", -1.0 if temperature is None else temperature
