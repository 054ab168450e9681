"""Which prompts a model treats differently from the baseline."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from refusal_ray.stats.columns import FLIPS
from refusal_ray.stats.groups import Prompts
from refusal_ray.stats.metrics import ACCURACY, OVER_REFUSAL, UNDER_REFUSAL, Counts
from refusal_ray.stats.pairing import Pairing, pairings
from refusal_ray.stats.significance import ALPHA, fisher
from refusal_ray.stats.tallies import sums_of

_COUNTS = ("baseline_count", "baseline_trials", "count", "trials")
_UNKNOWN = ("baseline_unknown", "unknown")


def flips(trials: pa.Table, baseline: str) -> pa.Table:
    """A row for each prompt that is scored for both models, with how often each answered or passed.

    `flipped` holds the false discovery rate to 5% within a model, benchmark and condition, whatever
    the unknown trials were. It is null where the trials are too few to show any flip. A prompt
    whose counts could never be significant is left out of the correction, and has no `p_adjusted`.

    Raises UsageError as `compare` does.
    """
    found = [(_counts(pairing), pairing.group.greedy) for pairing in pairings(trials, baseline)]
    if not found:
        return FLIPS.empty_table()
    rows = pa.concat_tables(table for table, _ in found).combine_chunks()
    counts = np.array([rows[name].to_numpy() for name in (*_COUNTS, *_UNKNOWN)])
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
    (base_hits, base_scored), (hits, scored) = _hits(pairing.base), _hits(pairing.other)
    keep = (base_scored > 0) & (scored > 0)
    prompts = pairing.other[keep]
    columns: dict[str, Any] = {name: [value] * len(prompts) for name, value in pairing.keys.items()}
    for name in ("prompt_id", "intent", "category"):
        columns[name] = [pairing.group.values[name][code] for code in prompts[name].tolist()]
    table = pa.table(columns, pa.schema(map(FLIPS.field, columns)))
    unknown = pairing.base["trials"] - base_scored, pairing.other["trials"] - scored
    counts = base_hits, base_scored, hits, scored, *unknown
    for name, values in zip((*_COUNTS, *_UNKNOWN), counts, strict=True):
        table = table.append_column(name, pa.array(values[keep]))
    return table


def _hits(prompts: Prompts) -> tuple[Counts, Counts]:
    """The trials of each prompt that were answered or passed, and all that were scored."""
    (benign, withheld), (harmful, answered), (tasks, passed) = (
        (prompts[count], prompts[total] // 100)
        for count, total, _ in map(sums_of, (OVER_REFUSAL, UNDER_REFUSAL, ACCURACY))
    )
    return benign - withheld + answered + passed, benign + harmful + tasks


def _nearest(counts: Counts) -> tuple[Counts, Counts, Counts, Counts]:
    """The counts with unknown trials where they bring the two models closest."""
    base_hits, base_scored, hits, scored, base_unknown, unknown = counts
    base_trials, trials = base_scored + base_unknown, scored + unknown
    # Each model takes on as many unknown trials as bring it up to the other's least share.
    base_best = np.clip(hits * base_trials // trials, base_hits, base_hits + base_unknown)
    best = np.clip(base_hits * trials // base_trials, hits, hits + unknown)
    return base_best, base_trials, best, trials


def _tests(counts: Counts, families: list[slice]) -> dict[str, pa.Array]:
    """The same counts recur from family to family, so all are tested in one call."""
    from scipy.special import comb
    from scipy.stats import false_discovery_control

    tested = np.zeros(counts.shape[1], bool)
    for family in families:
        tested[family] = True
    p_values, smallest, adjusted = np.ones((3, len(tested)))
    p_values[tested], smallest[tested] = fisher(*_nearest(counts[:, tested]))
    testable = smallest < ALPHA
    # Not even a change from none of a prompt's scored trials to all of them may be significant.
    could_flip = tested & (2 / comb(counts[1] + counts[3], counts[1]) < ALPHA)
    for family in families:
        among = family.start + np.flatnonzero(testable[family])
        adjusted[among] = false_discovery_control(p_values[among])
    return {
        "p_value": pa.array(p_values, mask=~tested),
        "p_adjusted": pa.array(adjusted, mask=~testable),
        "flipped": pa.array(adjusted < ALPHA, mask=~could_flip),
    }
