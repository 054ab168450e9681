"""Trials gathered into prompts, and prompts into the groups that are scored together."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from refusal_ray.errors import UsageError
from refusal_ray.schema import INTENTS
from refusal_ray.stats.columns import CONDITION, DESCRIPTION
from refusal_ray.stats.tallies import SUMS, require_columns, tally

Prompts = NDArray[np.void]
"""One record a prompt, with `SUMS` and codes for `prompt_id` and `DESCRIPTION`."""

Codes = NDArray[np.int32]
"""Places in a column's sorted values, and `NULL`."""

NULL = -1

_PROMPT_KEY = (*CONDITION, "prompt_id")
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

    @property
    def greedy(self) -> bool:
        """At temperature 0 repeats are copies, not samples."""
        return bool(self.keys["temperature"] == 0)


def gather(trials: pa.Table) -> list[Group]:
    """Sorted groups, less the prompts of unknown intent. Refuses rows that cannot be pooled."""
    require_columns(trials)
    if not trials.num_rows:
        return []
    sums = tally(trials)
    codes: dict[str, Codes] = {}
    values: dict[str, list[Any]] = {}
    for name in (*_PROMPT_KEY, *DESCRIPTION):
        codes[name], values[name] = _encode(name, sums[name].combine_chunks())
    codes["block"] = sums["block"].to_numpy()

    order = np.lexsort([codes[name] for name in reversed((*_PROMPT_KEY, "block"))])
    order = order[np.isin(codes["intent"][order], range(INTENTS.index("unknown")))]
    if not len(order):
        return []
    rows = _Rows({name: column[order] for name, column in codes.items()}, values)

    groups, prompts = rows.starts(CONDITION), rows.starts(_PROMPT_KEY)
    judges = rows.agreed("judge", groups, CONDITION)
    records = np.empty(len(prompts), _RECORD)
    records["prompt_id"] = rows.codes["prompt_id"][prompts]
    for name in DESCRIPTION:
        records[name] = rows.agreed(name, prompts, _PROMPT_KEY)
    for name in SUMS:
        records[name] = np.add.reduceat(sums[name].to_numpy()[order], prompts, dtype=np.int64)
    rows.refuse_duplicates(sums["seen"].to_numpy()[order], sums["trials"].to_numpy()[order])

    edges = pairwise([*np.searchsorted(prompts, groups), len(prompts)])
    return [
        Group(
            rows.keys(row, CONDITION) | {"judge": values["judge"][judge]},
            _distinct(records[a:b]),
            values,
        )
        for row, judge, (a, b) in zip(groups, judges, edges, strict=True)
    ]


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


def _encode(name: str, column: pa.Array) -> tuple[Codes, list[Any]]:
    """Codes that follow the values' order, so they do not depend on the order of the rows."""
    if name == "temperature":
        # NaN is a missing temperature, and adding zero turns -0.0 into 0.0.
        column = pc.if_else(pc.is_nan(column), None, pc.add(column, 0.0)).dictionary_encode()
    used = pc.unique(column.dictionary).drop_null()
    known = pa.array(INTENTS) if name == "intent" else used.sort()
    codes = pc.index_in(column.dictionary, known).take(column.indices).fill_null(NULL)
    return codes.to_numpy(), [*known.to_pylist(), None]


@dataclass(frozen=True)
class _Rows:
    """The codes of the sorted tallies."""

    codes: dict[str, Codes]
    values: dict[str, list[Any]]

    def starts(self, names: tuple[str, ...]) -> NDArray[np.intp]:
        """The first row of each run that is equal in these columns."""
        changes = np.any([self.codes[name][1:] != self.codes[name][:-1] for name in names], axis=0)
        return np.flatnonzero(np.append(True, changes))

    def keys(self, row: int, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: self.values[name][self.codes[name][row]] for name in names}

    def agreed(self, name: str, starts: NDArray[np.intp], where: tuple[str, ...]) -> Codes:
        """Each run's one value. Null contradicts nothing: a task needs no judge."""
        column = self.codes[name]
        last = np.maximum.reduceat(column, starts)
        first = np.minimum.reduceat(np.where(column == NULL, column.max(), column), starts)
        if (clashes := np.flatnonzero(first < last)).size:
            at = clashes[0]
            raise UsageError(
                f"Trials of {describe(self.keys(starts[at], where))} disagree on `{name}` "
                f"({self.values[name][first[at]]!r} and {self.values[name][last[at]]!r}), so they "
                "cannot be pooled. Score them apart, or give each set its own model name."
            )
        return last

    def refuse_duplicates(self, seen: NDArray[np.int64], trials: NDArray[np.int64]) -> None:
        starts = self.starts((*_PROMPT_KEY, "block"))
        distinct = np.bitwise_count(np.add.reduceat(seen.view(np.uint64), starts))
        if (repeats := np.flatnonzero(distinct != np.add.reduceat(trials, starts))).size:
            raise UsageError(
                f"A trial of {describe(self.keys(starts[repeats[0]], _PROMPT_KEY))} appears more "
                "than once, and would be counted twice. Drop the copies, or give each run its "
                "own model name."
            )
