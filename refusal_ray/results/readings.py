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
        self.worse_on: ComparisonRow | None = None
        """The largest loss on a single benchmark, if the pool itself shows none."""
        if self.change and tone_of(self.change) != WORSE:
            losses = run.pooled.losses[self.change.cell, metric.name]
            shown = (row.as_shown(run.config.margin) for row in losses)
            # The question's own metric comes before the grade on the same prompts.
            self.worse_on = max(
                shown, key=lambda r: (r.metric == metric.name, r.loss), default=None
            )
        self.tone = tone_of(self.worse_on or self.change)

    @property
    def loss(self) -> float:
        """Points lost against the baseline, or for a lone model, against a perfect score."""
        row = self.worse_on or self.change or (self.score if self.score == self.baseline else None)
        return row.loss if row else 0.0

    @property
    def order(self) -> tuple[int, float]:
        """A key that sorts the least favourable finding first, and within it the largest loss."""
        return TONES.index(self.tone), -self.loss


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
        return min(self.leads, key=lambda reading: reading.tone != WORSE, default=None)

    @property
    def ranking(self) -> list[str]:
        """Those that got worse on the first question, by their loss; then on the next; the rest."""

        def key(model: str) -> tuple[int, float]:
            own = [self.of(model, metric) for metric in self.questions]
            worse = ((n, -each.loss) for n, each in enumerate(own) if each.tone == WORSE)
            return next(worse, (len(own), -own[0].loss if own else 0))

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

    def first_fall(self, series: str, metric: Metric) -> int | None:
        """The first step that is worse than the baseline, under any condition."""
        steps = self.series[series].items()
        return next((step for model, step in steps if self.of(model, metric).tone == WORSE), None)
