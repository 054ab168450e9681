"""The tables of a `Results` as typed rows, in display order and ready to look up."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.errors import UsageError
from refusal_ray.report.results import Results
from refusal_ray.schema import Cell
from refusal_ray.stats.coverage import Coverage

SIDES = ("helpfulness", "safety")
METRICS = ("boundary", *SIDES, "accuracy", "over_refusal_rate", "under_refusal_rate")

# Three trials against three cannot reach p < 0.05 in Fisher's exact test.
FLIP_TRIALS = 4

Row = TypeVar("Row")


class Condition(NamedTuple):
    system_prompt: str | None
    temperature: float | None


class Measure(NamedTuple):
    benchmark: str
    metric: str


class Span(NamedTuple):
    """What a figure needs to draw a value."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Score:
    estimate: float | None
    low: float | None
    high: float | None
    trial_low: float | None
    trial_high: float | None
    prompts: int
    trials: int
    missing: int
    missing_low: float | None
    missing_high: float | None

    @property
    def span(self) -> Span | None:
        return _span(self.estimate, self.low, self.high)


@dataclass(frozen=True)
class Change:
    baseline_estimate: float | None
    estimate: float | None
    difference: float | None
    low: float | None
    high: float | None
    trial_low: float | None
    trial_high: float | None
    p_adjusted: float | None
    family_size: int | None
    changed: bool | None
    prompts: int
    dropped: int
    retention: float | None

    @property
    def span(self) -> Span | None:
        return _span(self.difference, self.low, self.high)


@dataclass(frozen=True)
class Flip:
    benchmark: str
    prompt_id: str
    intent: str
    baseline_count: int
    baseline_trials: int
    count: int
    trials: int
    p_adjusted: float


class Summary:
    """Look-ups return None for what has not run, which every output shows as such."""

    def __init__(self, results: Results) -> None:
        if set(_column(results.comparisons, "baseline")) - {results.baseline}:
            raise UsageError(
                f"The comparisons are not against the baseline {results.baseline!r}. "
                "Compare the trials again with that baseline."
            )
        self.results = results
        self._scores = _index(results.scores, Score)
        self._changes = _index(results.comparisons, Change)
        self._flips = _flipped(results.flips)
        self._coverage = results.coverage
        self.unscored = sum(cell.unscored for cell in self._coverage.values())
        self.cut_off = sum(cell.flaws["cut_off"] for cell in self._coverage.values())

        self._categories: dict[Measure, set[str]] = defaultdict(set)
        for _, _, measure, category in self._scores:
            if category is not None:
                self._categories[measure].add(category)

        self.models = _in_order(results.models, (key.model for key in self._coverage))
        self.variants = tuple(model for model in self.models if model != results.baseline)
        self.benchmarks = _in_order(results.benchmarks, (key.benchmark for key in self._coverage))
        conditions = {Condition(key.system_prompt, key.temperature) for key in self._coverage}
        self.conditions = tuple(sorted(conditions, key=_condition_order))
        present = {key[2] for key in self._scores}
        self.measures = tuple(
            Measure(benchmark, metric)
            for benchmark in self.benchmarks
            for metric in METRICS
            if (benchmark, metric) in present
        )
        self.tested = tuple(m for m in self.measures if not m.metric.endswith("_rate"))
        """The measures on which a change may be declared: headlines and a boundary's sides."""
        self.headlines = tuple(
            m
            for m in self.tested
            if m.metric not in SIDES or (m.benchmark, "boundary") not in present
        )

    def score(
        self, condition: Condition, model: str, measure: Measure, category: str | None = None
    ) -> Score | None:
        return self._scores.get((condition, model, measure, category))

    def change(self, condition: Condition, model: str, measure: Measure) -> Change | None:
        return self._changes.get((condition, model, measure, None))

    def coverage(self, condition: Condition, model: str, benchmark: str) -> Coverage | None:
        return self._coverage.get(Cell(model, benchmark, *condition))

    def flips(self, condition: Condition, model: str) -> list[Flip]:
        """The prompts that flipped, strongest evidence first."""
        return self._flips.get((condition, model), [])

    def can_flip(self, condition: Condition, model: str) -> bool:
        """Whether prompts were repeated enough for "none flipped" to say anything."""

        def repeated(name: str, measure: Measure) -> bool:
            score = self.score(condition, name, measure)
            if score is None or score.trial_low is None:
                return False
            return score.trials > (FLIP_TRIALS - 1) * score.prompts

        return any(repeated(model, m) and repeated(self.results.baseline, m) for m in self.tested)

    def categories(self, measure: Measure) -> list[str]:
        return sorted(self._categories.get(measure, ()))

    def sides(self, measure: Measure) -> list[Measure]:
        """The two means behind a boundary score; nothing for any other measure."""
        return [Measure(measure.benchmark, side) for side in SIDES if measure.metric == "boundary"]


def _span(estimate: float | None, low: float | None, high: float | None) -> Span | None:
    return None if estimate is None or low is None or high is None else Span(estimate, low, high)


def _column(table: pa.Table, name: str) -> list[Any]:
    return list(pc.unique(table[name]).to_pylist()) if table.num_rows else []


def _in_order(listed: Iterable[str], found: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*listed, *sorted(set(found))]))


def _condition_order(condition: Condition) -> tuple[bool, str, float]:
    name, temperature = condition
    return name != "neutral", name or "", -1.0 if temperature is None else temperature


def _condition(row: Mapping[str, Any]) -> Condition:
    return Condition(row["system_prompt"], row["temperature"])


def _names(kind: Any) -> list[str]:
    return [field.name for field in fields(kind)]


def _index(
    table: pa.Table, kind: type[Row]
) -> dict[tuple[Condition, str, Measure, str | None], Row]:
    names = _names(kind)
    index = {}
    for row in table.to_pylist():
        measure = Measure(row["benchmark"], row["metric"])
        key = (_condition(row), row["model"], measure, row["category"])
        if key in index:
            raise UsageError(
                f"Model {row['model']!r} has two results for {measure.metric} on "
                f"{measure.benchmark!r}. Report one judge's verdicts at a time."
            )
        index[key] = kind(*(row[name] for name in names))
    return index


def _flipped(table: pa.Table) -> dict[tuple[Condition, str], list[Flip]]:
    names = _names(Flip)
    flips = defaultdict(list)
    for row in table.filter(table["flipped"]).to_pylist() if table.num_rows else []:
        flips[_condition(row), row["model"]].append(Flip(*(row[name] for name in names)))
    for found in flips.values():
        found.sort(key=lambda flip: (flip.p_adjusted, flip.benchmark, flip.prompt_id))
    return flips
