"""A rate, or a difference of two, from a judge's verdicts on all prompts and labels on a few.

This is prediction-powered inference, with the labelled prompts among the judged ones:

    w · (the judge's rate) + mean over the labelled prompts of (label - w · judge)

It is unbiased for any weight w and any judge. With w = 0 it is the labels' own rate.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refusal_ray.stats.columns import Span
from refusal_ray.stats.intervals import TAIL, Z, bootstrap_quantile, mean
from refusal_ray.stats.metrics import LEAST, MOST, Floats

WEIGHTS = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class Labelled:
    """Each array has a value from 0 to 100 for every prompt, or NaN if it has no label."""

    judged: Floats
    """The judge's rate over all of a prompt's trials."""
    label: Floats
    judge: Floats
    """The judge's rate over the labelled trials alone."""


@dataclass(frozen=True)
class Evidence:
    """One model's labels: without sampled trials that stay unknown, and with them at 0 and 100."""

    seen: Labelled
    least: Labelled
    most: Labelled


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


def corrected(models: Sequence[Evidence]) -> Corrected:
    """One model's rate, or a model's minus a baseline's, which comes first.

    Both are over the same prompts, and need not have labels on the same ones. The weight is the
    one that gives the narrowest interval, before it is cut to the scale.
    """
    terms = list(zip((-1, 1)[-len(models) :], models, strict=True))
    floor = LEAST - MOST if models[1:] else LEAST
    seen = [(sign, evidence.seen) for sign, evidence in terms]
    spans = {weight: _span(seen, weight) for weight in WEIGHTS.tolist()}
    weight = min(spans, key=lambda w: round(spans[w].high - spans[w].low, 9))
    estimate, low, high = spans[weight]
    least = _span([(sign, e.least if sign > 0 else e.most) for sign, e in terms], weight)
    most = _span([(sign, e.most if sign > 0 else e.least) for sign, e in terms], weight)
    limits = min(low, least.low, estimate), max(high, most.high, estimate)
    figures = [estimate, *limits, least.estimate, most.estimate]
    estimate, low, high, lowest, highest = np.clip(figures, floor, MOST).tolist()
    rates = np.clip([_span([(1, each.seen)], weight).estimate for each in models], LEAST, MOST)
    return Corrected(estimate, low, high, lowest, highest, rates.tolist())


def _span(terms: Sequence[tuple[int, Labelled]], weight: float) -> Span:
    """The usual interval for a mean over prompts, applied to each prompt's pull on the estimate.

    A labelled prompt pulls through both terms of the formula at once, which is their covariance.
    Each limit gets a labelled pseudo-prompt at its own end of the scale, on which the judge errs:
    for a rate it says the opposite, and for a difference it sees none.
    """
    estimate, pulls, ends = 0.0, np.zeros(len(terms[0][1].judged)), np.zeros(2)
    for sign, model in terms:
        has_label = ~np.isnan(model.label)
        errors = model.label - weight * model.judge
        rate, error = mean(model.judged), mean(errors[has_label])
        stands_for = (len(pulls) + 1) / (np.count_nonzero(has_label) + 1)
        estimate += sign * (weight * rate + error)
        pulls += sign * weight * (model.judged - rate)
        pulls += sign * stands_for * np.where(has_label, errors - error, 0.0)
        label = np.array([0.0, 100.0])[::sign]
        judge = 100 - label if len(terms) == 1 else 50.0
        ends += sign * (weight * (judge - rate) + stands_for * (label - weight * judge - error))
    pulls.sort()
    low = bootstrap_quantile(np.append(pulls, ends[0]), TAIL)
    high = bootstrap_quantile(np.append(pulls, ends[1]), 1 - TAIL)
    return Span(estimate, estimate + low, estimate + high)
