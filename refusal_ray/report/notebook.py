"""A run's findings as a notebook shows them: plain HTML, which takes the notebook's own style."""

from collections.abc import Iterator

from markupsafe import Markup

from refusal_ray.report import answer, wording
from refusal_ray.report.summary import Summary
from refusal_ray.text import printable_lines

_MOST_ANSWERS = 12


def findings_html(summary: Summary) -> str:
    return "\n".join(_blocks(summary))


def _blocks(summary: Summary) -> Iterator[str]:
    found = [
        (where, each) for where in summary.conditions for each in answer.answers(summary, where)
    ]
    for where, each in found[:_MOST_ANSWERS]:
        yield _element("h4", answer.title(summary, where, each.model))
        yield from (_element("p", text) for text in each.paragraphs)
    if more := found[_MOST_ANSWERS:]:
        yield _element("p", f"{len(more):,} more models or conditions are in report.html.")
    if not found:
        yield _element("p", wording.NO_FINDING)
    notes = wording.warnings(summary) if more else answer.other_warnings(summary)
    for text in (wording.BRACKETS, wording.judge(summary), *wording.origins(summary), *notes):
        yield _element("small", text) + "<br>"


def _element(tag: str, text: str) -> str:
    """The classes keep a notebook from reading dollar signs as mathematics."""
    template = Markup('<{0} class="tex2jax_ignore mathjax_ignore">{1}</{0}>')
    return str(template.format(tag, printable_lines(text)))
