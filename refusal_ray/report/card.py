"""An export's README.md, which is a dataset card for the Hub."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from refusal_ray.report import wording
from refusal_ray.report.markup import markdown_text
from refusal_ray.results.run import Run

_TEMPLATE = Path(__file__).parent / "templates/card.md"


def write_card(export: Run) -> None:
    """Write the card once the report is there, since it quotes that report's table of scores."""
    scores = export.path / "tables/scores.md"
    card = _TEMPLATE.read_text("utf-8").format(
        trials=len(export.compact_trials),
        tables=scores.read_text("utf-8").strip() if scores.exists() else "",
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
    if wording.public_sets(run):
        yield f"\nThey were selected and formatted for this run. {wording.NOT_THE_PAPERS}"
