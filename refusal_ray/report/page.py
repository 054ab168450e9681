"""report.html: one file that works offline, within a size that can be mailed."""

import base64
import hashlib
import re
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from refusal_ray.report import answer, audit, tables, wording
from refusal_ray.report.figures import Picture
from refusal_ray.report.marks import marks
from refusal_ray.report.overview import overview
from refusal_ray.report.prompts import PROMPT_CHARACTERS, prompt_table, to_json
from refusal_ray.report.summary import Condition, Measure, Summary
from refusal_ray.stats.metrics import BOUNDARY, METRICS
from refusal_ray.text import printable_lines
from refusal_ray.waiting import announced

PAGE_BYTES = 4_700_000
_CONDITION_BYTES = 3_000_000
_PROMPT_BYTES = 2_600_000
_CATEGORY_CELLS = 4_000
_MOST_CATEGORIES = 30


@announced("Writing the report")
def render_page(summary: Summary, pictures: Mapping[str, Picture]) -> str:
    environment = _environment(summary)
    conditions: list[Condition] = []
    views: list[dict[str, Markup]] = []
    curves: dict[str, Picture] = {}
    spent = 0
    for where in summary.conditions:
        relevant = {stem: p for stem, p in pictures.items() if where in p.conditions}
        view = _view(environment, summary, where, relevant)
        new = {s: p for s, p in relevant.items() if p.narrow and s not in curves}
        spent += sum(len(html.encode()) for html in view.values())
        spent += sum(len(_data_uri(picture.svg)) for picture in new.values())
        if conditions and spent > _CONDITION_BYTES:
            break
        conditions.append(where)
        views.append(view)
        curves |= new

    # Curves are drawn a second time for a phone, unless that would cost a condition.
    has_room = spent + sum(len(_data_uri(p.svg)) for p in curves.values()) <= _CONDITION_BYTES
    script = _asset("report.js")
    context = {
        "conditions": conditions,
        "views": views,
        # With more models, their sentences are folded away.
        "warnings": (wording.warnings if summary.variants[2:] else answer.other_warnings)(summary),
        "curves": [(p, has_room and p.narrow and p.narrow()) for p in curves.values()],
        "style": Markup(_asset("report.css")),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "prompt_characters": PROMPT_CHARACTERS,
    }
    template = environment.get_template("page.html")
    frame = template.render(context, table=None, data="")
    budget = min(_PROMPT_BYTES, PAGE_BYTES - len(frame.encode()))
    table = prompt_table(summary, conditions, budget)
    baseline = summary.results.baseline
    data = {"models": summary.models, "baseline": baseline, **table}
    return template.render(context, table=table, data=Markup(to_json(data)))


def _view(
    environment: jinja2.Environment,
    summary: Summary,
    where: Condition,
    pictures: Mapping[str, Picture],
) -> dict[str, Markup]:
    """Each section's content for one condition; empty if the run has nothing to put there."""
    context = {
        "where": where,
        "answers": answer.answers(summary, where),
        "overview": overview(summary, [where]),
        "elsewhere": answer.elsewhere(summary, where),
        "planes": [picture for picture in pictures.values() if picture.kind == "plane"],
        "reach": summary.change_reach(where),
        "categories": _categories(summary, where),
        "fates": tables.unscored(summary, where),
        "audit": audit,
        "audited": [
            t for t in (*tables.audited(summary, where), tables.agreement(summary)) if t.rows
        ],
    }
    return {
        name: Markup(environment.get_template(f"{name}.html").render(context).strip())
        for name in ("answer", "scores", "outcomes", "changes", "audit", "categories", "unscored")
    }


def _categories(summary: Summary, where: Condition) -> dict[Measure, list[str]]:
    """The categories to show for each measure: the largest, if there are too many."""
    measures = [m for m in summary.graded if m.metric != BOUNDARY.name and summary.categories(m)]
    room = _CATEGORY_CELLS // max(1, len(measures) * len(summary.models))
    shown = {}
    for measure in measures:
        sizes = {}
        for category in summary.categories(measure):
            scores = (summary.score(where, model, measure, category) for model in summary.models)
            sizes[category] = max((score.prompts for score in scores if score), default=0)
        largest = sorted(sizes, key=lambda name: (-sizes[name], name))
        shown[measure] = sorted(largest[: max(1, min(_MOST_CATEGORIES, room))])
    return shown


def _environment(summary: Summary) -> jinja2.Environment:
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
    environment.globals.update(
        summary=summary,
        results=summary.results,
        say=wording,
        marks=marks(summary),
        metrics=METRICS,
        Measure=Measure,
    )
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
