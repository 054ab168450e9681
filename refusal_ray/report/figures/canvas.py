"""An SVG figure laid out in inches, with its title above and its legend and judge below.

The figures hold only text, lines and marks at known places, so they are written directly. A
plotting library would take longer over them than all the rest of a report does.
"""

import html
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from refusal_ray.report.marks import Mark
from refusal_ray.text import printable, shortened

Point = tuple[float, float]

INK, MUTED, RULE = "#1a202b", "#5a6474", "#e3e7ed"
CHARACTER = 0.07
"""A generous width for one character of body text, in inches."""

_POINTS = 72
"""In an inch. They are the file's unit, and that of sizes of type and widths of lines."""
_MARGIN, _LINE = 0.15, 0.2
_SHAPES = {
    "circle": "M-4 0a4 4 0 0 0 8 0a4 4 0 0 0-8 0z",
    "square": "M-3.25-3.25h6.5v6.5h-6.5z",
    "up": "M0-4L-4 4h8z",
    "diamond": "M0-4.6L4.6 0L0 4.6L-4.6 0z",
    "down": "M0 4L-4-4h8z",
    "cross": "M-1.33-4h2.66v2.67H4v2.66H1.33V4h-2.66V1.33H-4v-2.66h2.67z",
}
_FILE = """<?xml version="1.0" encoding="utf-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{0:.2f}pt" height="{1:.2f}pt" \
viewBox="0 0 {0:.2f} {1:.2f}" font-family="Inter,system-ui,Helvetica,Arial,sans-serif" \
font-size="9.5" fill="none" stroke-linecap="square" stroke-linejoin="round">
<rect width="100%" height="100%" fill="white"/>
{2}
</svg>
"""


def label(text: str, width: int) -> str:
    return shortened(printable(text), width)


class Canvas:
    """Places are in inches from the top left of the room for the plots. Later things lie on top.

    A `style` is SVG attributes, with _ in place of -.
    """

    def __init__(
        self,
        size: tuple[float, float],
        heading: tuple[str, str],
        footer: Iterable[str],
        legend: Mapping[str, Mark] | None = None,
    ) -> None:
        """`size` is the room for the plots, and `heading` is a title and a subtitle."""
        self._width, body = size
        room = self._width - 2 * _MARGIN
        longest = min(60, int((room - 0.2) / CHARACTER))
        entries = [(label(name, longest), mark) for name, mark in (legend or {}).items()]
        column = 0.45 + CHARACTER * max((len(name) for name, _ in entries), default=0)
        columns = max(1, int(room / column))
        title = _wrap([heading[0]], room / 0.095)
        subtitle = _wrap([heading[1]], room / CHARACTER)
        notes = _wrap(footer, room / 0.059)

        self._top = _MARGIN + _LINE * (len(title) + len(subtitle)) + 0.1
        title_top, legend_top = _MARGIN - self._top, body + 0.05
        notes_top = legend_top + _LINE * math.ceil(len(entries) / columns) + 0.1
        self._height = self._top + notes_top + 0.16 * len(notes) + _MARGIN
        self._elements: list[str] = []

        for row, line in enumerate(title):
            self.write(_MARGIN, title_top + _LINE * row, line, font_size=11.5, font_weight="bold")
        for row, line in enumerate(subtitle, len(title)):
            self.write(_MARGIN, title_top + _LINE * row + 0.02, line, MUTED)
        for index, (name, mark) in enumerate(entries):
            left = _MARGIN + column * (index % columns)
            top = legend_top + _LINE * (index // columns)
            self.dot((left + 0.06, top + 0.08), mark)
            self.write(left + 0.19, top, name)
        for row, line in enumerate(notes):
            self.write(_MARGIN, notes_top + 0.16 * row, line, MUTED, font_size=8)

    def write(
        self, left: float, top: float, text: str, colour: str = INK, turn: int = 0, **style: object
    ) -> None:
        """`turn` is in degrees, clockwise about the text's anchor on its baseline."""
        place = f"translate({self._place((left, top + 0.125))})"
        if turn:
            place += f" rotate({turn})"
        attributes = _attributes(transform=place, fill=colour, **style)
        self._elements.append(f"<text {attributes}>{html.escape(text, quote=False)}</text>")

    def path(self, *pieces: Sequence[Point], **style: object) -> None:
        """A line through the points of each piece."""
        if steps := "".join("M" + "L".join(map(self._place, p)) for p in pieces if len(p) > 1):
            self._elements.append(f"<path {_attributes(d=steps, **style)}/>")

    def rule(self, *points: Point) -> None:
        self.path(points, stroke=RULE, stroke_width=0.8)

    def dot(self, at: Point, mark: Mark, *, filled: bool = True, scale: float = 1) -> None:
        fill, edge, width = (mark.colour, "white", 0.7) if filled else ("white", mark.colour, 1.1)
        attributes = _attributes(
            d=_SHAPES[mark.shape],
            transform=f"translate({self._place(at)}) scale({scale})",
            fill=fill,
            stroke=edge,
            stroke_width=width / scale,
            stroke_linejoin="miter",
        )
        self._elements.append(f"<path {attributes}/>")

    def arrow(self, start: Point, end: Point, colour: str, width: float) -> None:
        """It stops short of the marks at its ends."""
        a, b = complex(*start), complex(*end)
        step = (b - a) / abs(b - a) / _POINTS
        tip = b - (5 + 1.12 * width) * step
        shaft = [a + 5 * step, tip]
        head = [tip, tip - (4.4 + 2.2j) * step, tip - (4.4 - 2.2j) * step, tip]
        pieces = ([(z.real, z.imag) for z in piece] for piece in (shaft, head))
        self.path(*pieces, fill=colour, stroke=colour, stroke_width=width, stroke_linecap="round")

    def svg(self) -> str:
        size = _POINTS * self._width, _POINTS * self._height
        return _FILE.format(*size, "\n".join(self._elements))

    def _place(self, at: Point) -> str:
        return f"{_POINTS * at[0]:.2f} {_POINTS * (self._top + at[1]):.2f}"


@dataclass(frozen=True)
class Axes:
    """A plot on a canvas. `xs` are the values at its left and right, `ys` at its bottom and top."""

    canvas: Canvas
    left: float
    top: float
    width: float
    height: float
    xs: tuple[float, float]
    ys: tuple[float, float]

    def at(self, x: float, y: float) -> Point:
        return (
            self.left + self.width * (x - self.xs[0]) / (self.xs[1] - self.xs[0]),
            self.top + self.height * (self.ys[1] - y) / (self.ys[1] - self.ys[0]),
        )

    def upright(self, x: float) -> list[Point]:
        return [self.at(x, y) for y in self.ys]

    def level(self, y: float) -> list[Point]:
        return [self.at(x, y) for x in self.xs]

    def label_x(self, ticks: Mapping[float, str]) -> None:
        for x, text in ticks.items():
            left, bottom = self.at(x, self.ys[0])
            self.canvas.write(left, bottom + 0.045, text, MUTED, text_anchor="middle")

    def label_y(self, ticks: Mapping[float, str]) -> None:
        for y, text in ticks.items():
            left, top = self.at(self.xs[0], y)
            self.canvas.write(left - 0.07, top - 0.075, text, MUTED, text_anchor="end")

    def name_x(self, text: str, colour: str = INK, below: float = 0.23, **style: object) -> None:
        left, top = self.left + self.width / 2, self.top + self.height + below
        self.canvas.write(left, top, text, colour, 0, text_anchor="middle", **style)


def numbered(ticks: Iterable[float], form: str = "g") -> dict[float, str]:
    return {tick: format(tick, form).replace("-", "−") for tick in ticks}


def _attributes(**values: object) -> str:
    return " ".join([f'{name.replace("_", "-")}="{value}"' for name, value in values.items()])


def _wrap(texts: Iterable[str], width: float) -> list[str]:
    return [line for text in texts for line in textwrap.wrap(printable(text), int(width))]
