"""Whether two runs' scores differ by more than sampling noise."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.arrow import with_columns
from refusal_ray.stats.columns import CELL
from refusal_ray.stats.comparisons import compare
from refusal_ray.stats.intervals import TAIL, Z

_KEY = (*CELL, "metric")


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
    """Match each whole-benchmark score of two tables of trials on the same prompts.

    The threshold is Bonferroni's, so a faithful repeat is flagged at most one time in 20. With
    one trial a prompt there is no trial interval, and the paired test over prompts decides.
    """
    models = pc.unique(original["model"]).sort().to_pylist()
    rows = [row | {"model": m} for m in models for row in _paired(original, repeated, m)]
    tail = TAIL / (len(rows) or 1)
    return [
        ScoreMatch(
            **{name: row[name] for name in _KEY},
            original=row["baseline_estimate"],
            repeated=row["estimate"],
            beyond_noise=_is_beyond_noise(row, tail),
        )
        for row in rows
    ]


def _is_beyond_noise(row: dict[str, Any], tail: float) -> bool:
    if row["trial_low"] is None:
        return bool(row["p_value"] < 2 * tail)
    # The wider side, since the interval is clipped to the scale.
    half = max(row["difference"] - row["trial_low"], row["trial_high"] - row["difference"])
    standard_error = half / Z
    return bool(abs(row["difference"]) > NormalDist().inv_cdf(1 - tail) * standard_error)


def _paired(original: pa.Table, repeated: pa.Table, model: str) -> list[dict[str, Any]]:
    """Compare the two runs of a model as two models. A changed judge is allowed, as a variation."""
    sides = []
    for name, trials in (("original", original), ("repeated", repeated)):
        rows = trials.filter(pc.field("model") == model)
        names = {"model": pa.repeat(name, len(rows)), "judge": pa.repeat("either", len(rows))}
        sides.append(with_columns(rows, names))
    found = compare(pa.concat_tables(sides), "original").to_pylist()
    return [row for row in found if row["category"] is None and row["estimate"] is not None]
