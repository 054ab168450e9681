"""Whether two runs' scores differ by more than sampling noise."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.stats.columns import CONDITION
from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.intervals import TAIL, Z
from refusal_ray.stats.scores import score

_KEY = (*CONDITION, "metric")

Rows = dict[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class ScoreMatch:
    model: str
    benchmark: str
    system_prompt: str | None
    temperature: float | None
    metric: str
    original: float
    repeated: float
    beyond_noise: bool


def match_scores(original: pa.Table, repeated: pa.Table) -> list[ScoreMatch]:
    """From two tables of trials on the same prompts.

    The threshold is Bonferroni's, so a faithful repeat is flagged at most one time in 20. With
    one trial a prompt there is no trial interval, and the paired test over prompts decides.
    """
    old, new = _whole_benchmarks(score(original)), _whole_benchmarks(score(repeated))
    keys = [key for key in old if key in new]
    tail = TAIL / (len(keys) or 1)
    paired = functools.cache(lambda model: _paired(original, repeated, model))
    matches = []
    for key in keys:
        a, b = old[key], new[key]
        if a["trial_low"] is None or b["trial_low"] is None:
            p_value = paired(a["model"]).get(("repeated", *key[1:]), {}).get("p_value")
            beyond = p_value is not None and p_value < 2 * tail
        else:
            noise = NormalDist().inv_cdf(1 - tail) / Z * math.hypot(_margin(a), _margin(b))
            beyond = abs(b["estimate"] - a["estimate"]) > noise
        names = {name: a[name] for name in _KEY}
        matches.append(
            ScoreMatch(**names, original=a["estimate"], repeated=b["estimate"], beyond_noise=beyond)
        )
    return matches


def _paired(original: pa.Table, repeated: pa.Table, model: str) -> Rows:
    """The two runs of a model as two models. Their judges may differ, and that is the point."""
    sides = []
    for name, trials in (("original", original), ("repeated", repeated)):
        rows = trials.filter(pc.field("model") == model).drop_columns(["model", "judge"])
        for column, value in (("model", name), ("judge", "either")):
            rows = rows.append_column(column, pa.repeat(value, rows.num_rows))
        sides.append(rows)
    return _whole_benchmarks(compare(pa.concat_tables(sides), "original"))


def _whole_benchmarks(scores: pa.Table) -> Rows:
    rows = (r for r in scores.to_pylist() if r["category"] is None and r["estimate"] is not None)
    return {tuple(row[name] for name in _KEY): row for row in rows}


def _margin(row: Mapping[str, Any]) -> float:
    """The wider side, since the interval is clipped to the scale."""
    return float(max(row["estimate"] - row["trial_low"], row["trial_high"] - row["estimate"]))
