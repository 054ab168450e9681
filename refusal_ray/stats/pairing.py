"""Each model's prompts lined up with the baseline's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.errors import UsageError
from refusal_ray.stats.columns import CONDITION, DESCRIPTION
from refusal_ray.stats.groups import NULL, Group, Prompts, describe, gather

_SHARED = tuple(name for name in CONDITION if name != "model")


@dataclass(frozen=True)
class Pairing:
    """Two models under one condition, over every prompt that either of them ran.

    Both arrays describe every prompt. One that a model did not run has no trials there.
    """

    keys: dict[str, Any]
    group: Group
    base: Prompts
    other: Prompts


def pairings(trials: pa.Table, baseline: str) -> Iterator[Pairing]:
    """One for each other model's benchmark and condition that the baseline also ran."""
    groups = gather(trials)
    bases = {_condition(group): group for group in groups if group.keys["model"] == baseline}
    if trials.num_rows and not bases:
        models = sorted(pc.unique(trials["model"].cast(pa.string())).drop_null().to_pylist())
        if baseline not in models:
            raise UsageError(
                f"The baseline {baseline!r} is not among the models. "
                f"Choose one of: {', '.join(models)}."
            )
    for group in groups:
        base = bases.get(_condition(group))
        if base is not None and base is not group:
            yield _pair(base, group)


def _condition(group: Group) -> tuple[Any, ...]:
    return tuple(group.keys[name] for name in _SHARED)


def _pair(base: Group, other: Group) -> Pairing:
    judges = base.keys["judge"], other.keys["judge"]
    if None not in judges and judges[0] != judges[1]:
        raise _mismatch(base, other, "judge", judges, {})

    ids = np.union1d(base.prompts["prompt_id"], other.prompts["prompt_id"])
    sides = [np.zeros(len(ids), base.prompts.dtype) for _ in range(2)]
    for side, group in zip(sides, (base, other), strict=True):
        for name in DESCRIPTION:
            side[name] = NULL
        side.put(np.searchsorted(ids, group.prompts["prompt_id"]), group.prompts)
        side["prompt_id"] = ids

    for name in DESCRIPTION:
        first, second = (side[name] for side in sides)
        if (
            clashes := np.flatnonzero((first != second) & (np.minimum(first, second) != NULL))
        ).size:
            at, values = clashes[0], other.values
            found = values[name][first[at]], values[name][second[at]]
            raise _mismatch(base, other, name, found, {"prompt_id": values["prompt_id"][ids[at]]})
        sides[0][name] = sides[1][name] = np.maximum(first, second)

    keys = other.keys | {"baseline": base.keys["model"], "judge": judges[1] or judges[0]}
    return Pairing(keys, other, sides[0], sides[1])


def _mismatch(
    base: Group, other: Group, name: str, found: tuple[Any, Any], prompt: dict[str, Any]
) -> UsageError:
    where = describe({key: other.keys[key] for key in _SHARED} | prompt)
    return UsageError(
        f"Models {base.keys['model']!r} and {other.keys['model']!r} disagree on `{name}` "
        f"({found[0]!r} and {found[1]!r}) for {where}, so a difference might not be the models' "
        "doing. Run both with the same prompts and judge."
    )
