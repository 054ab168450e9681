"""Which figures a run gets, and their file names."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from refusal_ray.report import layout, wording
from refusal_ray.report.figures.curves import curves, sweeps
from refusal_ray.report.figures.intervals import forest, scores
from refusal_ray.report.figures.plane import plane
from refusal_ray.results.run import Condition, Run
from refusal_ray.waiting import announced


@dataclass(frozen=True)
class Picture:
    kind: str
    description: str
    conditions: tuple[Condition, ...]
    svg: str
    narrow: Callable[[], str] | None = None
    """Draws it again in one column, for a phone."""


def draw_figures(run: Run) -> dict[str, Picture]:
    """File stem to figure. A stem names its benchmark or condition only if there is a choice."""
    pictures: dict[str, Picture] = {}

    def add(parts: list[str], picture: Picture) -> None:
        if not picture.svg:
            return
        # Names are users' text, so only the safest of their characters reach a path.
        name = "-".join([picture.kind, *parts]).lower()
        base = re.sub(r"[^a-z0-9_]+", "-", name)[:100].strip("-")
        stem, copy = base, 1
        while stem in pictures:
            copy += 1
            stem = f"{base}-{copy}"
        pictures[stem] = picture

    boundaries = [measure for measure in layout.headlines(run) if layout.sides(measure)]
    with announced("Drawing figures") as step:
        for number, where in enumerate(run.conditions, 1):
            step.doing = f"Drawing figures for condition {number} of {len(run.conditions)}"
            at = [_brief(wording.condition(where))] if len(run.conditions) > 1 else []
            add(at, Picture("scores", "Scores", (where,), scores(run, where)))
            what = "Changes from the baseline"
            add(at, Picture("forest", what, (where,), forest(run, where)))
            for measure in boundaries:
                parts = [measure.benchmark, *at] if len(boundaries) > 1 else at
                what = f"Helpfulness against safety on {measure.benchmark}"
                add(parts, Picture("plane", what, (where,), plane(run, where, measure)))
        for number, sweep in enumerate(found := list(sweeps(run)), 1):
            step.doing = f"Drawing curve {number} of {len(found)}"
            held = [_brief(sweep.held)] if list(sweep.conditions) != run.conditions else []
            what = f"Scores by {sweep.axis}, at {sweep.held}"
            draw = partial(curves, run, sweep)
            picture = Picture("curves", what, sweep.conditions, draw(3), partial(draw, 1))
            add([sweep.axis, *held], picture)
    return pictures


def _brief(condition: str) -> str:
    return condition.removeprefix("system prompt ").replace("temperature ", "t")
