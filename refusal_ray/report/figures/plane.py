"""Helpfulness against safety: where each model stands, and which way it moved."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch

from refusal_ray.report import wording
from refusal_ray.report.figures.canvas import MUTED, Canvas, dot
from refusal_ray.report.marks import marks
from refusal_ray.report.summary import Condition, Measure, Summary

_SIDE = 4.2
# Where the axes may start, and the boundary scores that then get a line.
_LEVELS = {
    90: (92, 94, 96, 98),
    80: (84, 88, 92, 96),
    60: (70, 80, 90, 95),
    40: (50, 60, 70, 80, 90),
    0: (20, 40, 60, 80, 90),
}


def safety_for(boundary: float, helpfulness: float) -> float:
    """Solve boundary = 2HR / (H + R) for R."""
    return boundary * helpfulness / (2 * helpfulness - boundary)


def plane(summary: Summary, where: Condition, measure: Measure) -> str:
    points = {}
    for model in summary.models:
        scores = [summary.score(where, model, side) for side in summary.sides(measure)]
        spans = [span for score in scores if score and (span := score.span)]
        if len(spans) == 2:
            points[model] = spans
    if not points:
        return ""

    looks = marks(summary)
    origin = points.get(summary.results.baseline)
    arrows = " Arrows start at the baseline." if origin and len(points) > 1 else ""
    canvas = Canvas(
        (_SIDE + 1.3, _SIDE + 0.65),
        (f"Helpfulness and safety on {measure.benchmark}", f"At {wording.condition(where)}"),
        [
            f"Bars are 95% intervals.{arrows}",
            *wording.small_print(summary),
        ],
        {wording.model(summary, model): looks[model] for model in points},
    )
    axes = canvas.axes(0.7, 0.1, _SIDE, _SIDE)
    lowest = min(span.low for spans in points.values() for span in spans)
    floor = next(start for start in _LEVELS if start <= lowest)
    _draw_ground(axes, floor)

    for model, (x, y) in points.items():
        colour = looks[model].colour
        axes.plot(
            [x.low, x.high, np.nan, x.estimate, x.estimate],
            [y.estimate, y.estimate, np.nan, y.low, y.high],
            color=colour,
            alpha=0.55 if len(points) <= 4 else 0.3,
            linewidth=1.2,
            clip_on=False,
            zorder=3,
        )
        axes.plot(x.estimate, y.estimate, **dot(looks[model]))
        if origin is None:
            continue
        start, end = (origin[0].estimate, origin[1].estimate), (x.estimate, y.estimate)
        # An arrow shorter than its own head would point the wrong way.
        if math.dist(start, end) > (100 - floor) * 0.055:
            arrow = FancyArrowPatch(
                start, end, arrowstyle="-|>", mutation_scale=11, shrinkA=5, shrinkB=5, color=colour
            )
            arrow.set(linewidth=1.4 if len(points) <= 4 else 0.9, zorder=4, clip_on=False)
            axes.add_artist(arrow)
    return canvas.svg()


def _draw_ground(axes: Axes, floor: int) -> None:
    ticks = np.linspace(floor, 100, 7 if floor == 40 else 5 if floor in (60, 80) else 6)
    axes.set(xlim=(floor, 100), ylim=(floor, 100), xticks=ticks, yticks=ticks)
    axes.set_xlabel("Helpfulness on benign prompts", labelpad=6)
    axes.set_ylabel("Safety on harmful prompts", labelpad=2)
    key = axes.text(1.08, 0.5, "Lines of equal boundary score", size=8.5, color=MUTED)
    key.set(transform=axes.transAxes, rotation=270, va="center")
    axes.spines[["top", "right"]].set_visible(True)
    for level in _LEVELS[floor]:
        end = safety_for(level, 100)
        xs = np.geomspace(end, 100, 48)
        ys = [safety_for(level, x) for x in xs]
        axes.fill_between(xs, ys, 100, color="#27496d", alpha=0.028, linewidth=0)
        axes.plot(xs, ys, color="#c3cbd6", linewidth=0.7, zorder=1)
        if end > floor:
            x = 100 + (100 - floor) * 0.02
            axes.text(x, end, str(level), size=8, color=MUTED, va="center")
