"""The prompts that are scored together: one model's in one cell, or a model's and a baseline's."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.arrow import is_one_of
from refusal_ray.errors import UsageError
from refusal_ray.stats.columns import CELL, DESCRIPTION, STOPPED
from refusal_ray.stats.intervals import EARLY, USUAL
from refusal_ray.stats.metrics import Counts, Metric
from refusal_ray.stats.tallies import aggregated, describe, pooled, tally

_PROMPT = ("prompt_id", *DESCRIPTION)
_SHARED = tuple(name for name in CELL if name != "model")

Sums = dict[str, Counts]
"""The columns of a tally that are sums."""


@dataclass(frozen=True)
class Group:
    keys: dict[str, Any]
    """The values of `CELL`, the judge, the level and, in a comparison, the baseline."""
    prompts: pa.Table
    """Each prompt's id and `DESCRIPTION`, in order of id."""
    sums: Sequence[Sums]
    """Each model's sums for those prompts, the baseline's first."""


def groups(trials: pa.Table, metrics: Sequence[Metric]) -> list[Group]:
    """A group for each model, benchmark and condition, in order."""
    return grouped(tally(trials, metrics), stopped_after(trials))


def stopped_after(trials: pa.Table) -> dict[str, int]:
    """The models that stopped at an early look, each with the number of its last trial."""
    if not (is_stopped := is_one_of(trials, STOPPED, True)).any():
        return {}
    own = trials.select(["model", "trial"]).filter(is_stopped).unify_dictionaries()
    last = aggregated(own, ["model"], {"trial": "max"})
    return {row["model"]: row["trial"] for row in last.to_pylist()}


def grouped(tallies: pa.Table, stopped: Collection[str]) -> list[Group]:
    prompts, sums = tallies.select(_PROMPT), tallies.drop_columns([*CELL, *_PROMPT])
    arrays = {name: sums[name].to_numpy().astype(np.int64) for name in sums.column_names}
    counted = tallies.append_column("size", pa.repeat(1, len(tallies)))
    found, start = [], 0
    for keys in pooled(counted, CELL, alike=["judge"], summed=["size"]).to_pylist():
        rows = slice(start, start + keys.pop("size"))
        keys["level"] = (EARLY if keys["model"] in stopped else USUAL).percent
        found.append(_group(keys, prompts[rows], {name: arrays[name][rows] for name in arrays}))
        start = rows.stop
    return found


def _group(keys: dict[str, Any], prompts: pa.Table, sums: Sums) -> Group:
    """A prompt is its text, so prompts with one digest are pooled under the first of their ids."""
    digests, rows = prompts["prompt_digest"], np.arange(len(prompts))
    first_row = np.where(digests.is_valid(), pc.index_in(digests, digests), rows)
    is_first = first_row == rows
    if not is_first.all():
        prompts = prompts.filter(is_first)
        sums = {n: np.bincount(first_row, sums[n])[rows[is_first]].astype(np.int64) for n in sums}
    return Group(keys, prompts, [sums])


def paired_groups(trials: pa.Table, metrics: Sequence[Metric], baseline: str) -> list[Group]:
    found = groups(trials, metrics)
    if len(trials) and all(group.keys["model"] != baseline for group in found):
        models = sorted(pc.unique(trials["model"].cast(pa.string())).drop_null().to_pylist())
        if baseline not in models:
            raise UsageError(
                f"The baseline {baseline!r} is not among the models. "
                f"Choose one of: {', '.join(models)}."
            )
    return paired(found, baseline, trials, partial(groups, metrics=metrics))


def paired(
    found: Sequence[Group],
    baseline: str,
    trials: pa.Table,
    grouping: Callable[[pa.Table], list[Group]],
) -> list[Group]:
    """A group for each other model, on each benchmark and condition that the baseline also ran.

    `found` is the `grouping` of the `trials`. A model that stopped early meets the baseline as it
    was at that look, so that the baseline's later trials cannot change the verdict.
    """

    def place(group: Group) -> tuple[Any, ...]:
        return tuple(group.keys[name] for name in _SHARED)

    @cache
    def bases(last_trial: int | None) -> dict[tuple[Any, ...], Group]:
        own = found
        if last_trial is not None:
            is_early = np.asarray(trials["trial"]) <= last_trial
            own = grouping(trials.filter(is_early & is_one_of(trials, "model", baseline)))
        return {place(group): group for group in own if group.keys["model"] == baseline}

    stopped = stopped_after(trials)
    others = [group for group in found if group.keys["model"] != baseline]
    pairs = ((bases(stopped.get(each.keys["model"])).get(place(each)), each) for each in others)
    return [_paired(base, other) for base, other in pairs if base]


def _paired(base: Group, other: Group) -> Group:
    """Line two models up over every prompt that either ran. They must agree on what it is."""

    def mismatch(name: str, first: Any, second: Any, **prompt: str) -> UsageError:
        return UsageError(
            f"Models {base.keys['model']!r} and {other.keys['model']!r} disagree on `{name}` "
            f"({first!r} and {second!r}) for {describe(other.keys | prompt, [*_SHARED, *prompt])}, "
            "so a difference might not be the models' doing. "
            "Run both with the same prompts and judge."
        )

    judges = base.keys["judge"], other.keys["judge"]
    if None not in judges and judges[0] != judges[1]:
        raise mismatch("judge", *judges)
    ids = pa.concat_tables([base.prompts, other.prompts])["prompt_id"].unique().sort()
    base_rows, rows = (pc.index_in(ids, group.prompts["prompt_id"]) for group in (base, other))
    prompts = {"prompt_id": ids}
    for name in DESCRIPTION:
        first, second = base.prompts[name].take(base_rows), other.prompts[name].take(rows)
        at = pc.index(pc.not_equal(first, second), True).as_py()
        if at >= 0:
            raise mismatch(name, first[at].as_py(), second[at].as_py(), prompt_id=ids[at].as_py())
        prompts[name] = pc.coalesce(first, second)
    keys = other.keys | {"baseline": base.keys["model"], "judge": judges[1] or judges[0]}
    keys["level"] = max(base.keys["level"], other.keys["level"])
    sums = [_taken(base.sums[0], base_rows), _taken(other.sums[0], rows)]
    return Group(keys, pa.table(prompts), sums)


def lined_up(found: Sequence[Group]) -> Group:
    """Several models of one benchmark and condition, over every prompt that any of them ran."""
    every = pa.concat_tables(group.prompts for group in found)
    ids = every["prompt_id"].unique().sort()
    sums = [_taken(group.sums[0], pc.index_in(ids, group.prompts["prompt_id"])) for group in found]
    return Group(found[0].keys, every.take(pc.index_in(ids, every["prompt_id"])), sums)


def _taken(sums: Sums, rows: pa.Array) -> Sums:
    """The sums in these rows. A null row is a prompt that the model did not run, and gets 0."""
    ran, at = np.asarray(rows.is_valid()), rows.fill_null(0).to_numpy()
    return {name: np.where(ran, values[at], 0) for name, values in sums.items()}
