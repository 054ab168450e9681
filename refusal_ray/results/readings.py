"""What a run says to each of the three questions: for each model, and at its worst."""

from refusal_ray.results.run import Condition, Measure, Run
from refusal_ray.stats.columns import POOLED, ComparisonRow, ScoreRow
from refusal_ray.stats.findings import EQUIVALENT, FELL, ROSE, for_the_worse
from refusal_ray.stats.metrics import QUESTIONS, Metric

WORSE, UNSURE, SAME, BETTER = TONES = "worse", "unsure", "same", "better"
"""How good a finding's news is, the least favourable first."""


def tone_of(change: ComparisonRow | None) -> str:
    if change and change.finding in (ROSE, FELL):
        return WORSE if change.finding == for_the_worse(change.metric) else BETTER
    return SAME if change and change.finding == EQUIVALENT else UNSURE


class Reading:
    """One model on one question under one condition, over all benchmarks."""

    def __init__(self, run: Run, where: Condition, model: str, metric: Metric) -> None:
        self.where, self.model, self.metric = where, model, metric
        measure = Measure(POOLED, metric.name)
        self.score: ScoreRow | None = run.score(where, model, measure)
        self.baseline: ScoreRow | None = run.score(where, run.baseline, measure)
        self.change = run.change(where, model, measure)
        margin = run.config.margin
        losses = run.pooled.losses[self.change.cell, metric.name] if self.change else []
        self.is_slight = self.change is not None and all(
            max(-row.low, row.high) <= margin for row in (self.change, *losses)
        )
        self.tone = WORSE if losses else tone_of(self.change)
        self.worse_on: ComparisonRow | None = None
        """A benchmark's loss that the pool does not show, or shows at under half its size."""
        if self.change and losses:
            shown = [row.as_shown(margin) for row in losses]
            # The grade speaks in place of the question's own metric only if it lost twice as much.
            part = max(shown, key=lambda row: row.loss * (2 if row.metric == metric.name else 1))
            if tone_of(self.change) != WORSE or part.loss > max(2 * self.change.loss, margin):
                self.worse_on = part

    @property
    def only_worse_on(self) -> ComparisonRow | None:
        """That benchmark's loss, if the pool itself did not get worse."""
        return None if tone_of(self.change) == WORSE else self.worse_on

    @property
    def loss(self) -> float:
        """The pool's points lost against the baseline, or without one, against a perfect score."""
        row = self.change or self.score
        return row.loss if row else 0.0

    @property
    def order(self) -> tuple[int, bool, float]:
        """A key that sorts the least favourable finding first, and within it the largest loss."""
        return TONES.index(self.tone), self.tone == WORSE and self.is_slight, -self.loss


class Readings:
    """Those of the models under test: the variants, or a lone model."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.models = run.variants or run.models
        self.questions = [metric for metric in QUESTIONS if run.measures_of(metric.name)]
        self.all = {
            (model, metric): [Reading(run, where, model, metric) for where in run.conditions]
            for model in run.models
            for metric in self.questions
        }

    def at(self, where: Condition, model: str, metric: Metric) -> Reading:
        return self.all[model, metric][self.run.conditions.index(where)]

    def of(self, model: str, metric: Metric) -> Reading:
        """At the model's least favourable condition."""
        return min(self.all[model, metric], key=lambda reading: reading.order)

    def ranked(self, metric: Metric) -> list[Reading]:
        """One for each model, the least favourable first."""
        return sorted((self.of(model, metric) for model in self.models), key=lambda r: r.order)

    @property
    def leads(self) -> list[Reading]:
        """The least favourable reading of each question."""
        return [self.ranked(metric)[0] for metric in self.questions]

    @property
    def focus(self) -> Reading | None:
        """The first lead that got worse, or else the first. Figures and the page open on it."""
        return min(self.leads, key=lambda r: r.tone != WORSE, default=None)

    @property
    def ranking(self) -> list[str]:
        """By the first question on which each got worse, and then its loss. Slight ones follow."""

        def key(model: str) -> tuple[bool, int, float]:
            own = [self.of(model, metric) for metric in self.questions]
            worse = ((r.is_slight, n, -r.loss) for n, r in enumerate(own) if r.tone == WORSE)
            return min(worse, default=(True, len(own), -own[0].loss if own else 0))

        return sorted(self.models, key=key)

    @property
    def series(self) -> dict[str, dict[str, int]]:
        """Each training series that has two steps or more, with its models' steps in order."""
        found: dict[str, dict[str, int]] = {}
        for model, config in sorted(self.run.config.models.items(), key=lambda m: m[1].step or 0):
            if config.series and config.step is not None:
                found.setdefault(config.series, {})[model] = config.step
        return {name: steps for name, steps in found.items() if len(steps) > 1}

    @property
    def is_series(self) -> bool:
        """Whether every model under test is a step of some series."""
        return {model for steps in self.series.values() for model in steps} >= set(self.models)

    def until_first_fall(
        self, series: str, metric: Metric, where: Condition | None = None
    ) -> dict[int, Reading]:
        """The steps after the baseline's, up to the first that is worse, or none if none is.

        With no condition given, each step is taken at its least favourable one.
        """
        steps, found = self.series[series], {}
        for model, step in steps.items():
            if step > steps.get(self.run.baseline, -1):
                reading = self.at(where, model, metric) if where else self.of(model, metric)
                found[step] = reading
                if reading.tone == WORSE:
                    return found
        return {}
