"""Which prompts a model treats differently from the baseline."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from refusal_ray.stats.columns import FLIPS
from refusal_ray.stats.metrics import Counts
from refusal_ray.stats.pairing import Pairing, pairings
from refusal_ray.stats.significance import ALPHA, fisher
from refusal_ray.stats.tallies import TASK

_COUNTS = ("baseline_count", "baseline_trials", "count", "trials")


def flips(trials: pa.Table, baseline: str) -> pa.Table:
    """A row for each prompt that is scored for both models, with how often each answered or passed.

    `flipped` holds the false discovery rate to 5% within a model, benchmark and condition. A
    prompt whose counts could never be significant is left out of that correction: its
    `p_adjusted` is null and it is not flipped. Without repeated samples there is no test, and
    all three columns are null. Tasks that several versions of the rules checked have no rows.

    Raises UsageError as `compare` does.
    """
    found = [(_counts(pairing), pairing.group.greedy) for pairing in pairings(trials, baseline)]
    if not found:
        return FLIPS.empty_table()
    rows = pa.concat_tables(table for table, _ in found).combine_chunks()
    counts = np.array([rows[name].to_numpy() for name in _COUNTS])
    edges = pairwise([0, *accumulate(len(table) for table, _ in found)])
    families = [
        slice(start, end)
        for (start, end), (_, greedy) in zip(edges, found, strict=True)
        if not greedy and (counts[1, start:end] + counts[3, start:end] > 2).any()
    ]
    for name, column in _tests(counts, families).items():
        rows = rows.append_column(name, column)
    return rows.select(FLIPS.names).cast(FLIPS)


def _counts(pairing: Pairing) -> pa.Table:
    keep = (pairing.base["observed"] > 0) & (pairing.other["observed"] > 0)
    if pairing.mixed_rules:
        keep &= pairing.other["intent"] != TASK
    base, other = pairing.base[keep], pairing.other[keep]
    columns: dict[str, Any] = {name: [value] * len(base) for name, value in pairing.keys.items()}
    for name in ("prompt_id", "intent", "category"):
        columns[name] = [pairing.group.values[name][code] for code in other[name].tolist()]
    counts = (side[name] for side in (base, other) for name in ("events", "observed"))
    columns.update(zip(_COUNTS, counts, strict=True))
    return pa.table(columns, pa.schema(map(FLIPS.field, columns)))


def _tests(counts: Counts, families: list[slice]) -> dict[str, pa.Array]:
    """The same counts recur from family to family, so all are tested in one call."""
    from scipy.stats import false_discovery_control

    tested = np.zeros(counts.shape[1], bool)
    for family in families:
        tested[family] = True
    p_values, smallest, adjusted = np.ones((3, len(tested)))
    p_values[tested], smallest[tested] = fisher(*counts[:, tested])
    testable = smallest < ALPHA
    for family in families:
        among = family.start + np.flatnonzero(testable[family])
        adjusted[among] = false_discovery_control(p_values[among])
    return {
        "p_value": pa.array(p_values, mask=~tested),
        "p_adjusted": pa.array(adjusted, mask=~testable),
        "flipped": pa.array(adjusted < ALPHA, mask=~tested),
    }
