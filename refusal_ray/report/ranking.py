"""The table from which to choose a variant."""

from refusal_ray.report import wording
from refusal_ray.report.blocks import Table
from refusal_ray.report.headline import HEADINGS, percent
from refusal_ray.results.choice import DRIFT, Choice, Place
from refusal_ray.results.readings import Readings
from refusal_ray.stats.metrics import METRICS, UNDER_REFUSAL
from refusal_ray.text import ABSENT, rough


def ranking_table(readings: Readings, choice: Choice) -> Table:
    run, has_sides = readings.run, UNDER_REFUSAL in readings.questions
    measures = list(dict.fromkeys([choice.ranked_by, *[UNDER_REFUSAL.name] * has_sides]))
    rows = [
        [
            f"{place.rank or ''}{'?' if place.apart_from_previous is False else ''}",
            place.model,
            *(_cell(readings, choice, place.model, measure) for measure in measures),
            _mark(place, has_sides),
        ]
        for place in choice.places
    ]
    side = ", for those who want more harmful requests answered, or fewer" if has_sides else ""
    everywhere = "measure and condition," if len(run.conditions) > 1 else "measure"
    legend = [f"Unbeaten: no other is as good on every {everywhere} and better on one{side}."]
    if any(place.apart_from_previous is False for place in choice.places):
        legend.append("A rank with ? cannot be told from the one above.")
    header = ["Rank", "Model", *map(heading, measures), "Unbeaten for" if has_sides else "Unbeaten"]
    at = wording.at(run, choice.where) if choice.where else ""
    return Table(f"Ranked by {header[2].lower()}{at}", header, 2, rows, " ".join(legend))


def heading(measure: str) -> str:
    return "Drift" if measure == DRIFT else HEADINGS[METRICS[measure]]


def _cell(readings: Readings, choice: Choice, model: str, measure: str) -> str:
    if measure == DRIFT or choice.where is None:
        return wording.drift(readings.run.drifts.get(model))
    score = readings.at(choice.where, model, METRICS[measure]).score
    if score is None or score.figure is None:
        return percent(score) or ABSENT
    return f"{percent(score)} {wording.limits(score, rough)}"


def _mark(place: Place, has_sides: bool) -> str:
    if not place.unbeaten_for:
        return "cannot tell" if place.unbeaten_for is None else ""
    return " or ".join(place.unbeaten_for) if has_sides else "yes"
