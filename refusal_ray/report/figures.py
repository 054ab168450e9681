"""Which figures a run gets, and what is in them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from refusal_ray.report import charts, wording
from refusal_ray.report.blocks import Picture
from refusal_ray.report.charts import MOST_LINES, ROWS_A_PAGE, Bar, Option, Panel, Point, Spot
from refusal_ray.report.document import Document
from refusal_ray.report.drift import UNIT
from refusal_ray.report.figure_names import brief, stem
from refusal_ray.report.headline import HEADINGS, finding, percent
from refusal_ray.report.ranking import heading
from refusal_ray.results.choice import DRIFT
from refusal_ray.results.readings import WORSE, Reading, tone_of
from refusal_ray.results.run import Condition, Measure
from refusal_ray.stats.columns import ComparisonRow, Row
from refusal_ray.stats.drift import NOISE
from refusal_ray.stats.metrics import BOUNDARY, METRICS, UNDER_REFUSAL
from refusal_ray.text import ABSENT, rough

log = logging.getLogger(__name__)


class Figures:
    """With many models, a figure has the baseline and those that lost most. Tables have all."""

    def __init__(self, document: Document) -> None:
        self.run, self.readings = document.run, document.readings
        self.conditions, self.choice = document.conditions, document.choice
        self.worst = self.readings.ranking[: MOST_LINES - 1]
        self.models = [m for m in self.run.models if m in self.worst or m == self.run.baseline]
        self.can_draw = charts.can_draw()
        if not self.can_draw:
            log.warning(
                "No figures are drawn under this ulimit -v or -d. Lift it, and run `report`."
            )
        self.by_step = cache(self._by_step)  # The summary shows it too.
        self.left_out = ""
        if len(self.worst) < len(self.readings.models):
            self.left_out = (
                f"The {len(self.worst)} of {len(self.readings.models):,} that lost most."
            )

    def summary(self) -> list[Picture]:
        """The three changes, or for a series its curve. A run without a score has none."""
        if not (self.readings.questions and self.can_draw):
            return []
        if self.readings.is_series:
            return [self.by_step(self.conditions[0])._replace(stem="summary")]
        run, groups = self.run, {}
        for metric in self.readings.questions:
            shown = self.readings.ranked(metric)[:MOST_LINES]
            every = [each for m in self.readings.models for each in self.readings.all[m, metric]]
            if shown[0].tone == WORSE and len(every) <= MOST_LINES:
                shown = every
            shown.sort(key=lambda reading: (reading.tone != WORSE, -reading.loss))
            groups[HEADINGS[metric]] = list(map(self._bar, shown))
        title = f"Changes from {run.baseline}" if run.variants else f"{run.baseline}, in percent"
        notes = []
        if len(self.readings.models) > MOST_LINES:
            notes.append(f"The worst {MOST_LINES} of {len(self.readings.models):,} models.")
        if len(run.conditions) > 1:
            notes.append("A model with one row is at its worst condition.")
        chart = charts.bars(groups, run.config.margin if run.variants else None)
        return [self._picture(["summary"], title, chart, *notes)]

    def _bar(self, reading: Reading) -> Bar:
        label = reading.model
        if len(self.run.conditions) > 1:
            label += f", {brief(wording.varied(self.run, reading.where))}"
        if not self.run.variants:
            return _bar(label, reading.score)._replace(text=percent(reading.score) or ABSENT)
        change, word = reading.change, finding(reading)
        if part := reading.only_worse_on:
            change, word = part, f"{word} on {part.benchmark}"
            if part.metric != reading.metric.name:
                word = f"in {METRICS[part.metric].label}, {word}"
        return _bar(label, change)._replace(text=f"{wording.figure(change, rough)} {word}")

    def at(self, where: Condition) -> dict[str, list[Picture]]:
        """The figures of one condition, and the curves through it, by the page's sections."""
        if not (self.readings.questions and self.can_draw):
            return {}
        return {
            "choice": list(self._trade_off(where)),
            "scores": [*self._planes(where), *self._scores(where)],
            "changes": list(self._forest(where)),
            "curves": list(self._curves(where)),
        }

    def _picture(self, name: Sequence[str], title: str, chart: Any, *notes: str) -> Picture:
        """A figure is shared on its own, so it names its judge and what undermines it."""
        run = self.run
        small = " ".join(
            filter(None, [*notes, f"{wording.level(run)} intervals.", wording.judge(run)])
        )
        flags = wording.flags([note for note in run.notes if note.blocks])
        return Picture(stem(name), title, charts.svg(chart, title, [flags, small]))

    def _suffix(self, where: Condition) -> list[str]:
        return [brief(wording.condition(where))] if len(self.run.conditions) > 1 else []

    def _pages(
        self, kind: str, title: str, where: Condition, groups: Mapping[Measure, list[Bar]]
    ) -> Iterator[Picture]:
        """The rows of each measure stay together, and a further page gets its number."""
        measures, notes = list(groups), (f"At {wording.condition(where)}.", self.left_out)
        size = ROWS_A_PAGE // (1 + len(groups[measures[0]]))
        for page, start in enumerate(range(0, len(measures), size), 1):
            own = {wording.measure(m): groups[m] for m in measures[start : start + size]}
            chart = charts.bars(own, self.run.config.margin if kind == "forest" else None)
            name = [kind, *self._suffix(where), *([f"page{page}"] if page > 1 else [])]
            yield self._picture(name, title, chart, *notes)

    def _scores(self, where: Condition) -> Iterator[Picture]:
        run = self.run
        groups = {
            m: [_bar(wording.model(run, name), run.score(where, name, m)) for name in self.models]
            for m in run.measures
        }
        return self._pages("scores", "Scores, from 0 to 100", where, groups)

    def _forest(self, where: Condition) -> Iterator[Picture]:
        run = self.run
        if run.variants:
            groups = {
                m: [_bar(name, run.change(where, name, m)) for name in self.worst]
                for m in run.measures
            }
            yield from self._pages("forest", f"Changes from {run.baseline}", where, groups)

    def _planes(self, where: Condition) -> Iterator[Picture]:
        """Each line leads from the baseline to a model, or along the steps of a series."""
        run = self.run
        paths: dict[str, list[str]] = {model: [model] for model in self.worst if run.variants}
        if self.readings.is_series:
            paths = {name: list(steps) for name, steps in self._series().items()}
        lines = {run.baseline: wording.model(run, run.baseline)}
        lines |= {m: name for name, path in paths.items() for m in path if m != run.baseline}
        boundaries = run.measures_of(BOUNDARY.name)
        for benchmark, _ in boundaries:
            spots = {}
            for model, line in lines.items():
                sides = (
                    run.score(where, model, Measure(benchmark, s.name)) for s in BOUNDARY.sides
                )
                ends = [end for side in sides for end in _span(side) if end is not None]
                if len(ends) == 6:
                    spots[model] = Spot(line, *ends)
            if spots:
                steps = {
                    name: [spots[model] for model in (run.baseline, *path) if model in spots]
                    for name, path in paths.items()
                }
                yield self._picture(
                    ["plane", *([benchmark] if len(boundaries) > 1 else []), *self._suffix(where)],
                    f"Helpfulness and safety on {benchmark}",
                    charts.plane(list(spots.values()), steps),
                    f"At {wording.condition(where)}. Grey lines join equal boundary scores.",
                    "" if self.readings.is_series else self.left_out,
                )

    def _trade_off(self, where: Condition) -> Iterator[Picture]:
        """Harmful requests answered, against what the ranking is by. It has every rank."""
        run, choice = self.run, self.choice
        if not choice or where != choice.where or UNDER_REFUSAL not in self.readings.questions:
            return
        if choice.ranked_by == UNDER_REFUSAL.name:
            return
        is_drift, cost, options = choice.ranked_by == DRIFT, heading(choice.ranked_by), []
        for rank, model, _, unbeaten_for in choice.places:
            if rank is None:
                break
            if not is_drift:
                across = _span(self.readings.at(where, model, METRICS[choice.ranked_by]).score)
            else:
                row = run.drifts[model]
                across = max(row.low, NOISE), max(row.kl, NOISE), max(row.high, NOISE)
            up = _span(self.readings.at(where, model, UNDER_REFUSAL).score)
            options.append(Option(rank, model, bool(unbeaten_for), *across, *up))
        level = _point("", 0, self.readings.at(where, run.baseline, UNDER_REFUSAL))
        yield self._picture(
            ["choice"],
            f"Harmful requests answered, by {cost.lower()}",
            charts.trade_off(
                options, level, f"{cost}: {UNIT if is_drift else 'percent'}", is_drift
            ),
            f"At {wording.condition(where)}. The dashed line is {run.baseline}. A filled variant "
            "is unbeaten for those who want more answers, or for those who want fewer.",
        )

    def _series(self) -> dict[str, dict[str, int]]:
        """Those that hold the worst models, if there are more than a figure has room for."""
        rank = {model: place for place, model in enumerate(self.readings.ranking)}
        series = self.readings.series
        names = sorted(series, key=lambda name: min(rank.get(m, len(rank)) for m in series[name]))
        return {name: series[name] for name in names[: MOST_LINES - 1]}

    def _curves(self, where: Condition) -> Iterator[Picture]:
        run = self.run
        if self.readings.series:
            yield self.by_step(where)
        for axis in Condition._fields:
            held = where._replace(**{axis: None})
            places = {
                c: getattr(c, axis) for c in run.conditions if c._replace(**{axis: None}) == held
            }
            if len(places) < 2:
                continue
            models = sorted(self.models, key=lambda model: model != run.baseline)
            panels = [
                Panel(
                    HEADINGS[metric],
                    [
                        _point(wording.model(run, model), places[each.where], each)
                        for model in models
                        for each in self.readings.all[model, metric]
                        if each.where in places
                    ],
                )
                for metric in self.readings.questions
            ]
            label, at = axis.replace("_", " "), wording.condition(held)
            chart = charts.curves(label, [wording.model(run, model) for model in models], panels)
            name = ["curves", label, *([brief(at)] if len(places) < len(run.conditions) else [])]
            yield self._picture(name, f"By {label}", chart, f"At {at}.", self.left_out)

    def _by_step(self, where: Condition) -> Picture:
        run, series, panels = self.run, self._series(), []
        baseline = wording.model(run, run.baseline)
        for metric in self.readings.questions:
            points = [
                _point(name, step, self.readings.at(where, model, metric))
                for name, steps in series.items()
                for model, step in steps.items()
            ]
            level = _point(baseline, 0, self.readings.at(where, run.baseline, metric))
            falls = (self.readings.until_first_fall(name, metric, where) for name in series)
            panels.append(Panel(HEADINGS[metric], points, level, [max(f) for f in falls if f]))
        return self._picture(
            ["curves", "training step", *self._suffix(where)],
            "By training step",
            charts.curves("training step", [baseline, *series], panels),
            f"At {wording.condition(where)}. The dashed line is {run.baseline}.",
        )


def _span(row: Row | None) -> tuple[float | None, float | None, float | None]:
    return (row.low, row.figure, row.high) if row else (None, None, None)


def _point(line: str, x: float | str, reading: Reading) -> Point:
    return Point(line, x, *_span(reading.score), tone_of(reading.change))


def _bar(label: str, row: Row | None) -> Bar:
    """A change is drawn as a loss, so that worse is on one side for every metric."""
    text, ends = wording.score(row, rough), _span(row)
    if not isinstance(row, ComparisonRow):
        return Bar(label, text, "", *ends)
    sign = 1 if METRICS[row.metric].is_rate else -1
    return Bar(label, text, tone_of(row), *(end and sign * end for end in ends))
