"""Which prompts a model treats differently from the baseline."""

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
_TESTS = ("p_value", "p_adjusted", "flipped")


def flips(trials: pa.Table, baseline: str) -> pa.Table:
    """A row for each prompt that is scored for both models, with how often each answered or passed.

    `flipped` holds the false discovery rate to 5% within a model, benchmark and condition, whatever
    the unknown trials were. It is null where the trials are too few to show any flip. A prompt
    whose counts could never be significant is left out of the correction, and has no `p_adjusted`.

    Raises UsageError as `compare` does.
    """
    found = [_flips(pairing) for pairing in pairings(trials, baseline)]
    return pa.concat_tables([FLIPS.empty_table(), *found])


def _flips(pairing: Pairing) -> pa.Table:
    (base_hits, base_scored), (hits, scored) = _hits(pairing.base), _hits(pairing.other)
    unknown = pairing.base["trials"] - base_scored, pairing.other["trials"] - scored
    keep = (base_scored > 0) & (scored > 0)
    counts = np.array([base_hits, base_scored, hits, scored, *unknown])[:, keep]
    columns: dict[str, Any] = {name: [value] * keep.sum() for name, value in pairing.keys.items()}
    for name in ("prompt_id", "intent", "category"):
        columns[name] = [pairing.group.values[name][code] for code in pairing.other[name][keep]]
    columns |= dict(zip(_COUNTS, counts, strict=False))
    # At temperature 0 repeats are copies, not samples.
    is_tested = pairing.keys["temperature"] != 0 and (counts[1] + counts[3] > 2).any()
    columns |= _tests(counts) if is_tested else dict.fromkeys(_TESTS, pa.nulls(keep.sum()))
    return pa.table(columns).select(FLIPS.names).cast(FLIPS)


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


def _tests(counts: Counts) -> dict[str, pa.Array]:
    from scipy.special import comb
    from scipy.stats import false_discovery_control

    p_values, smallest = fisher(*_nearest(counts))
    testable, adjusted = smallest < ALPHA, np.ones(len(p_values))
    adjusted[testable] = false_discovery_control(p_values[testable])
    # Not even a change from none of a prompt's scored trials to all of them may be significant.
    could_flip = 2 / comb(counts[1] + counts[3], counts[1]) < ALPHA
    flipped = pa.array(adjusted < ALPHA, mask=~could_flip)
    return dict(zip(_TESTS, (p_values, pa.array(adjusted, mask=~testable), flipped), strict=True))
