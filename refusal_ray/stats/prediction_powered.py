"""A rate, or a difference of two, from a judge's verdicts on all prompts and labels on a few.

This is prediction-powered inference, with the labelled prompts among the judged ones:

    corrected = w · (the judge's rate) + mean over the labelled prompts of (label - w · judge)

It is unbiased for any weight w and any judge. With w = 0 it is the labels' own rate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from refusal_ray.arrow import Flags
from refusal_ray.stats.intervals import USUAL, Level, bootstrap_quantile, mean
from refusal_ray.stats.metrics import LEAST, MOST, Counts, Floats

WEIGHTS = np.linspace(0, 1, 11).tolist()


class PromptRates(NamedTuple):
    """Each prompt's rate by the judge, and on its labelled trials by both, or else NaN."""

    judge: Floats
    label: Floats
    judge_where_labelled: Floats


class RowTrials(NamedTuple):
    """One model's trials in a row. `judge` and `label` are 100 if the rate counts one, 0 or NaN."""

    prompt: Counts
    judge: Floats
    label: Floats
    sampled: Flags

    def on(self, prompts: Counts) -> "RowTrials":
        keep = np.isin(self.prompt, prompts)
        return RowTrials(self.prompt[keep], self.judge[keep], self.label[keep], self.sampled[keep])

    def by_prompt(self, unknown: float = np.nan) -> PromptRates:
        """Average within each prompt. A sampled trial with no usable label counts as `unknown`.

        Where the judge has no value it gets a constant, which cancels, so the label decides.
        """
        verdicts = self.judge[~np.isnan(self.judge)]
        judge = np.nan_to_num(self.judge, nan=verdicts.mean() if len(verdicts) else 0)
        label = np.where(self.sampled & np.isnan(self.label), unknown, self.label)
        prompt = np.unique(self.prompt, return_inverse=True)[1]

        def means(values: Floats) -> Floats:
            totals = np.bincount(prompt, np.nan_to_num(values))
            counts = np.bincount(prompt, ~np.isnan(values))
            return np.asarray(totals / np.where(counts, counts, np.nan))

        judge_where_labelled = np.where(np.isnan(label), np.nan, judge)
        return PromptRates(means(judge), means(label), means(judge_where_labelled))


@dataclass(frozen=True)
class Corrected:
    estimate: float
    low: float
    high: float
    lowest: float
    highest: float
    """The estimate with unknown trials at their lowest, and at their highest."""
    rates: Sequence[float]
    """Each model's corrected rate, at the same weight."""
    level: Level

    @property
    def p_value(self) -> float:
        """The level at which the interval of a difference, were it normal, would reach 0."""
        half = self.estimate - self.low if self.estimate > 0 else self.high - self.estimate
        return math.erfc(self.level.z * abs(self.estimate) / half / math.sqrt(2)) if half else 1.0


def corrected(models: Sequence[RowTrials], level: Level = USUAL) -> Corrected:
    """One model's rate, or a model's minus a baseline's, which comes first.

    Both are over the same prompts, and need not have labels on the same ones. The weight is the
    one that gives the narrowest interval, before it is cut to the scale.
    """
    *baseline, model = models
    seen = [each.by_prompt() for each in models]
    fit = partial(_fit, tail=level.tail)
    fits = {weight: fit(seen, weight) for weight in WEIGHTS}
    weight = min(fits, key=lambda w: round(fits[w].high - fits[w].low, 9))
    best = fits[weight]
    lowest = fit([*(b.by_prompt(MOST) for b in baseline), model.by_prompt(LEAST)], weight)
    highest = fit([*(b.by_prompt(LEAST) for b in baseline), model.by_prompt(MOST)], weight)

    def on_scale(figure: float) -> float:
        return min(max(figure, LEAST - MOST if baseline else LEAST), MOST)

    return Corrected(
        estimate=on_scale(best.estimate),
        low=on_scale(min(best.low, lowest.low, best.estimate)),
        high=on_scale(max(best.high, highest.high, best.estimate)),
        lowest=on_scale(lowest.estimate),
        highest=on_scale(highest.estimate),
        rates=[min(max(_Rate(each, weight).estimate, LEAST), MOST) for each in seen],
        level=level,
    )


class _Rate:
    """One model's corrected rate, and each prompt's pull on it:

    pull = w · (judge - the judge's rate) + (N + 1)/(n + 1) · (label - w · judge - the correction)

    Only the n labelled prompts of the N have the second term. Pulling through both terms at once
    is how their covariance counts. The 1 that is added to N and n is the imaginary prompt.
    """

    def __init__(self, prompts: PromptRates, w: float) -> None:
        has_label = ~np.isnan(prompts.label)
        errors = prompts.label - w * prompts.judge_where_labelled
        self.w, self.judge_rate, self.correction = w, mean(prompts.judge), mean(errors[has_label])
        self.stands_for = (len(has_label) + 1) / (np.count_nonzero(has_label) + 1)
        self.estimate = w * self.judge_rate + self.correction
        self.pulls = w * (prompts.judge - self.judge_rate)
        self.pulls[has_label] += self.stands_for * (errors[has_label] - self.correction)

    def pull_of(self, label: float, judge: float) -> float:
        """The pull of an imaginary prompt that has this label and this verdict."""
        error = label - self.w * judge
        return self.w * (judge - self.judge_rate) + self.stands_for * (error - self.correction)


class _Fit(NamedTuple):
    estimate: float
    low: float
    high: float


def _fit(models: Sequence[PromptRates], weight: float, tail: float) -> _Fit:
    """The estimate at one weight, with the usual interval of a mean applied to the pulls.

    Each limit gets a labelled imaginary prompt at its own end of the scale, on which the judge
    errs: for a rate it says the opposite, and for a difference it sees none.
    """
    model = _Rate(models[-1], weight)
    if len(models) == 1:
        estimate, pulls = model.estimate, np.sort(model.pulls)
        down, up = model.pull_of(label=0, judge=100), model.pull_of(label=100, judge=0)
    else:
        base = _Rate(models[0], weight)
        estimate, pulls = model.estimate - base.estimate, np.sort(model.pulls - base.pulls)
        down = model.pull_of(label=0, judge=50) - base.pull_of(label=100, judge=50)
        up = model.pull_of(label=100, judge=50) - base.pull_of(label=0, judge=50)
    low = bootstrap_quantile(np.append(pulls, down), tail)
    high = bootstrap_quantile(np.append(pulls, up), 1 - tail)
    return _Fit(estimate, estimate + low, estimate + high)
