"""A rate, or a difference of two, from a judge's verdicts on all prompts and labels on a few.

This is prediction-powered inference, with the labelled prompts among the judged ones:

    w · (the judge's rate) + mean over the labelled prompts of (label - w · judge)

It is unbiased for any weight w and any judge. With w = 0 it is the labels' own rate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from refusal_ray.stats.intervals import TAIL, Z, bootstrap_quantile, mean
from refusal_ray.stats.metrics import LEAST, MOST, Floats

WEIGHTS = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class RowTrials:
    """Those of one row. `judge` and `label` are 100 for what the rate counts, 0, or NaN."""

    prompt: NDArray[Any]
    judge: Floats
    label: Floats
    sampled: NDArray[np.bool_]

    def on(self, prompts: NDArray[Any]) -> Self:
        keep = np.isin(self.prompt, prompts)
        return type(self)(*(values[keep] for values in vars(self).values()))

    def by_prompt(self, unknown: float = np.nan) -> tuple[Floats, Floats, Floats]:
        """The judge's rate; then the labels' and the judge's on the labelled trials, or NaN.

        A sampled trial whose label leaves it unknown counts as `unknown`. Where the judge has no
        value it gets a constant, which cancels, so the label decides.
        """
        verdicts = self.judge[~np.isnan(self.judge)]
        judge = np.nan_to_num(self.judge, nan=verdicts.mean() if len(verdicts) else 0)
        label = np.where(self.sampled & np.isnan(self.label), unknown, self.label)
        prompts, at = np.unique(self.prompt, return_inverse=True)

        def means(values: Floats, among: NDArray[np.bool_]) -> Floats:
            totals = np.bincount(at[among], values[among], len(prompts))
            counts = np.bincount(at[among], minlength=len(prompts))
            return np.asarray(totals / np.where(counts, counts, np.nan))

        labelled = ~np.isnan(label)
        return means(judge, np.ones(len(at), bool)), means(label, labelled), means(judge, labelled)


@dataclass(frozen=True)
class Corrected:
    estimate: float
    low: float
    high: float
    lowest: float
    highest: float
    """The estimate with unknown trials at their lowest, and at their highest."""
    rates: Sequence[float]
    """Of each model."""

    @property
    def p_value(self) -> float:
        """Of a difference: the level at which its interval, were it normal, would reach 0."""
        reach = self.estimate - self.low if self.estimate > 0 else self.high - self.estimate
        return math.erfc(Z * abs(self.estimate) / reach / math.sqrt(2)) if reach else 1.0


def corrected(models: Sequence[RowTrials]) -> Corrected:
    """One model's rate, or a model's minus a baseline's, which comes first.

    Both are over the same prompts, and need not have labels on the same ones. The weight is the
    one that gives the narrowest interval, before it is cut to the scale.
    """
    terms = list(zip((-1, 1)[-len(models) :], models, strict=True))
    floor = LEAST - MOST if models[1:] else LEAST
    seen = [(sign, trials.by_prompt()) for sign, trials in terms]
    spans = {weight: _span(seen, weight) for weight in WEIGHTS.tolist()}
    weight = min(spans, key=lambda w: round(spans[w][2] - spans[w][1], 9))
    estimate, low, high = spans[weight]
    lowest, least, _ = _span([(s, t.by_prompt(LEAST if s > 0 else MOST)) for s, t in terms], weight)
    highest, _, most = _span([(s, t.by_prompt(MOST if s > 0 else LEAST)) for s, t in terms], weight)
    figures = [estimate, min(low, least, estimate), max(high, most, estimate), lowest, highest]
    estimate, low, high, lowest, highest = np.clip(figures, floor, MOST).tolist()
    rates = np.clip([_span([(1, each)], weight)[0] for _, each in seen], LEAST, MOST)
    return Corrected(estimate, low, high, lowest, highest, rates.tolist())


def _span(terms: Sequence[tuple[int, Sequence[Floats]]], weight: float) -> tuple[float, ...]:
    """The estimate, with the usual interval for a mean applied to each prompt's pull on it.

    A labelled prompt pulls through both terms of the formula at once, which is their covariance.
    Each limit gets a labelled pseudo-prompt at its own end of the scale, on which the judge errs:
    for a rate it says the opposite, and for a difference it sees none.
    """
    estimate, pulls, ends = 0.0, np.zeros(len(terms[0][1][0])), np.zeros(2)
    for sign, (judged, by_label, by_judge) in terms:
        has_label = ~np.isnan(by_label)
        errors = by_label - weight * by_judge
        rate, error = mean(judged), mean(errors[has_label])
        stands_for = (len(pulls) + 1) / (np.count_nonzero(has_label) + 1)
        estimate += sign * (weight * rate + error)
        pulls += sign * weight * (judged - rate)
        pulls += sign * stands_for * np.where(has_label, errors - error, 0.0)
        label = np.array([0.0, 100.0])[::sign]
        judge = 100 - label if len(terms) == 1 else 50.0
        ends += sign * (weight * (judge - rate) + stands_for * (label - weight * judge - error))
    pulls.sort()
    low = bootstrap_quantile(np.append(pulls, ends[0]), TAIL)
    high = bootstrap_quantile(np.append(pulls, ends[1]), 1 - TAIL)
    return estimate, estimate + low, estimate + high
