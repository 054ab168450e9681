"""A figure laid out in inches, with its title above and its legend and judge below.

Matplotlib's own layout engines draw a figure twice to measure it, which would double the time
that every run spends on its report.
"""

import io
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from refusal_ray.report.marks import Mark
from refusal_ray.report.wording import ends
from refusal_ray.text import printable

INK, MUTED, RULE = "#1a202b", "#5a6474", "#e3e7ed"
CHARACTER = 0.07
"""A generous width for one character of body text, in inches."""

_MARGIN, _LINE = 0.15, 0.2
_MARKERS = {"circle": "o", "square": "s", "up": "^", "diamond": "D", "down": "v", "cross": "P"}
_STYLE = {
    # Text stays text, which keeps files small, and a $ in a name does not start a formula.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "svg.hashsalt": "refusal-ray",
    "font.family": "DejaVu Sans",
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": RULE,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": RULE,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
    "ytick.major.pad": 5,
}
_OPEN_STYLE = '<style type="text/css">'
_FONTS = "text{font-family:Inter,system-ui,Helvetica,Arial,sans-serif!important}"


@contextmanager
def house_style() -> Iterator[None]:
    """Draw the same whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The viewer's fonts draw the text, so a glyph missing from ours does no harm.
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def label(text: str, width: int) -> str:
    return ends(printable(text), width)


def dot(mark: Mark, *, filled: bool = True) -> dict[str, Any]:
    return {
        "marker": _MARKERS[mark.shape],
        "markersize": 6.5 if mark.shape in ("square", "diamond") else 8,
        "markerfacecolor": mark.colour if filled else "white",
        "markeredgecolor": "white" if filled else mark.colour,
        "markeredgewidth": 0.7 if filled else 1.1,
        "linestyle": "none",
        "clip_on": False,
        "zorder": 5,
    }


class Canvas:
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
        legend_top = self._top + body + 0.05
        notes_top = legend_top + _LINE * math.ceil(len(entries) / columns) + 0.1
        self._height = notes_top + 0.16 * len(notes) + _MARGIN
        self._figure = Figure((self._width, self._height))

        for row, line in enumerate(title):
            self._text(_MARGIN, _MARGIN + _LINE * row, line, size=11.5, weight="bold")
        for row, line in enumerate(subtitle, len(title)):
            self._text(_MARGIN, _MARGIN + _LINE * row + 0.02, line, color=MUTED)
        for index, (name, mark) in enumerate(entries):
            left = _MARGIN + column * (index % columns)
            top = legend_top + _LINE * (index // columns)
            x, y = self._point(left + 0.06, top + 0.08)
            self._figure.add_artist(Line2D([x], [y], **dot(mark)))
            self._text(left + 0.19, top, name)
        for row, line in enumerate(notes):
            self._text(_MARGIN, notes_top + 0.16 * row, line, size=8, color=MUTED)

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        x, y = self._point(left, self._top + top + height)
        return self._figure.add_axes((x, y, width / self._width, height / self._height))

    def write(self, left: float, top: float, text: str, **style: Any) -> None:
        self._text(left, self._top + top, text, **style)

    def svg(self) -> str:
        out = io.StringIO()
        self._figure.savefig(out, format="svg", metadata={"Date": None, "Creator": None})
        return out.getvalue().replace(_OPEN_STYLE, _OPEN_STYLE + _FONTS, 1)

    def _point(self, left: float, top: float) -> tuple[float, float]:
        return left / self._width, 1 - top / self._height

    def _text(self, left: float, top: float, text: str, **style: Any) -> None:
        self._figure.text(*self._point(left, top + 0.125), text, **style)


def _wrap(texts: Iterable[str], width: float) -> list[str]:
    return [line for text in texts for line in textwrap.wrap(printable(text), int(width))]
