"""Drift: KL(baseline ‖ model) in nats a token, from each model's likeliest tokens."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.schema import Likeliest, schema_of
from refusal_ray.stats.intervals import TAIL, Interval, bootstrap_quantile, mean
from refusal_ray.stats.metrics import Floats
from refusal_ray.stats.significance import ALPHA, sign_flip_p

NOISE = 0.001
"""bfloat16 is about this far from float32, so no smaller drift or gap means anything."""

_LEAST_LOGPROB = -100.0
"""It stands for minus infinity too, which would make one token's drift the whole figure."""
_LEAST_REST = 1e-7
"""What is left of 1 after a sum of float32 is known no better."""


@dataclass(frozen=True, kw_only=True)
class DriftRow:
    model: str
    baseline: str
    """The model that it is compared with."""
    kl: float
    """KL(baseline ‖ model) in nats a token: the mean of the texts' means."""
    low: float
    """Lower 95% limit for texts like these."""
    high: float
    """Upper 95% limit."""
    median: float
    """The median text's."""
    first_token: float
    """The mean at the first token of each answer."""
    prompts: int
    """The texts that both models read."""


DRIFT = schema_of(DriftRow)


class ByText(NamedTuple):
    """A model's drift on each text."""

    kl: Floats
    first_token: Floats

    def row(self, model: str, baseline: str) -> DriftRow:
        low, high = interval(self.kl)
        return DriftRow(
            model=model,
            baseline=baseline,
            kl=mean(self.kl),
            low=low,
            high=high,
            median=float(np.median(self.kl)),
            first_token=mean(self.first_token),
            prompts=len(self.kl),
        )


def by_text(baseline: Iterable[Likeliest], model: Iterable[Likeliest]) -> ByText:
    """Both go through the same texts, of which only one is held at a time."""
    found = [(kl.mean(), kl[0]) for kl in map(by_token, baseline, model)]
    return ByText(*np.array(found).T)


def by_token(baseline: Likeliest, model: Likeliest) -> Floats:
    """Σ p·log(p/q) at each position, over a cell for each of the baseline's tokens and one more.

    The last cell is for all other tokens. Where the model does not list a cell's token, q is a
    guess: that cell's share, by p, of what the model leaves unlisted, and no more than its least
    listed token. If a guess is too high for the token that was read, all there shrink alike.
    """
    p, known = (np.exp(m.logprobs.clip(_LEAST_LOGPROB), dtype=float) for m in (baseline, model))
    p, read, listed = p[:, 1:], known[:, :1], known[:, 1:]
    at = pc.index_in(_keys(baseline), _keys(model))
    is_guessed = np.asarray(at.is_null()).reshape(p.shape)
    share = p / (p.sum(axis=1, where=is_guessed, keepdims=True) + _rest(p))
    q = np.minimum(share * _rest(listed), listed.min(axis=1, keepdims=True))
    is_checked = is_guessed & (baseline.tokens[:, 1:] == baseline.tokens[:, :1])
    q *= (read / q).min(axis=1, where=is_checked, initial=1, keepdims=True)
    q[~is_guessed] = listed.ravel()[at.drop_null()]
    p, q = np.hstack([p, _rest(p)]), np.hstack([q, _rest(q)])
    return np.asarray((p * np.log(p / q)).sum(axis=1).clip(0))


def _keys(found: Likeliest) -> pa.Array:
    """One number for each position and listed token."""
    return pa.array((np.arange(len(found.tokens))[:, None] << 32 | found.tokens[:, 1:]).ravel())


def _rest(cells: Floats) -> Floats:
    return np.asarray(1 - cells.sum(axis=1, keepdims=True)).clip(_LEAST_REST)


def interval(values: Floats) -> Interval:
    """The Bayesian bootstrap of the mean, with one imaginary text for each limit.

    Drift has no ceiling and a heavy tail. So the upper limit's text has twice the largest value,
    and below 100 texts, which show less of the tail, 20/√n times as much.
    """
    ordered = np.sort(values)
    unseen = ordered[-1] * max(2, 20 / math.sqrt(len(values)))
    low = bootstrap_quantile(np.append(ordered, 0), TAIL)
    high = bootstrap_quantile(np.append(ordered, unseen), 1 - TAIL)
    return min(max(low, 0), mean(values)), max(high, mean(values))


def differ(first: ByText, second: ByText) -> bool:
    """Whether two models' drifts can be told apart, text by text."""
    gaps = first.kl - second.kl
    return abs(mean(gaps)) >= NOISE and sign_flip_p(gaps) < ALPHA
