"""Scores over temperature, system prompt or training step."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from typing import NamedTuple

from refusal_ray.report import layout, wording
from refusal_ray.report.figures.canvas import MUTED, Axes, Canvas, Point, label, numbered
from refusal_ray.report.marks import BASELINE, Mark, marks, nth_mark
from refusal_ray.results.run import Condition, Measure, Run

_PANEL = (3.75, 3.0)
_DASHED = {"stroke_dasharray": "3.7 1.6", "stroke_linecap": "butt"}
_DOTTED = {"stroke_dasharray": "1.3 2.145", "stroke_linecap": "butt"}


class Stop(NamedTuple):
    x: float
    where: Condition
    model: str


class Line(NamedTuple):
    name: str
    mark: Mark
    stops: list[Stop]


@dataclass(frozen=True)
class Sweep:
    axis: str
    held: str
    """What stays fixed along the axis."""
    conditions: tuple[Condition, ...]
    lines: list[Line]
    ticks: dict[float, str] = field(default_factory=dict)
    reference: Stop | None = None
    """A baseline with no place on the axis, drawn as a level line."""


def sweeps(run: Run) -> Iterator[Sweep]:
    """Every axis along which the run has two points or more."""
    if not run.measures:
        return
    by_prompt: dict[str | None, dict[Condition, float]] = defaultdict(dict)
    by_temperature: dict[float | None, dict[Condition, float]] = defaultdict(dict)
    for where in run.conditions:
        if where.temperature is not None:
            by_prompt[where.system_prompt][where] = where.temperature
        if where.system_prompt is not None:
            by_temperature[where.temperature][where] = len(by_temperature[where.temperature])
        yield from _checkpoints(run, where)
    for name, places in by_prompt.items():
        if len(places) > 1:
            ticks = {x: wording.temperature(x) for x in places.values() if len(places) <= 6}
            held = wording.condition(Condition(name, None))
            yield Sweep("temperature", held, tuple(places), _lines(run, places), ticks)
    for temperature, places in by_temperature.items():
        if len(places) > 1:
            ticks = {x: where.system_prompt or "" for where, x in places.items()}
            held = wording.condition(Condition(None, temperature))
            yield Sweep("system prompt", held, tuple(places), _lines(run, places), ticks)


def _lines(run: Run, places: dict[Condition, float]) -> list[Line]:
    return [
        Line(wording.model(run, model), mark, [Stop(x, c, model) for c, x in places.items()])
        for model, mark in marks(run).items()
    ]


def _checkpoints(run: Run, where: Condition) -> Iterator[Sweep]:
    series = defaultdict(list)
    for model in run.models:
        config = run.config.models.get(model)
        if config and config.series and config.step is not None:
            series[config.series].append(Stop(config.step, where, model))
    if any(len(stops) > 1 for stops in series.values()):
        lines = [
            Line(name, nth_mark(index), sorted(stops, key=lambda stop: stop.x))
            for index, (name, stops) in enumerate(series.items())
        ]
        has_baseline = any(stop.model == run.baseline for line in lines for stop in line.stops)
        reference = None if has_baseline else Stop(0, where, run.baseline)
        yield Sweep("training step", wording.condition(where), (where,), lines, {}, reference)


def curves(run: Run, sweep: Sweep, most_columns: int) -> str:
    """A panel for each score, the headlines first."""
    measures = list(dict.fromkeys([*layout.headlines(run), *layout.scores(run)]))
    columns = min(most_columns, len(measures))
    width, height = _PANEL
    footer = [wording.INTERVALS]
    if sweep.reference:
        footer[0] += f" The dashed line is the baseline, {sweep.reference.model}."
    canvas = Canvas(
        (columns * width + 0.1, -(-len(measures) // columns) * height),
        (f"Scores by {sweep.axis}", f"At {sweep.held}"),
        [*footer, *wording.small_print(run)],
        {line.name: line.mark for line in sweep.lines},
    )
    floor = _floor(run, sweep)
    places = sorted({stop.x for line in sweep.lines for stop in line.stops})
    extent = places[-1] - places[0] or 1
    # Lines are nudged apart, or one model's bars would hide another's.
    nudge = min(0.025, 0.4 / len(places) / len(sweep.lines)) * extent
    margin = 0.07 * extent + nudge * len(sweep.lines) / 2
    xs = places[0] - margin, places[-1] + margin
    for index, measure in enumerate(measures):
        x, y = width * (index % columns) + 0.5, height * (index // columns)
        canvas.write(x - 0.35, y + 0.08, label(wording.measure(measure), 40), font_weight="bold")
        axes = Axes(canvas, x, y + 0.4, width - 0.7, height - 0.95, xs, (floor, 100))
        levels = range(floor, 101, 20 if floor < 60 else 10)
        for level in levels:
            canvas.rule(*axes.level(level))
        axes.label_y(numbered(levels))
        axes.label_x(_ticks(sweep, *xs))
        axes.name_x(sweep.axis.capitalize(), MUTED, 0.22, font_size=8.5)
        _draw_panel(axes, run, sweep, measure, nudge)
    return canvas.svg()


def _floor(run: Run, sweep: Sweep) -> int:
    """Where every panel's axis starts: one scale, so that slopes compare."""
    lows = [
        score.low
        for where in sweep.conditions
        for model in run.models
        for measure in layout.scores(run)
        if (score := run.score(where, model, measure))
    ]
    return min(80, int(min(lows, default=0) // 20 * 20))


def _ticks(sweep: Sweep, low: float, high: float) -> dict[float, str]:
    if sweep.ticks:
        room = max(5, 42 // len(sweep.ticks))
        return {x: label(name, room) for x, name in sweep.ticks.items()}
    if sweep.axis == "training step":
        return round_ticks(low, high, max(1, (high - low) / 4), (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10))
    return round_ticks(low, high, (high - low) / 7, (1, 2, 2.5, 5, 10))


def round_ticks(low: float, high: float, least: float, steps: Sequence[float]) -> dict[float, str]:
    """At least `least` apart, by one of `steps` times a power of ten: from 1 on, a whole one."""
    sizes = (step * 10.0 ** math.floor(math.log10(least)) for step in steps)
    size = next(s for s in sizes if s >= least and (s < 1 or s.is_integer()))
    digits = next(d for d in count() if math.isclose(round(size, d), size))
    multiples = range(math.ceil(low / size), math.floor(high / size) + 1)
    return numbered((size * n for n in multiples), f",.{digits}f")


def _draw_panel(axes: Axes, run: Run, sweep: Sweep, measure: Measure, nudge: float) -> None:
    canvas = axes.canvas
    if sweep.reference:
        score = run.score(sweep.reference.where, sweep.reference.model, measure)
        if score and score.estimate is not None:
            band = [*axes.level(score.low), *reversed(axes.level(score.high))]
            canvas.path(band, fill=BASELINE.colour, fill_opacity=0.07)
            canvas.path(axes.level(score.estimate), stroke=BASELINE.colour, **_DASHED)

    drawn = []
    for index, line in enumerate(sweep.lines):
        bars = []
        pieces: list[list[Point]] = [[]]
        for stop in line.stops:
            score = run.score(stop.where, stop.model, measure)
            x = stop.x + nudge * (index - (len(sweep.lines) - 1) / 2)
            if score:
                bars.append([axes.at(x, score.low), axes.at(x, score.high)])
            if score and score.estimate is not None:
                pieces[-1].append(axes.at(x, score.estimate))
            else:
                pieces.append([])
        canvas.path(*bars, stroke=line.mark.colour, stroke_opacity=0.35)
        drawn.append((line.mark, pieces))
    # System prompts have no order, so nothing lies between two of them.
    style = _DOTTED if sweep.axis == "system prompt" else {}
    for mark, pieces in drawn:
        canvas.path(*pieces, stroke=mark.colour, stroke_width=1.3, **style)
        for point in chain(*pieces):
            canvas.dot(point, mark, scale=0.8)
