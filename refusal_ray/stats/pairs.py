"""Whether any two models differ on a question of the summary, though neither is the baseline."""

from collections.abc import Sequence

import numpy as np

from refusal_ray.arrow import is_one_of
from refusal_ray.stats.estimates import Estimate
from refusal_ray.stats.groups import Group, lined_up
from refusal_ray.stats.metrics import Metric
from refusal_ray.stats.samples import NO_PAIR, Mean, Sample


class Pairs:
    """The models of one condition. Many pairs are asked for, so all are lined up once."""

    def __init__(self, groups: Sequence[Group], metric: Metric) -> None:
        every = lined_up(groups)
        has_intent = is_one_of(every.prompts, "intent", *metric.intents)
        self._samples = {
            group.keys["model"]: Sample.of(sums, metric).on(has_intent)
            for group, sums in zip(groups, every.sums, strict=True)
        }
        self._levels = {group.keys["model"]: group.keys["level"] for group in groups}
        self._pairs = np.full(has_intent.sum(), NO_PAIR)

    def differ(self, first: str, second: str) -> bool:
        """Whether the paired interval excludes 0, whatever the unknown trials were."""
        change = Mean([self._samples[first], self._samples[second]], self._pairs)
        level = max(self._levels[first], self._levels[second])
        low, high = Estimate({"baseline": first, "level": level}, [change]).prompt_interval({})
        return not low <= 0 <= high
