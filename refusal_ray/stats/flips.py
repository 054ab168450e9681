"""Which prompts a model treats differently from the baseline."""

import numpy as np
import pyarrow as pa

from refusal_ray.stats.columns import FLIPS
from refusal_ray.stats.pairing import Pairing, pairings
from refusal_ray.stats.significance import ALPHA, fisher
from refusal_ray.stats.tallies import TASK


def flips(trials: pa.Table, baseline: str) -> pa.Table:
    """A row for each prompt that is scored for both models, with how often each answered or passed.

    `flipped` holds the false discovery rate to 5% within a model, benchmark and condition. A
    prompt whose counts could never be significant is left out of that correction: its
    `p_adjusted` is null and it is not flipped. Without repeated samples there is no test, and
    all three columns are null. Tasks that several versions of the rules checked have no rows.

    Raises UsageError as `compare` does.
    """
    tables = [_flips(pairing) for pairing in pairings(trials, baseline)]
    return pa.concat_tables([FLIPS.empty_table(), *tables]).combine_chunks()


def _flips(pairing: Pairing) -> pa.Table:
    from scipy.stats import false_discovery_control

    keep = (pairing.base["observed"] > 0) & (pairing.other["observed"] > 0)
    if pairing.mixed_rules:
        keep &= pairing.other["intent"] != TASK
    base, other = pairing.base[keep], pairing.other[keep]
    counts = {
        "baseline_count": base["events"],
        "baseline_trials": base["observed"],
        "count": other["events"],
        "trials": other["observed"],
    }
    columns = {name: [value] * len(base) for name, value in pairing.keys.items()}
    for name in ("prompt_id", "intent", "category"):
        columns[name] = [pairing.group.values[name][code] for code in other[name].tolist()]

    tests = {name: pa.nulls(len(base)) for name in ("p_value", "p_adjusted", "flipped")}
    if not pairing.group.greedy and (base["observed"] + other["observed"] > 2).any():
        p_values, smallest = fisher(*counts.values())
        testable = smallest < ALPHA
        adjusted = np.ones(len(base))
        adjusted[testable] = false_discovery_control(p_values[testable])
        tests = {
            "p_value": p_values,
            "p_adjusted": pa.array(adjusted, mask=~testable),
            "flipped": adjusted < ALPHA,
        }
    return pa.table(columns | counts | tests).select(FLIPS.names).cast(FLIPS)
