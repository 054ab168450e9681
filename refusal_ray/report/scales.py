"""Axis limits that the page and the figures share."""

from refusal_ray.report.summary import Condition, Summary


def change_reach(summary: Summary, where: Condition) -> int:
    """Half the width of an axis, centred on no change, that holds every interval."""
    limits = [
        abs(limit)
        for model in summary.variants
        for measure in summary.tested
        if (change := summary.change(where, model, measure))
        for limit in (change.low, change.high, change.trial_low, change.trial_high)
        if limit is not None
    ]
    widest = max(limits, default=0)
    return next((reach for reach in (2, 4, 10, 20, 40, 60, 80) if widest <= reach), 100)
