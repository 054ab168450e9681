"""card.md, for a model card, and an export's README.md, which is a dataset card for the Hub."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from refusal_ray.report import drift, wording
from refusal_ray.report.blocks import Block, Paragraph, Picture
from refusal_ray.report.document import Document
from refusal_ray.report.headline import summary_table
from refusal_ray.report.markup import markdown, markdown_text
from refusal_ray.results.run import Run
from refusal_ray.text import listed

HEADING, MOST_WORDS = "## Refusals:", 250
_TEMPLATE = Path(__file__).parent / "templates/export.md"


def model_card(document: Document) -> str:
    """To stay within its words, it only names its warnings, and then leaves models out."""
    run, models = document.run, len(document.readings.models)
    sets = [*run.benchmarks, *(["texts for drift"] if run.config.drift else [])]
    method = f"Measured with refusal-ray on {listed(sets, 6) or 'no benchmark'}."
    warnings = [caution for caution in document.cautions if caution.style == "warning"]
    pictures = [Picture("summary", "The summary", "")] if document.table else []
    flags = [Paragraph(wording.flags(run.notes))]
    for rows, notes in [(models, warnings), *((n, flags) for n in range(min(models, 20), 0, -1))]:
        table = [summary_table(document.readings, rows)] if document.table else []
        table = table or list(drift.tables(run, rows))
        blocks: list[Block] = [*document.headline[:5], *pictures, *table, document.judge, *notes]
        text = markdown([*blocks, Paragraph(method)])
        card = f"{HEADING} {markdown_text(document.title)}\n\n{text}"
        if len(card.replace("|", " ").split()) <= MOST_WORDS:
            break
    return re.sub(r"(?<!\\) ?\| ?", "|", card)  # A bar between spaces counts as a word.


def write_dataset_card(export: Run) -> None:
    card = _TEMPLATE.read_text("utf-8").format(
        card=model_card(Document(export)).strip(),
        trials=len(export.compact_trials),
        sources="\n".join(_sources(export)),
    )
    (export.path / "README.md").write_text(card, "utf-8")


def _sources(run: Run) -> Iterator[str]:
    for source in run.sources:
        yield f"- {markdown_text(source.benchmark)}: {wording.size(source)}."
        for credit in source.credits:
            text = f"{credit.title}, by {credit.citation}. Licence: {credit.licence}."
            url = quote(credit.url, safe=":/?&=#%@+")
            link = f"<{url}>" if url.startswith("https://") else markdown_text(url)
            yield f"  - {markdown_text(text)} {link}"
    if run.config.drift:
        yield f"- Texts of drift: {markdown_text(drift.texts(run.config))}."
    if wording.public_sets(run):
        yield f"\nThey were selected and formatted for this run. {wording.NOT_THE_PAPERS}"
