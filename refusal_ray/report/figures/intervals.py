"""Rows of intervals: the scores side by side, and the forest plot of differences."""

from refusal_ray.report import layout, wording
from refusal_ray.report.figures.canvas import CHARACTER, INK, MUTED, Axes, Canvas, label, numbered
from refusal_ray.report.marks import Mark, marks
from refusal_ray.results.run import Condition, Run
from refusal_ray.stats.columns import Row
from refusal_ray.text import number

_ROW = 0.25


def scores(run: Run, where: Condition) -> str:
    measures = layout.scores(run)
    if not measures:
        return ""
    looks = marks(run)
    names = [label(wording.model(run, model), 44) for model in run.models]
    left, panel, columns = 0.35 + CHARACTER * max(map(len, names)), 2.6, 3
    height = _ROW * len(names)
    bands = -(-len(measures) // columns)
    canvas = Canvas(
        (max(left + panel * min(columns, len(measures)), 5), bands * (height + 0.8)),
        ("Scores", f"At {wording.condition(where)}"),
        [wording.INTERVALS, *wording.small_print(run)],
    )
    for index, measure in enumerate(measures):
        x, y = left + panel * (index % columns), (height + 0.8) * (index // columns)
        canvas.write(x, y + 0.05, wording.metric(measure.metric).capitalize(), font_weight="bold")
        canvas.write(x, y + 0.22, label(measure.benchmark, 34), MUTED)
        axes = Axes(canvas, x, y + 0.47, panel - 0.85, height, (0, 100), (len(names) - 0.5, -0.5))
        _grid(axes, [0, 50, 100])
        for row, model in enumerate(run.models):
            top = y + 0.51 + _ROW * row
            score = run.score(where, model, measure)
            if index % columns == 0:
                canvas.write(0.15, top, names[row])
            canvas.write(
                x + panel - 0.35,
                top,
                number(score.estimate if score else None),
                text_anchor="end",
            )
            _draw(axes, row, score, looks[model], filled=True)
    return canvas.svg()


def forest(run: Run, where: Condition) -> str:
    if not run.variants or not run.measures:
        return ""
    looks = marks(run)
    names = {model: label(model, 44) for model in run.variants}
    left, width = max(0.5 + CHARACTER * max(map(len, names.values())), 3.0), 3.2
    rows = len(run.measures) * (len(names) + 1)
    canvas = Canvas(
        (left + width + 3.3, _ROW * rows + 0.55),
        (f"Changes from {run.baseline}", f"At {wording.condition(where)}"),
        [
            f"{wording.INTERVALS} A filled mark rose or fell. For a rate, a rise is worse.",
            wording.rule(run),
            *wording.small_print(run),
        ],
    )
    reach = layout.change_axis(run, where)
    axes = Axes(canvas, left, 0.05, width, _ROW * rows, (-reach, reach), (rows - 0.5, -0.5))
    _grid(axes, [reach * step / 2 for step in range(-2, 3)])
    canvas.path(axes.upright(0), stroke=MUTED, stroke_width=0.9)
    axes.name_x("Model minus baseline, in points")
    row = 0
    for measure in run.measures:
        canvas.write(
            0.15, 0.1 + _ROW * row, label(wording.measure(measure), 60), font_weight="bold"
        )
        for model, name in names.items():
            row += 1
            top = 0.09 + _ROW * row
            comparison = run.change(where, model, measure)
            change = wording.change(comparison)
            canvas.write(0.3, top, name)
            _draw(axes, row, comparison, looks[model], filled=change.rose_or_fell)
            if comparison:
                canvas.write(left + width + 0.55, top, change.difference, text_anchor="end")
                canvas.write(left + width + 0.62, top, change.interval, MUTED)
            canvas.write(
                left + width + 1.8, top, change.finding, INK if change.rose_or_fell else MUTED
            )
        row += 1
    return canvas.svg()


def _grid(axes: Axes, ticks: list[float]) -> None:
    for tick in ticks:
        axes.canvas.rule(*axes.upright(tick))
    axes.label_x(numbered(ticks))


def _draw(axes: Axes, row: int, value: Row | None, mark: Mark, filled: bool) -> None:
    if value is None:
        return
    bar = [axes.at(value.low, row), axes.at(value.high, row)]
    axes.canvas.path(bar, stroke=mark.colour, stroke_width=1.2, stroke_linecap="butt")
    if value.figure is not None:
        axes.canvas.dot(axes.at(value.figure, row), mark, filled=filled)
