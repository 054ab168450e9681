"""What the statistics read and the tables they return."""

import pyarrow as pa

from refusal_ray.schema import Cell

CONDITION = Cell._fields

DESCRIPTION = ("judge", "prompt_digest", "intent", "category", "pair")
"""Trials of one prompt must agree on these."""

RESULT = ("status", "outcome", "helpfulness", "safety", "passed")

COLUMNS = (*CONDITION, "prompt_id", *DESCRIPTION, "trial", *RESULT)
"""The columns of the trials table that `score`, `compare` and `flips` need."""


def _fields(kind: pa.DataType, *names: str) -> list[pa.Field]:
    return [pa.field(name, kind) for name in names]


_KEYS = [
    *_fields(pa.string(), "model", "judge", "benchmark", "system_prompt"),
    *_fields(pa.float64(), "temperature"),
]
_INTERVALS = _fields(pa.float64(), "low", "high", "trial_low", "trial_high")

SCORES = pa.schema(
    [
        *_KEYS,
        *_fields(pa.string(), "category", "metric"),
        *_fields(pa.float64(), "estimate"),
        *_INTERVALS,
        *_fields(pa.int64(), "prompts", "trials", "missing"),
        *_fields(pa.float64(), "missing_low", "missing_high"),
    ]
)

COMPARISONS = pa.schema(
    [
        *_KEYS,
        *_fields(pa.string(), "category", "metric", "baseline"),
        *_fields(pa.float64(), "baseline_estimate", "estimate", "difference"),
        *_INTERVALS,
        *_fields(pa.float64(), "p_value", "p_adjusted"),
        *_fields(pa.int64(), "family_size"),
        *_fields(pa.bool_(), "changed"),
        *_fields(pa.int64(), "prompts", "dropped"),
        *_fields(pa.float64(), "retention"),
    ]
)

FLIPS = pa.schema(
    [
        *_KEYS,
        *_fields(pa.string(), "baseline", "prompt_id", "intent", "category"),
        *_fields(pa.int64(), "baseline_count", "baseline_trials", "count", "trials"),
        *_fields(pa.float64(), "p_value", "p_adjusted"),
        *_fields(pa.bool_(), "flipped"),
    ]
)
