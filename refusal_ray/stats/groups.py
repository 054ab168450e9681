"""Trials gathered into prompts, and prompts into the groups that are scored together."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from refusal_ray.errors import UsageError
from refusal_ray.schema import INTENTS
from refusal_ray.stats.columns import CONDITION, DESCRIPTION
from refusal_ray.stats.tallies import PROMPT_KEY, SUMS, summed, tally

Prompts = NDArray[np.void]
"""One record a prompt, with `SUMS` and codes for `prompt_id` and `DESCRIPTION`."""

Codes = NDArray[np.int32]
"""Places in a column's sorted values, and `NULL`."""

NULL = -1

_RECORD = np.dtype(
    [(name, np.int32) for name in ("prompt_id", *DESCRIPTION)] + [(name, np.int64) for name in SUMS]
)


@dataclass(frozen=True)
class Group:
    """One model on one benchmark under one condition."""

    keys: dict[str, Any]
    """The values of `CONDITION` and the judge."""
    prompts: Prompts
    """In order of id."""
    values: dict[str, list[Any]]
    """For each column, what its codes stand for. The last entry is None, for `NULL`."""


def gather(trials: pa.Table) -> list[Group]:
    """Sorted groups, less the prompts of unknown intent. Refuses rows that cannot be pooled."""
    sums = tally(trials).filter(pc.field("intent").isin(INTENTS[: INTENTS.index("unknown")]))
    if not len(sums):
        return []
    _refuse_duplicates(sums)
    prompts = _pooled(sums, PROMPT_KEY, DESCRIPTION, SUMS)
    del sums  # It can take hundreds of megabytes.
    records, values = np.empty(len(prompts), _RECORD), {}
    for name in SUMS:
        records[name] = prompts[name]
    for name in ("prompt_id", *DESCRIPTION):
        known = pa.array(INTENTS) if name == "intent" else prompts[name].unique().drop_null().sort()
        records[name] = pc.index_in(prompts[name], known).fill_null(NULL)
        values[name] = [*known.to_pylist(), None]

    counted = prompts.append_column("size", pa.repeat(1, len(prompts)))
    cells = _pooled(counted, CONDITION, ["judge"], ["size"])
    parts = np.split(records, np.cumsum(cells["size"])[:-1])
    keys = cells.drop_columns("size").to_pylist()
    return [Group(key, _distinct(part), values) for key, part in zip(keys, parts, strict=True)]


def _pooled(
    rows: pa.Table, keys: Sequence[str], alike: Sequence[str], added: Sequence[str]
) -> pa.Table:
    """A row for each key, in order. Its rows must agree on `alike`, or be null there."""
    found = rows.group_by(keys, use_threads=False).aggregate(
        [*product(alike, ("min", "max")), *product(added, ["sum"])]
    )
    found = found.sort_by([(key, "ascending") for key in keys])
    for name in alike:
        clashes = found.filter(pc.field(f"{name}_min") != pc.field(f"{name}_max"))
        if len(clashes):
            (row,) = clashes[:1].to_pylist()
            raise UsageError(
                f"Trials of {describe({key: row[key] for key in keys})} disagree on `{name}` "
                f"({row[f'{name}_min']!r} and {row[f'{name}_max']!r}), so they cannot be pooled. "
                "Score them apart, or give each set its own model name."
            )
    names = {f"{name}_min": name for name in alike} | {f"{name}_sum": name for name in added}
    return found.select([*keys, *names]).rename_columns(names)


def _refuse_duplicates(sums: pa.Table) -> None:
    keys = (*PROMPT_KEY, "block")
    blocks = summed(sums.select([*keys, "seen", "trials"]), keys)
    repeated = blocks.filter(np.bitwise_count(blocks["seen"]) != blocks["trials"].to_numpy())
    if len(repeated):
        raise UsageError(
            f"A trial of {describe(repeated.select(PROMPT_KEY)[:1].to_pylist()[0])} appears more "
            "than once, and would be counted twice. Drop the copies, or give each run its own "
            "model name."
        )


def _distinct(prompts: Prompts) -> Prompts:
    """A prompt is its text, so those with one digest are pooled under the first of their ids."""
    digests = prompts["prompt_digest"]
    texts = np.where(digests == NULL, NULL - prompts["prompt_id"], digests)
    _, first, text = np.unique(texts, return_index=True, return_inverse=True)
    if len(first) == len(prompts):
        return prompts
    pooled = prompts[first]
    for name in SUMS:
        pooled[name] = np.bincount(text, prompts[name])
    return pooled[np.argsort(first)]


def describe(keys: dict[str, Any]) -> str:
    """Keys as an error message shows them."""
    return ", ".join(f"{name} {value!r}" for name, value in keys.items())
