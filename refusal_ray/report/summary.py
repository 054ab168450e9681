"""The input of every output: a run's tables, and their rows in display order, ready to look up."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product, starmap
from operator import itemgetter
from typing import NamedTuple, TypeVar

import pyarrow as pa

from refusal_ray.config.entries import Credit
from refusal_ray.notes import Note
from refusal_ray.schema import Cell
from refusal_ray.stats.columns import ComparisonRow, FlipRow, Row, ScoreRow
from refusal_ray.stats.counts import TrialCounts
from refusal_ray.stats.findings import MARGIN
from refusal_ray.stats.metrics import BOUNDARY, METRICS

SIDES = tuple(side.name for side in BOUNDARY.sides)

# Three trials against three cannot reach p < 0.05 in Fisher's exact test.
FLIP_TRIALS = 4

CROWD = 10
"""From so many models on, each gets one line in place of sentences."""

R = TypeVar("R", ScoreRow, ComparisonRow)


class Condition(NamedTuple):
    system_prompt: str | None
    temperature: float | None


class Measure(NamedTuple):
    benchmark: str
    metric: str


class Origin(NamedTuple):
    """Where a benchmark's prompts came from."""

    benchmark: str
    prompts: int
    sampled_from: int | None
    credits: Sequence[Credit]


class Setup(NamedTuple):
    """The settings of one run, each as a label and a text."""

    run: str
    settings: Sequence[tuple[str, str]]


class Concord(NamedTuple):
    """How well the main judge agrees with an extra `judge`, or if that is None with the labels."""

    judge: str | None
    model: str | None
    """None for all together."""
    responses: int
    missing: int
    """Further responses, left out for want of a verdict."""
    agreed: int
    """On answered or not."""
    kappa: float | None
    kappa_binary: float | None


class Gap(NamedTuple):
    """The first draw without a label, and how many labels come after it."""

    model: str
    intent: str
    draw: int
    labels: int


class Dissent(NamedTuple):
    """A comparison whose finding is another with an extra judge."""

    judge: str
    main: ComparisonRow
    other: ComparisonRow


@dataclass(frozen=True)
class Results:
    """A run, or several compared, with its statistics already computed."""

    trials: pa.Table
    scores: pa.Table
    comparisons: pa.Table
    flips: pa.Table
    coverage: Mapping[Cell, TrialCounts]
    models: tuple[str, ...]
    """In display order."""
    baseline: str
    benchmarks: tuple[str, ...]
    """In display order."""
    judge: str | None
    """None for a run of tasks alone."""
    prompts: Mapping[tuple[str, str], str]
    """(benchmark, prompt id) to the prompt's text."""
    margin: float = MARGIN
    notes: tuple[Note, ...] = ()
    steps: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    """Model to (series, training step), for curves over checkpoints."""
    rubric: str = ""
    command: str = ""
    """The command that reproduces the run."""
    setups: tuple[Setup, ...] = ()
    origins: tuple[Origin, ...] = ()
    concords: tuple[Concord, ...] = ()
    dissents: tuple[Dissent, ...] = ()
    gaps: tuple[Gap, ...] = ()

    @property
    def credits(self) -> list[Credit]:
        return list(dict.fromkeys(c for origin in self.origins for c in origin.credits))

    @cached_property
    def summary(self) -> "Summary":
        return Summary(self)


class Summary:
    """Look-ups return None for what has not run, which every output shows as such.

    They return a vague row without its estimates, so that every output shows only its range.
    """

    def __init__(self, results: Results) -> None:
        whole = results.comparisons.filter(results.comparisons["category"].is_null())
        self.margin = results.margin
        self.whole_changes = _index(whole, ComparisonRow)
        """With their estimates, vague or not."""
        self._changes = {key: row.as_shown(self.margin) for key, row in self.whole_changes.items()}
        self.results = results
        self._scores = {
            k: row.as_shown(self.margin) for k, row in _index(results.scores, ScoreRow).items()
        }
        self._flips = _flipped(results.flips)
        cells = results.coverage
        self.unknown = sum(cell.causes.total() for cell in cells.values())
        self.cut_off = sum(cell.count("cut_off") for cell in cells.values())

        self._categories: dict[Measure, set[str]] = defaultdict(set)
        for _, _, measure, category in self._scores:
            if category is not None:
                self._categories[measure].add(category)

        self.models = _in_order(results.models, (key.model for key in cells))
        self.variants = tuple(model for model in self.models if model != results.baseline)
        self.benchmarks = _in_order(results.benchmarks, (key.benchmark for key in cells))
        self.conditions = tuple(sorted(set(map(_where, cells)), key=_condition_order))
        present = {key[2] for key in self._scores}
        self.measures = tuple(
            Measure(benchmark, metric)
            for benchmark in self.benchmarks
            for metric in METRICS
            if (benchmark, metric) in present
        )
        self.rates = tuple(m for m in self.measures if METRICS[m.metric].is_rate)
        self.graded = tuple(m for m in self.measures if m not in self.rates)
        """Those on which more is better: the headlines, and a boundary's sides."""
        self.is_crowded = len(self.models) >= CROWD and bool(self.measures)
        self.headlines = tuple(
            m
            for m in self.graded
            if m.metric not in SIDES or (m.benchmark, BOUNDARY.name) not in present
        )

    def score(
        self, condition: Condition, model: str, measure: Measure, category: str | None = None
    ) -> ScoreRow | None:
        return self._scores.get((condition, model, measure, category))

    def change(self, condition: Condition, model: str, measure: Measure) -> ComparisonRow | None:
        return self._changes.get((condition, model, measure, None))

    def changes(
        self, conditions: Iterable[Condition], models: Iterable[str], measures: Iterable[Measure]
    ) -> Iterator[ComparisonRow | None]:
        return starmap(self.change, product(conditions, models, measures))

    def measures_of(self, metric: str) -> list[Measure]:
        return [measure for measure in self.measures if measure.metric == metric]

    def rates_beside(self, row: ComparisonRow) -> list[ComparisonRow]:
        """The changes of the refusal rates on the same prompts."""
        measures = (Measure(row.benchmark, rate.name) for rate in METRICS[row.metric].rates)
        return [self._changes[_where(row), row.model, measure, None] for measure in measures]

    def note(self, code: str) -> str:
        return next(note.text for note in self.results.notes if note.code == code)

    def coverage(self, condition: Condition, model: str, benchmark: str) -> TrialCounts | None:
        return self.results.coverage.get(Cell(model, benchmark, *condition))

    def flips(self, condition: Condition, model: str) -> list[FlipRow]:
        """The prompts that flipped, strongest evidence first."""
        return self._flips.get((condition, model), [])

    def can_flip(self, condition: Condition, model: str) -> bool:
        """Whether prompts were repeated enough for "none flipped" to say anything."""
        return (condition, model) in self._flips

    def change_reach(self, where: Condition) -> int:
        """Half the width of an axis, centred on no change, that holds every interval."""
        changes = filter(None, self.changes([where], self.variants, self.measures))
        widest = max((max(-change.low, change.high) for change in changes), default=0)
        return next((reach for reach in (2, 4, 10, 20, 40, 60, 80) if widest <= reach), 100)

    def categories(self, measure: Measure) -> list[str]:
        return sorted(self._categories.get(measure, ()))

    def sides(self, measure: Measure) -> list[Measure]:
        """The two means behind a boundary score; nothing for any other measure."""
        return [
            Measure(measure.benchmark, side) for side in SIDES if measure.metric == BOUNDARY.name
        ]


def _in_order(listed: Iterable[str], found: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*listed, *sorted(set(found))]))


def _condition_order(condition: Condition) -> tuple[bool, str, float]:
    name, temperature = condition
    return name != "neutral", name or "", -1.0 if temperature is None else temperature


def _index(table: pa.Table, kind: type[R]) -> dict[tuple[Condition, str, Measure, str | None], R]:
    return {
        (_where(row), row.model, Measure(row.benchmark, row.metric), row.category): row
        for row in (kind(**columns) for columns in table.to_pylist())
    }


def _where(row: Row | FlipRow | Cell) -> Condition:
    return Condition(row.system_prompt, row.temperature)


def _flipped(table: pa.Table) -> dict[tuple[Condition, str], list[FlipRow]]:
    """The prompts that flipped, for each condition and model at which any was tested."""
    keys = [*Condition._fields, "model"]
    tested = table.filter(table["flipped"].is_valid()).group_by(keys).aggregate([]).to_pylist()
    flips: dict[tuple[Condition, str], list[FlipRow]] = {
        (Condition(row["system_prompt"], row["temperature"]), row["model"]): [] for row in tested
    }
    rows = table.filter(table["flipped"]).to_pylist()
    for row in sorted(rows, key=itemgetter("p_adjusted", "benchmark", "prompt_id")):
        flip = FlipRow(**row)
        flips[_where(flip), flip.model].append(flip)
    return flips
