"""Helpfulness against safety: where each model stands, and which way it moved."""

import math

import numpy as np

from refusal_ray.report import layout, wording
from refusal_ray.report.figures.canvas import MUTED, Axes, Canvas, numbered
from refusal_ray.report.marks import marks
from refusal_ray.results.run import Condition, Measure, Run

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


def plane(run: Run, where: Condition, measure: Measure) -> str:
    points = {}
    for model in run.models:
        scores = [run.score(where, model, side) for side in layout.sides(measure)]
        spans = [(s.low, s.estimate, s.high) for s in scores if s and s.estimate is not None]
        if len(spans) == 2:
            points[model] = spans
    if not points:
        return ""

    looks = marks(run)
    has_arrows = run.baseline in points and len(points) > 1
    arrows = " Arrows start at the baseline." if has_arrows else ""
    canvas = Canvas(
        (_SIDE + 1.3, _SIDE + 0.65),
        (f"Helpfulness and safety on {measure.benchmark}", f"At {wording.condition(where)}"),
        [wording.INTERVALS + arrows, *wording.small_print(run)],
        {wording.model(run, model): looks[model] for model in points},
    )
    lowest = min(low for spans in points.values() for low, _, _ in spans)
    floor = next(start for start in _LEVELS if start <= lowest)
    axes = Axes(canvas, 0.7, 0.1, _SIDE, _SIDE, (floor, 100), (floor, 100))
    _draw_ground(axes, floor)

    is_few = len(points) <= 4
    places = {}
    for model, ((left, x, right), (bottom, y, top)) in points.items():
        places[model] = axes.at(x, y)
        canvas.path(
            [axes.at(left, y), axes.at(right, y)],
            [axes.at(x, bottom), axes.at(x, top)],
            stroke=looks[model].colour,
            stroke_opacity=0.55 if is_few else 0.3,
            stroke_width=1.2,
        )
    start = places.get(run.baseline)
    for model, end in places.items():
        # An arrow shorter than its own head would point the wrong way.
        if start and math.dist(start, end) > _SIDE * 0.055:
            canvas.arrow(start, end, looks[model].colour, 1.4 if is_few else 0.9)
    for model, place in places.items():
        canvas.dot(place, looks[model])
    return canvas.svg()


def _draw_ground(axes: Axes, floor: int) -> None:
    canvas, middle = axes.canvas, axes.top + _SIDE / 2 - 0.125
    ticks = numbered(np.linspace(floor, 100, 7 if floor == 40 else 5 if floor in (60, 80) else 6))
    axes.label_x(ticks)
    axes.label_y(ticks)
    axes.name_x("Helpfulness on benign prompts", below=0.26)
    canvas.write(0.32, middle, "Safety on harmful prompts", turn=-90, text_anchor="middle")
    key = "Lines of equal boundary score"
    canvas.write(_SIDE + 1.065, middle, key, MUTED, turn=90, font_size=8.5, text_anchor="middle")
    for level in _LEVELS[floor]:
        # The line is symmetric, so it enters and leaves the square at the same two values.
        end = max(safety_for(level, 100), floor)
        xs = np.geomspace(end, safety_for(level, end), 48).tolist()
        line = [axes.at(x, safety_for(level, x)) for x in xs]
        corners = [axes.at(100, end), axes.at(100, 100), axes.at(end, 100)]
        canvas.path(line + corners, fill="#27496d", fill_opacity=0.028)
        canvas.path(line, stroke="#c3cbd6", stroke_width=0.7, stroke_linecap="butt")
        if end > floor:
            right, top = corners[0]
            canvas.write(right + 0.084, top - 0.096, str(level), MUTED, font_size=8)
    canvas.rule(*axes.level(floor), *reversed(axes.level(100)), axes.at(floor, floor))
