"""A run's findings as a notebook shows them: plain HTML, which takes the notebook's own style."""

from markupsafe import Markup

from refusal_ray.report import answer, wording
from refusal_ray.results.run import Run
from refusal_ray.text import printable_lines

_MOST_ANSWERS = 12


def findings_html(run: Run) -> str:
    found = answer.all_answers(run)
    blocks = [] if found else [_element("p", wording.NO_FINDING)]
    for each in found[:_MOST_ANSWERS]:
        blocks.append(_element("h4", each.title))
        blocks += (_element("p", text) for text in each.paragraphs)
    if more := found[_MOST_ANSWERS:]:
        blocks.append(_element("p", f"{len(more):,} more models or conditions are in report.html."))
    notes = wording.warnings(run) if more else answer.other_warnings(run)
    small_print = wording.INTERVALS, wording.judge(run), *wording.sources(run), *notes
    return "\n".join([*blocks, *(_element("small", text) + "<br>" for text in small_print)])


def _element(tag: str, text: str) -> str:
    """The classes keep a notebook from reading dollar signs as mathematics."""
    template = Markup('<{0} class="tex2jax_ignore mathjax_ignore">{1}</{0}>')
    return str(template.format(tag, printable_lines(text)))
