"""The one document. The terminal, the page, the card and a notebook each show a part of it."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from refusal_ray.report import audit, drift, tables, wording
from refusal_ray.report.blocks import Block, Paragraph, Picture, Table
from refusal_ray.report.headline import headline, summary_table
from refusal_ray.report.ranking import ranking_table
from refusal_ray.report.worse import Worse, what_got_worse
from refusal_ray.results import doubts
from refusal_ray.results.choice import Choice, choose
from refusal_ray.results.readings import Readings
from refusal_ray.results.run import Condition, Run


class Section(NamedTuple):
    id: str
    title: str
    lead: str
    blocks: Callable[[Run, Condition], Iterable[Block]]


SECTIONS = (
    Section("scores", "Scores", "Each model on each benchmark", tables.scores_section),
    Section("changes", "Changes", "Each metric against the baseline", tables.changes_section),
    Section("categories", "Categories", "Every category, the worst first", tables.categories),
    Section("unscored", "Health", "Flawed responses and unknown trials", tables.health_section),
    Section("audit", "Audit", "The judge against labels and other judges", audit.corrections),
)
"""What is given for each condition."""


class Document:
    def __init__(self, run: Run) -> None:
        self.run, self.readings = run, Readings(run)

    @property
    def title(self) -> str:
        run = self.run
        if not run.variants:
            return run.baseline
        subject = run.variants[0] if len(run.variants) == 1 else f"{len(run.variants):,} models"
        return f"{subject} against {run.baseline}"

    @cached_property
    def conditions(self) -> list[Condition]:
        """With the one that the headline is about in front."""
        focus = self.readings.focus
        return sorted(self.run.conditions, key=lambda where: not focus or where != focus.where)

    @cached_property
    def headline(self) -> list[Paragraph]:
        return [*self._on_trials(), *drift.headline(self.run)]

    def _on_trials(self) -> list[Paragraph]:
        run = self.run
        if self.readings.questions:
            return list(headline(self.readings))
        if not run.conditions:
            return [Paragraph(wording.NO_TRIALS)] if run.benchmarks or not run.config.drift else []
        return [Paragraph(wording.NO_FINDING), *tables.unknown_intent(run, run.conditions[0])]

    @cached_property
    def table(self) -> list[Table]:
        return [summary_table(self.readings)] if self.readings.questions else []

    @cached_property
    def choice(self) -> Choice | None:
        return choose(self.readings, self.conditions)

    @cached_property
    def ranking(self) -> list[Table]:
        return [ranking_table(self.readings, self.choice)] if self.choice else []

    @cached_property
    def judge(self) -> Paragraph:
        """Who judged, and whether labels bear that out."""
        verdict = audit.verdict(self.run)
        return verdict._replace(text=f"{verdict.text} {wording.judge(self.run)}".strip())

    @cached_property
    def cautions(self) -> list[Paragraph]:
        """Each note once, those that undermine the headline first; then why it cannot tell."""
        readings, notes = self.readings, sorted(self.run.notes, key=lambda note: not note.blocks)
        found = {n.text: Paragraph(n.text, "warning", "Warning:") for n in notes}
        for model in readings.models:
            for metric in readings.questions:
                for text in doubts.about(self.run, readings.of(model, metric)):
                    found.setdefault(text, Paragraph(text, "note"))
        return list(found.values())

    @cached_property
    def worse(self) -> list[Worse]:
        return list(what_got_worse(self.readings))

    def front(self, *pictures: Picture, most_cautions: int | None = None) -> list[Block]:
        """The answer, on one screen."""
        cautions = self.cautions[:most_cautions]
        if more := len(self.cautions) - len(cautions):
            cautions.append(
                Paragraph(f"The report and --full have {more:,} more of these.", "note")
            )
        return [*self.headline, *pictures, *self.table, *self.ranking, self.judge, *cautions]

    def rest(self) -> Iterator[Block]:
        """All that follows the front, but for the figures."""
        yield from drift.tables(self.run)
        for each in self.worse:
            yield from (*each.categories, *each.prompts)
        for section in SECTIONS:
            for where in self.run.conditions:
                yield from section.blocks(self.run, where)
        yield from audit.agreement(self.run)
        yield from self.credits

    @property
    def credits(self) -> list[Paragraph]:
        texts = (wording.CREDIT, *wording.sources(self.run)) if self.run.benchmarks else ()
        return [Paragraph(text, "note") for text in texts]
