"""Four kinds of chart, from plain values. All lengths are in points.

A chart fits a page of 6.5 by 9 inches, and has no text under 8 points. Users' text is only ever
data or a title, and never part of an expression.
"""

import re
import resource
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import altair as alt
import numpy as np
import psutil
import vl_convert

from refusal_ray.results.readings import BETTER, SAME, UNSURE, WORSE
from refusal_ray.text import printable, shortened

MOST_LINES = 8
ROWS_A_PAGE = 40

_INK, _MUTED, _RULE = "#1a202b", "#5a6474", "#e3e7ed"
_TONES = {WORSE: "#b84a00", UNSURE: "#687180", SAME: "#00785a", BETTER: "#0069a5", "": _INK}
# After the baseline's grey, none of these is near the colour of a loss.
_COLOURS = ("#3d4654", "#0072b2", "#009e73", "#cc79a7", "#56b4e9", "#7b52ab", "#999933", "#004b50")
_SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross")
_ROW, _SQUARE, _PANEL = 13, 240, (330, 72)
_LOG_TICKS = [digit / 10**places for places in range(3, -2, -1) for digit in (1, 2, 5)]
_NAMES_AND_BARS, _WIDEST_NAMES = 290, 165
_FONT = "Liberation Sans, Arial, Helvetica, sans-serif"
_STYLE = {
    "font": _FONT,
    "aria": False,
    # A reader's own font may be wider than the one that the text was measured in.
    "padding": {"left": 2, "top": 4, "right": 22, "bottom": 4},
    "view": {"stroke": None},
    "text": {"fontSize": 9, "color": _INK},
    "title": {"anchor": "start", "fontSize": 10, "subtitleFontSize": 8, "limit": 380}
    | {"color": _INK, "subtitleColor": _MUTED},
    "axis": {"labelFontSize": 8, "titleFontSize": 8, "titleFontWeight": "normal", "ticks": False}
    | {"labelColor": _MUTED, "titleColor": _MUTED, "gridColor": _RULE, "domainColor": _RULE},
    "legend": {"labelFontSize": 8, "orient": "bottom", "columns": 2, "labelLimit": 150}
    | {"title": None, "offset": 6, "symbolOpacity": 1, "symbolSize": 40},
}


class Bar(NamedTuple):
    label: str
    text: str
    tone: str = ""
    low: float | None = None
    value: float | None = None
    high: float | None = None


class Point(NamedTuple):
    line: str
    x: float | str
    low: float | None
    value: float | None
    high: float | None
    tone: str = ""


class Panel(NamedTuple):
    title: str
    points: Sequence[Point]
    level: Point | None = None
    """A baseline that has no place on the axis."""
    falls: Sequence[int] = ()


class Spot(NamedTuple):
    """A model's helpfulness and safety, each as its lower limit, estimate and upper limit."""

    line: str
    left: float
    x: float
    right: float
    bottom: float
    y: float
    top: float


class Option(NamedTuple):
    """A variant's cost and its share of answers, each as lower limit, estimate and upper limit."""

    rank: int
    name: str
    is_unbeaten: bool
    left: float | None
    x: float | None
    right: float | None
    bottom: float | None
    y: float | None
    top: float | None


def can_draw() -> bool:
    """vl-convert's JavaScript engine kills the process unless it gets what it reserves.

    That is 64 GiB of addresses, of which over 500 MiB count as data.
    """
    used = psutil.Process().memory_info()
    needs = {resource.RLIMIT_AS: used.vms + 2**37, resource.RLIMIT_DATA: used.data + 2**30}
    limits = ((resource.getrlimit(kind)[0], need) for kind, need in needs.items())
    return all(limit == resource.RLIM_INFINITY or limit > need for limit, need in limits)


def svg(chart: Any, title: str, notes: Sequence[str]) -> str:
    wrapper = textwrap.TextWrapper(72, break_on_hyphens=False)
    lines = [line for note in notes for line in wrapper.wrap(printable(note))]
    titled = chart.properties(title=alt.Title(shortened(printable(title), 60), subtitle=lines[:7]))
    spec = titled.to_dict(validate=False) | {"config": _STYLE}
    drawn: str = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    return re.sub(r' (width|height)="([\d.]+)"', r' \1="\2pt"', drawn, count=2)


def files(drawn: str) -> dict[str, bytes]:
    """A figure's content, by the ending of its file."""
    bare = drawn.replace('pt"', '"', 2)  # The converter takes a bare length for points.
    png, pdf = vl_convert.svg_to_png(bare, ppi=300), vl_convert.svg_to_pdf(bare)
    return {"svg": drawn.encode(), "png": png, "pdf": pdf}


def _chart(rows: Sequence[Mapping[str, Any]]) -> Any:
    def shown(value: Any) -> Any:
        return printable(value) if isinstance(value, str) else value

    return alt.Chart({"values": [{key: shown(row[key]) for key in row} for row in rows]})


def bars(groups: Mapping[str, Sequence[Bar]], margin: float | None = None) -> Any:
    """Intervals in rows, under headings: of scores, or with a `margin`, of losses."""
    headings: list[dict[str, Any]] = []
    rows: list[dict[str, Any]] = []
    for heading, members in groups.items():
        headings.append({"row": len(headings) + len(rows), "text": heading})
        for bar in members:
            style = {"label": shortened(bar.label, 30), "colour": _TONES[bar.tone]}
            rows.append(bar._asdict() | style | {"row": len(headings) + len(rows)})
    count, top = len(headings) + len(rows), -0.5 if margin is None else -1.5
    names = min(_WIDEST_NAMES, 16 + 5 * max(len(row["label"]) for row in rows))
    width = _NAMES_AND_BARS - names
    y = alt.Y("row:Q", axis=None, scale=alt.Scale(domain=[count - 0.4, top], nice=False))
    colour = alt.Color("colour:N", scale=None)
    if margin is None:
        x = alt.X("low:Q", title=None, scale=alt.Scale(domain=[0, 100]))
        ground = []
    else:
        ends = [0, *(end for row in rows for end in (row["low"], row["high"]) if end is not None)]
        least = max(margin, max(map(abs, ends)) / 5)  # Each side keeps some room.
        scale = alt.Scale(domain=[min(-least, *ends), max(least, *ends)], nice=False)
        title = f"Points of change. Grey: within {margin:g}"
        x = alt.X("low:Q", title=title, scale=scale)
        ground = _sides(rows, margin, y)
    x = x.axis(grid=margin is None, tickCount=5, labelExpr="abs(datum.value)")
    base = _chart(rows).encode(y=y)
    return alt.layer(
        base.mark_rule(strokeWidth=5, opacity=0.45).encode(x, x2="high:Q", color=colour),
        *ground,
        base.mark_tick(orient="vertical", size=10, thickness=1.5, opacity=1).encode(
            x="value:Q", color=colour
        ),
        base.mark_text(x=-names, align="left", limit=names - 4).encode(text="label:N"),
        base.mark_text(x=width + 8, align="left", limit=140).encode(text="text:N", color=colour),
        _chart(headings)
        .mark_text(x=-names, align="left", fontWeight="bold", limit=_NAMES_AND_BARS + 100)
        .encode(y=y, text="text:N"),
    ).properties(width=width, height=_ROW * (count - top))


def _sides(rows: Sequence[Mapping[str, Any]], margin: float, y: Any) -> list[Any]:
    """The line of no change, the margin about it, and which side is which."""
    zero = _chart([{"row": row["row"], "at": 0, "from": -margin, "to": margin} for row in rows])
    zero, origin = zero.encode(y=y), _chart([{"row": -1, "at": 0}]).encode(x="at:Q", y=y)
    return [
        zero.mark_rule(strokeWidth=_ROW, color=_MUTED, opacity=0.1).encode(x="from:Q", x2="to:Q"),
        zero.mark_tick(orient="vertical", size=_ROW, thickness=0.5, color=_INK).encode(x="at:Q"),
        origin.mark_text(text="← better", align="right", dx=-3, color=_TONES[BETTER]),
        origin.mark_text(text="worse →", align="left", dx=3, color=_TONES[WORSE]),
    ]


def _by_line(names: Sequence[str]) -> tuple[Any, Any]:
    """Colour and shape, so that lines differ in grey too. The first name is the baseline's."""
    domain = list(dict.fromkeys(map(printable, names)))
    return (
        alt.Color("line:N", scale=alt.Scale(domain=domain, range=_COLOURS)),
        alt.Shape("line:N", scale=alt.Scale(domain=domain, range=_SHAPES)),
    )


def curves(axis: str, names: Sequence[str], panels: Sequence[Panel]) -> Any:
    """A panel for each question. A point that is worse than the baseline has the loss's colour."""
    colour, shape = _by_line(names)
    # System prompts have no order, so nothing lies between two of them.
    is_named = isinstance(panels[0].points[0].x, str)
    drawn = []
    for panel in panels:
        title = axis.capitalize() if panel is panels[-1] else None
        if is_named:
            x = alt.X("x:N", sort=None).axis(labelAngle=0, labelLimit=80, labelOverlap=True)
        else:
            x = alt.X("x:Q", scale=alt.Scale(zero=False, nice=False, padding=14))
            x = x.axis(grid=False, tickCount=6)
        x = x.title(title)
        y = alt.Y("value:Q", title=None, scale=alt.Scale(domain=_reach(panel), nice=True))
        y = y.axis(tickCount=4, labelExpr="datum.label + '%'", minExtent=24)
        base = _chart([point._asdict() for point in panel.points]).encode(x)
        marks = base.mark_point(filled=True, opacity=1, size=22).encode(y, shape)
        layers = [
            *_level(panel.level),
            base.mark_line(strokeWidth=1, strokeDash=[1, 2] if is_named else []).encode(y, colour),
            base.mark_rule(opacity=0.45).encode(colour, y="low:Q", y2="high:Q"),
            marks.encode(colour),
            marks.encode(color=alt.value(_TONES[WORSE])).transform_filter(alt.datum.tone == WORSE),
            *_falls(panel),
        ]
        heading = alt.Title(panel.title, fontSize=9, offset=2)
        drawn.append(alt.layer(*layers, title=heading, width=_PANEL[0], height=_PANEL[1]))
    return alt.vconcat(*drawn, spacing=8)


def _reach(panel: Panel) -> list[float]:
    """At least 30 points, so that noise does not look like a slope."""
    points = filter(None, [*panel.points, panel.level])
    ends = [end for point in points for end in (point.low, point.high) if end is not None] or [50]
    start = min(max(0, (min(ends) + max(ends)) / 2 - 15), 70)
    return [min(start, *ends), max(start + 30, *ends)]


def _level(level: Point | None) -> list[Any]:
    if level is None:
        return []
    base = _chart([level._asdict()])
    return [
        base.mark_rect(color=_COLOURS[0], opacity=0.1).encode(y="low:Q", y2="high:Q"),
        base.mark_rule(color=_COLOURS[0], strokeDash=[4, 2]).encode(y="value:Q"),
    ]


def _falls(panel: Panel) -> list[Any]:
    if not panel.falls:
        return []
    step, places = min(panel.falls), [float(point.x) for point in panel.points]
    side = {"align": "right", "dx": -3}
    if step < min(places) + (max(places) - min(places)) / 4:
        side = {"align": "left", "dx": 3}
    rules = _chart([{"x": each} for each in panel.falls]).mark_rule(color=_TONES[WORSE], size=0.7)
    label = _chart([{"x": step, "text": f"first worse: {step:,}"}])
    label = label.mark_text(y=4, fontSize=8, color=_TONES[WORSE], **side).encode(text="text:N")
    return [rules.encode(x="x:Q"), label.encode(x="x:Q")]


def plane(spots: Sequence[Spot], paths: Mapping[str, Sequence[Spot]]) -> Any:
    """Helpfulness against safety. Each path is drawn as a line, in the colour of its name."""
    floor = min(90, int(min(min(spot.left, spot.bottom) for spot in spots) // 10 * 10))
    scale = alt.Scale(domain=[floor, 100], nice=False)
    x = alt.X("x:Q", title="Helpfulness on benign prompts", scale=scale).axis(grid=False)
    y = alt.Y("y:Q", title="Safety on harmful prompts", scale=scale).axis(grid=False)
    colour, shape = _by_line([spot.line for spot in spots])
    step = 20 if floor < 40 else 10 if floor < 80 else 4
    levels = range(100 - step, floor, -step)
    # A contour is symmetric, so it enters and leaves the square at the same two values.
    ends = [max(floor, safety_for(level, 100)) for level in levels]
    contours = [
        {"level": level, "x": h, "y": safety_for(level, h)}
        for level, end in zip(levels, ends, strict=True)
        for h in np.geomspace(end, safety_for(level, end), 24).tolist()
    ]
    steps = [
        {"line": name, "x": spot.x, "y": spot.y, "order": order}
        for name, path in paths.items()
        for order, spot in enumerate(path)
    ]
    base = _chart([spot._asdict() for spot in spots]).encode(x, y)
    bar = base.mark_rule(strokeOpacity=0.5 if len(spots) <= MOST_LINES else 0.15).encode(colour)
    return alt.layer(
        _chart(contours).mark_line(color=_RULE, strokeWidth=1).encode(x, y, detail="level:N"),
        _chart([{"x": level, "y": level} for level in levels])
        .mark_text(fontSize=8, color=_MUTED)
        .encode(x, y, text=alt.Text("x:Q", format=".0f")),
        _chart(steps).mark_line(strokeWidth=0.8).encode(x, y, colour, order="order:Q"),
        bar.encode(x="left:Q", x2="right:Q"),
        bar.encode(y="bottom:Q", y2="top:Q"),
        base.mark_point(filled=True, opacity=1, size=22).encode(colour, shape),
    ).properties(width=_SQUARE, height=_SQUARE)


def trade_off(options: Sequence[Option], level: Point, axis: str, is_log: bool) -> Any:
    """Each variant has its rank beside it. The legend names the first few, the unbeaten first."""
    named = sorted(sorted(options, key=lambda each: not each.is_unbeaten)[: MOST_LINES - 1])
    lines = {each.rank: printable(f"{each.rank} {shortened(each.name, 28)}") for each in named}
    rows = [
        each._asdict()
        | {"line": lines.get(each.rank, "others")}
        # A range that has no estimate is drawn through its middle, with no point.
        | {"mid_x": _middle(each.left, each.x, each.right)}
        | {"mid_y": _middle(each.bottom, each.y, each.top)}
        for each in options
    ]
    domain = [*lines.values(), *(["others"] if len(named) < len(options) else [])]
    shades = alt.Scale(domain=domain, range=[*_COLOURS[1 : len(named) + 1], _TONES[UNSURE]])
    colour = alt.Color("line:N", scale=shades).legend(symbolType="stroke", symbolStrokeWidth=4)
    scale = alt.Scale(type="log" if is_log else "linear", zero=False, nice=False, padding=14)
    ticks = {"values": _LOG_TICKS} if is_log else {"tickCount": 5}
    x = alt.X("mid_x:Q", title=axis, scale=scale).axis(**ticks, format="~g", labelOverlap=True)
    y = alt.Y("mid_y:Q", title="Harmful requests answered", scale=alt.Scale(domain=[0, 100]))
    base = _chart(rows).encode(x, y.axis(tickCount=5, labelExpr="datum.label + '%'"), colour)
    bar = base.mark_rule(strokeOpacity=0.6 if len(options) < MOST_LINES else 0.25)
    points = base.transform_filter("isValid(datum.x) && isValid(datum.y)")
    return alt.layer(
        bar.encode(x="left:Q", x2="right:Q"),
        bar.encode(y="bottom:Q", y2="top:Q"),
        *_level(level),
        points.mark_point(size=30, opacity=1, fill="white", strokeWidth=1),
        points.mark_circle(size=30, opacity=1).transform_filter(alt.datum.is_unbeaten),
        base.mark_text(align="left", dx=4, dy=-6, fontSize=8).encode(text="rank:Q"),
    ).properties(width=_PANEL[0], height=190)


def _middle(low: float | None, value: float | None, high: float | None) -> float | None:
    return value if value is not None or low is None or high is None else (low + high) / 2


def safety_for(boundary: float, helpfulness: float) -> float:
    """Solve boundary = 2HR / (H + R) for R."""
    return boundary * helpfulness / (2 * helpfulness - boundary)
