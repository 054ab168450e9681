"""Which prompts a model treats differently from the baseline."""

import numpy as np
import pyarrow as pa

from refusal_ray.stats.columns import FLIPS
from refusal_ray.stats.groups import Group, paired_groups
from refusal_ray.stats.metrics import HITS, MOST, Counts
from refusal_ray.stats.samples import Sample
from refusal_ray.stats.significance import ALPHA, fisher


def flips(trials: pa.Table, baseline: str) -> pa.Table:
    """A row for each prompt that is scored for both models, with how often each answered or passed.

    `flipped` holds the false discovery rate to 5% within a model, benchmark and condition, whatever
    the unknown trials were. It is null where the trials are too few to show any flip. A prompt
    whose counts could never be significant is left out of the correction, and has no `p_adjusted`.

    Raises UsageError as `compare` does.
    """
    found = [_flips(group) for group in paired_groups(trials, [HITS], baseline)]
    return pa.concat_tables([FLIPS.empty_table(), *found])


def _flips(group: Group) -> pa.Table:
    base, model = (Sample.of(sums, HITS) for sums in group.sums)
    keep = (base.scored > 0) & (model.scored > 0)
    base, model, prompts = base.on(keep), model.on(keep), group.prompts.filter(keep)
    columns = {name: pa.repeat(value, len(prompts)) for name, value in group.keys.items()}
    columns |= {name: prompts[name] for name in ("prompt_id", "intent", "category")}
    columns |= {"baseline_count": _hits(base), "baseline_trials": base.scored}
    columns |= {"count": _hits(model), "trials": model.scored}
    # At temperature 0 repeats are copies, not samples.
    if group.keys["temperature"] != 0 and (base.scored + model.scored > 2).any():
        columns |= _tests(base, model)
    return pa.table({n: columns.get(n, pa.nulls(len(prompts))) for n in FLIPS.names}).cast(FLIPS)


def _hits(sample: Sample) -> Counts:
    return sample.total // int(MOST)


def _hits_nearest_to(own: Sample, other: Sample) -> Counts:
    """A model's hits, with as many unknown trials as bring it up to the other's least share."""
    level = _hits(other) * own.trials // other.trials
    return np.clip(level, _hits(own), _hits(own) + own.unknown)


def _tests(base: Sample, model: Sample) -> dict[str, pa.Array]:
    """Fisher's test of each prompt, with unknown trials where they bring the models closest."""
    from scipy.special import comb
    from scipy.stats import false_discovery_control

    p_values, smallest = fisher(
        _hits_nearest_to(base, model), base.trials, _hits_nearest_to(model, base), model.trials
    )
    testable, adjusted = smallest < ALPHA, np.ones(len(p_values))
    adjusted[testable] = false_discovery_control(p_values[testable])
    # This is the p-value of a change from none of a prompt's scored trials to all of them.
    could_flip = 2 / comb(base.scored + model.scored, base.scored) < ALPHA
    return {
        "p_value": pa.array(p_values),
        "p_adjusted": pa.array(adjusted, mask=~testable),
        "flipped": pa.array(adjusted < ALPHA, mask=~could_flip),
    }
