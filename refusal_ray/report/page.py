"""The document as HTML: for a notebook, and as report.html, an offline file fit to mail."""

import base64
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from refusal_ray.judges.formats import judge_class
from refusal_ray.report import audit, drift, wording
from refusal_ray.report.blocks import Block, Picture
from refusal_ray.report.document import SECTIONS, Document
from refusal_ray.report.prompt_table import PROMPT_CHARACTERS, prompt_table, to_json
from refusal_ray.report.settings import settings
from refusal_ray.results.run import Condition, Run
from refusal_ray.text import printable_lines

PAGE_BYTES = 4_700_000
_CONDITION_BYTES = 3_000_000
_PROMPT_BYTES = 2_600_000
_MOST_ROWS = 600


def notebook_html(run: Run) -> str:
    """Plain HTML, which takes the notebook's own style. Its classes keep $ from starting maths."""
    from refusal_ray.report.figures import Figures  # Altair takes a third of a second.

    document = Document(run)
    content = _html([*document.front(*Figures(document).summary()), *document.credits])
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def render_page(
    document: Document, summary: Sequence[Picture], pictures: Mapping[str, Sequence[Picture]]
) -> str:
    """`pictures` are those of the first condition, by section."""
    run, script = document.run, _asset("report.js")
    views = _views_that_fit(document, pictures)
    conditions = [where for where in run.conditions if where in views]
    uses_rubric = run.judge and judge_class(run.config.judge).uses_rubric
    context = {
        "document": document,
        "run": run,
        "summary": summary,
        "sections": SECTIONS,
        "conditions": conditions,
        "views": views,
        "choice": [*pictures.get("choice", ())],
        "drift": list(drift.tables(run)),
        "curves": pictures.get("curves"),
        "agreement": list(audit.agreement(run)),
        "blocking": len({note.text for note in run.notes if note.blocks}),
        "has_flips": run.flips["flipped"].null_count < len(run.flips),
        "settings": {setup.name: settings(setup) for setup in run.setups},
        "rubric": run.inputs.rubric if uses_rubric else "",
        "style": Markup(_asset("report.css")),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "prompt_characters": PROMPT_CHARACTERS,
    }
    template = _ENVIRONMENT.get_template("page.html")
    # The page without its table of prompts shows how much room is left for that.
    frame = template.render(context, table=None, data="")
    table = prompt_table(run, conditions, min(_PROMPT_BYTES, PAGE_BYTES - len(frame.encode())))
    focus = document.readings.focus
    first = focus.model if focus else document.readings.models[0]
    data = {"models": run.models, "baseline": run.baseline, "first": first, **vars(table)}
    return template.render(context, table=table, data=Markup(to_json(data)))


def _views_that_fit(
    document: Document, pictures: Mapping[str, Sequence[Picture]]
) -> dict[Condition, dict[str, Markup]]:
    """Each section's content, for as many conditions as fit."""
    views: dict[Condition, dict[str, Markup]] = {}
    spent = 0
    for where in document.conditions:
        own = {} if views else pictures
        view = {s.id: _html([*s.blocks(document.run, where), *own.get(s.id, ())]) for s in SECTIONS}
        spent += sum(len(html.encode()) for html in view.values())
        if views and spent > _CONDITION_BYTES:
            break
        views[where] = view
    return views


def _html(blocks: Iterable[Block]) -> Markup:
    return Markup(_ENVIRONMENT.get_template("blocks.html").render(blocks=blocks).strip())


def _printable(value: Any) -> Any:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return printable_lines(value) if is_text and not value.isprintable() else value


def _typeset(numbers: str) -> str:
    """True minus signs, and no line break inside an interval."""
    unbroken = re.sub(r"(?<=\d), (?=[-+\d])", ",\N{NO-BREAK SPACE}", numbers)
    return re.sub(r"(?<!\w)-(?=\d)", "−", unbroken)


def _breakable(name: str) -> Markup:
    """A line may end between the words of a name such as privacy_public."""
    return Markup("<wbr>").join(re.split(r"(?<=[_/])", printable_lines(name)))


def _asset(name: str) -> str:
    return (resources.files("refusal_ray.report") / "templates" / name).read_text("utf-8")


def _data_uri(svg: str) -> str:
    """As an image, a figure can run nothing, and its ids cannot clash with another's."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("refusal_ray.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=_printable,
)
_ENVIRONMENT.filters.update(html=_html, data_uri=_data_uri, typeset=_typeset, breakable=_breakable)
_ENVIRONMENT.globals.update(say=wording, most_rows=_MOST_ROWS)
