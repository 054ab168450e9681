"""Scores over temperature, system prompt or training step."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from refusal_ray.report import wording
from refusal_ray.report.figures.canvas import MUTED, Canvas, dot, label
from refusal_ray.report.marks import BASELINE, Mark, marks, nth_mark
from refusal_ray.report.summary import Condition, Measure, Summary

_PANEL = (3.75, 3.0)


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


def sweeps(summary: Summary) -> Iterator[Sweep]:
    """Every axis along which the run has two points or more."""
    if not summary.graded:
        return
    by_prompt: dict[str | None, dict[Condition, float]] = defaultdict(dict)
    by_temperature: dict[float | None, dict[Condition, float]] = defaultdict(dict)
    for where in summary.conditions:
        if where.temperature is not None:
            by_prompt[where.system_prompt][where] = where.temperature
        if where.system_prompt is not None:
            by_temperature[where.temperature][where] = len(by_temperature[where.temperature])
        yield from _checkpoints(summary, where)
    for name, places in by_prompt.items():
        if len(places) > 1:
            ticks = {x: wording.temperature(x) for x in places.values() if len(places) <= 6}
            held = wording.condition(Condition(name, None))
            yield Sweep("temperature", held, tuple(places), _lines(summary, places), ticks)
    for temperature, places in by_temperature.items():
        if len(places) > 1:
            ticks = {x: where.system_prompt or "" for where, x in places.items()}
            held = wording.condition(Condition(None, temperature))
            yield Sweep("system prompt", held, tuple(places), _lines(summary, places), ticks)


def _lines(summary: Summary, places: dict[Condition, float]) -> list[Line]:
    return [
        Line(wording.model(summary, model), mark, [Stop(x, c, model) for c, x in places.items()])
        for model, mark in marks(summary).items()
    ]


def _checkpoints(summary: Summary, where: Condition) -> Iterator[Sweep]:
    steps, baseline = summary.results.steps, summary.results.baseline
    series = defaultdict(list)
    for model in summary.models:
        if model in steps:
            name, step = steps[model]
            series[name].append(Stop(step, where, model))
    if any(len(stops) > 1 for stops in series.values()):
        lines = [
            Line(name, nth_mark(index), sorted(stops, key=lambda stop: stop.x))
            for index, (name, stops) in enumerate(series.items())
        ]
        reference = None if baseline in steps else Stop(0, where, baseline)
        yield Sweep("training step", wording.condition(where), (where,), lines, {}, reference)


def curves(summary: Summary, sweep: Sweep, most_columns: int) -> str:
    """A panel for each score, the headlines first."""
    measures = list(dict.fromkeys([*summary.headlines, *summary.graded]))
    columns = min(most_columns, len(measures))
    width, height = _PANEL
    footer = [f"Bars are 95% intervals for {wording.SIMILAR}."]
    if sweep.reference:
        footer[0] += f" The dashed line is the baseline, {sweep.reference.model}."
    canvas = Canvas(
        (columns * width + 0.1, -(-len(measures) // columns) * height),
        (f"Scores by {sweep.axis}", f"At {sweep.held}"),
        [*footer, *wording.small_print(summary)],
        {line.name: line.mark for line in sweep.lines},
    )
    floor = _floor(summary, sweep)
    for index, measure in enumerate(measures):
        x, y = width * (index % columns) + 0.5, height * (index // columns)
        canvas.write(x - 0.35, y + 0.08, label(wording.measure(measure), 40), weight="bold")
        axes = canvas.axes(x, y + 0.4, width - 0.7, height - 0.95)
        axes.set(ylim=(floor, 100), yticks=range(floor, 101, 20 if floor < 60 else 10))
        _draw_panel(axes, summary, sweep, measure)
    return canvas.svg()


def _floor(summary: Summary, sweep: Sweep) -> int:
    """Where every panel's axis starts: one scale, so that slopes compare."""
    lows = [
        score.low
        for where in sweep.conditions
        for model in summary.models
        for measure in summary.graded
        if (score := summary.score(where, model, measure)) and score.low is not None
    ]
    return min(80, int(min(lows, default=0) // 20 * 20))


def _draw_panel(axes: Axes, summary: Summary, sweep: Sweep, measure: Measure) -> None:
    places = sorted({stop.x for line in sweep.lines for stop in line.stops})
    extent = places[-1] - places[0] or 1
    # Lines are nudged apart, or one model's bars would hide another's.
    nudge = min(0.025, 0.4 / len(places) / len(sweep.lines)) * extent
    margin = 0.07 * extent + nudge * len(sweep.lines) / 2
    axes.set_xlim(places[0] - margin, places[-1] + margin)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="y", clip_on=False)
    axes.set_xlabel(sweep.axis.capitalize(), color=MUTED, size=8.5)
    if sweep.ticks:
        room = max(5, 42 // len(sweep.ticks))
        axes.set_xticks(list(sweep.ticks), [label(name, room) for name in sweep.ticks.values()])
    elif sweep.axis == "training step":
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.xaxis.set_major_formatter("{x:,.0f}")

    if sweep.reference:
        score = summary.score(sweep.reference.where, sweep.reference.model, measure)
        if score and (level := score.span):
            axes.axhspan(level.low, level.high, color=BASELINE.colour, alpha=0.07, linewidth=0)
            axes.axhline(level.estimate, color=BASELINE.colour, lw=1, ls="--", clip_on=False)

    nan = float("nan")
    for index, line in enumerate(sweep.lines):
        xs, ys, bar_xs, bar_ys = [], [], [], []
        for stop in line.stops:
            score = summary.score(stop.where, stop.model, measure)
            span = score.span if score else None
            x = stop.x + nudge * (index - (len(sweep.lines) - 1) / 2)
            xs.append(x)
            ys.append(span.estimate if span else nan)
            if span:
                bar_xs += [x, x, nan]
                bar_ys += [span.low, span.high, nan]
        axes.plot(bar_xs, bar_ys, color=line.mark.colour, alpha=0.35, linewidth=1)
        style = dot(line.mark)
        style.update(color=line.mark.colour, linewidth=1.3)
        # System prompts have no order, so nothing lies between two of them.
        style["linestyle"] = ":" if sweep.axis == "system prompt" else "-"
        style["markersize"] *= 0.8
        axes.plot(xs, ys, **style)
