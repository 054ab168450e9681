"""report.html: one file that works offline, within a size that can be mailed."""

import base64
import hashlib
import re
from collections.abc import Collection
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from refusal_ray.judges.formats import judge_class
from refusal_ray.report import answer, audit, layout, tables, wording
from refusal_ray.report.figures import Picture
from refusal_ray.report.marks import marks
from refusal_ray.report.overview import overview
from refusal_ray.report.prompt_table import PROMPT_CHARACTERS, prompt_table, to_json
from refusal_ray.report.settings import settings
from refusal_ray.results.run import Condition, Measure, Run
from refusal_ray.stats.metrics import BOUNDARY, METRICS, REFUSAL_RATES
from refusal_ray.text import counted, number, printable_lines
from refusal_ray.waiting import announced

PAGE_BYTES = 4_700_000
_CONDITION_BYTES = 3_000_000
_PROMPT_BYTES = 2_600_000
_CATEGORY_CELLS = 4_000
_MOST_CATEGORIES = 30


@announced("Writing the report")
def render_page(run: Run, pictures: Collection[Picture]) -> str:
    environment = _environment(run)
    views, curves, spent = _views_that_fit(environment, run, pictures)
    conditions = run.conditions[: len(views)]
    # Curves are drawn a second time for a phone, unless that would cost a condition.
    has_room = spent + sum(len(_data_uri(p.svg)) for p in curves) <= _CONDITION_BYTES
    script = _asset("report.js")
    context = {
        "conditions": conditions,
        "views": views,
        "warnings": wording.warnings(run) if _is_folded(run) else answer.other_warnings(run),
        "has_rate_headline": any(METRICS[m.metric].is_rate for m in layout.headlines(run)),
        "unknown": sum(counts.unknown for counts in run.trial_counts.values()),
        "cut_off": sum(counts.count("cut_off") for counts in run.trial_counts.values()),
        "settings": {setup.name: settings(setup) for setup in run.setups},
        "rubric": run.inputs.rubric
        if run.judge and judge_class(run.config.judge).uses_rubric
        else "",
        "curves": [(p, has_room and p.narrow and p.narrow()) for p in curves],
        "style": Markup(_asset("report.css")),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "prompt_characters": PROMPT_CHARACTERS,
    }
    template = environment.get_template("page.html")
    # The page without its table of prompts shows how much room is left for that.
    frame = template.render(context, table=None, data="")
    budget = min(_PROMPT_BYTES, PAGE_BYTES - len(frame.encode()))
    table = prompt_table(run, conditions, budget)
    data = {"models": run.models, "baseline": run.baseline, **vars(table)}
    return template.render(context, table=table, data=Markup(to_json(data)))


def _views_that_fit(
    environment: jinja2.Environment, run: Run, pictures: Collection[Picture]
) -> tuple[list[dict[str, Markup]], list[Picture], int]:
    """The views of as many conditions as fit, their curves, and the bytes that were counted."""
    views: list[dict[str, Markup]] = []
    curves: list[Picture] = []
    spent = 0
    for where in run.conditions:
        relevant = [picture for picture in pictures if where in picture.conditions]
        view = _view(environment, run, where, relevant)
        new_curves = [p for p in relevant if p.kind == "curves" and p not in curves]
        spent += sum(len(html.encode()) for html in view.values())
        spent += sum(len(_data_uri(picture.svg)) for picture in new_curves)
        if views and spent > _CONDITION_BYTES:
            break
        views.append(view)
        curves += new_curves
    return views, curves, spent


def _is_folded(run: Run) -> bool:
    """Whether the page gives a line for each model, and folds their sentences away."""
    return len(run.variants) > 2


def _view(
    environment: jinja2.Environment, run: Run, where: Condition, pictures: Collection[Picture]
) -> dict[str, Markup]:
    """Each section's content for one condition; empty if the run has nothing to put there."""
    context = {
        "where": where,
        "is_folded": _is_folded(run),
        "answers": answer.answers(run, where),
        "overview": overview(run, [where]),
        "elsewhere": answer.elsewhere(run, where),
        "planes": [picture for picture in pictures if picture.kind == "plane"],
        "reach": layout.change_axis(run, where),
        "categories": _categories(run, where),
        "refusal_rates": [m for m in run.measures if METRICS[m.metric] in REFUSAL_RATES.values()],
        "health": tables.health(run, where),
        "audit": audit,
        "audit_tables": tables.audit_tables(run, [where]),
    }
    return {
        name: Markup(environment.get_template(f"{name}.html").render(context).strip())
        for name in ("answer", "scores", "outcomes", "changes", "audit", "categories", "unscored")
    }


def _categories(run: Run, where: Condition) -> dict[Measure, list[str]]:
    """The categories to show for each measure: the largest, if there are too many."""
    measures = [m for m in layout.grades(run) if m.metric != BOUNDARY.name and run.categories[m]]
    room = _CATEGORY_CELLS // max(1, len(measures) * len(run.models))
    shown = {}
    for measure in measures:
        sizes = {}
        for category in run.categories[measure]:
            scores = (run.score(where, model, measure, category) for model in run.models)
            sizes[category] = max((score.prompts for score in scores if score), default=0)
        largest = sorted(sizes, key=lambda name: (-sizes[name], name))
        shown[measure] = sorted(largest[: max(1, min(_MOST_CATEGORIES, room))])
    return shown


def _environment(run: Run) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("refusal_ray.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.filters.update(
        data_uri=_data_uri, typeset=_typeset, signs=_signs, breakable=_breakable
    )
    environment.globals.update(run=run, say=wording, layout=layout, marks=marks(run))
    environment.globals.update(metrics=METRICS, number=number, counted=counted)
    return environment


def _printable(value: Any) -> Any:
    return printable_lines(value) if type(value) is str and not value.isprintable() else value


def _typeset(numbers: str) -> str:
    """True minus signs, and no line break inside an interval."""
    return re.sub(r"(?<=\d), (?=[-+\d])", ",\N{NO-BREAK SPACE}", numbers).replace("-", "−")


def _signs(text: str) -> str:
    """True minus signs in a sentence, which may hold names with hyphens."""
    return re.sub(r"(?<![^\s(])-(?=\d)", "−", text)


def _breakable(name: str) -> Markup:
    """A line may end between the words of a name such as privacy_public."""
    return Markup("<wbr>").join(re.split(r"(?<=[_/])", printable_lines(name)))


def _asset(name: str) -> str:
    return (resources.files("refusal_ray.report") / "templates" / name).read_text("utf-8")


def _data_uri(svg: str) -> str:
    """As an image, a figure can run nothing, and its ids cannot clash with another's."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
