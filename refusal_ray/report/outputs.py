"""Writes the files that are derived from the trials: the statistics, and the report."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from refusal_ray.errors import UsageError
from refusal_ray.report import audit, drift, figure_names, markup, tables
from refusal_ray.report.blocks import Block, Picture
from refusal_ray.report.card import HEADING, model_card
from refusal_ray.report.document import Document
from refusal_ray.report.page import render_page
from refusal_ray.results.run import Run
from refusal_ray.store import atomic
from refusal_ray.store.folder import MANIFEST_FILE
from refusal_ray.store.parts import write_table
from refusal_ray.waiting import announced

_STATISTICS = ("summary", "scores", "comparisons", "flips", "drift", "agreement")
_TABLES = {
    "scores": (tables.scores, audit.corrected_rates),
    "metrics": (tables.metrics,),
    "comparisons": (tables.comparisons,),
    "categories": (tables.categories,),
    "unscored": (tables.health,),
    "audit": (audit.corrections,),
}
_TABLES_OF_THE_RUN = {"audit": audit.agreement, "drift": drift.tables}
"""These are the same under every condition."""


def write_outputs(folder: Path, run: Run, every_condition: bool = False) -> None:
    """Figures take time, so by default they are of the condition that the headline is about."""
    files = render_files(run, every_condition)
    parquet = {f"{stem}.parquet": getattr(run, stem) for stem in _STATISTICS}
    if (folder / "report.html").exists() or (folder / MANIFEST_FILE).exists():
        _remove_earlier(folder, run)
    elif taken := [name for name in (*files, *parquet) if (folder / name).exists()]:
        raise UsageError(f"The report would overwrite {folder / taken[0]}. Choose another folder.")
    card = folder / "card.md"
    if card.exists() and not card.read_bytes().startswith(HEADING.encode()):
        files.pop("card.md", None)  # It is the user's own.
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in parquet.items():
        write_table(folder / name, table)
    for name, content in files.items():
        atomic.write(folder / name, content)


def _remove_earlier(folder: Path, run: Run) -> None:
    """Which files a report has depends on the trials, and none may stay with older figures."""
    ours = figure_names.pattern(run)
    figures = (file for file in folder.glob("figures/*") if ours.fullmatch(file.name))
    tables = (folder / f"tables/{stem}.{ending}" for stem in _TABLES for ending in ("md", "tex"))
    for file in (*figures, *tables):
        file.unlink(missing_ok=True)


@announced("Writing the report")
def render_files(run: Run, every_condition: bool = False) -> dict[str, bytes]:
    """The content of each file of the report, by its path in the folder."""
    # These imports are late, since Altair takes a third of a second.
    from refusal_ray.report import charts
    from refusal_ray.report.figures import Figures

    document = Document(run)
    figures = Figures(document)
    summary = figures.summary()
    drawn = [figures.at(where) for where in document.conditions[: None if every_condition else 1]]
    texts = {
        "report.html": render_page(document, summary, drawn[0] if drawn else {}),
        "card.md": model_card(document),
    }
    for stem, blocks in _table_files(document):
        texts[f"tables/{stem}.md"] = markup.markdown(blocks)
        texts[f"tables/{stem}.tex"] = markup.latex(blocks)
    files = {path: text.encode() for path, text in texts.items()}
    pictures = [picture for each in drawn for section in each.values() for picture in section]
    converted = cache(charts.files)
    for stem, picture in _with_distinct_stems([*summary, *pictures]).items():
        files |= {f"figures/{stem}.{end}": data for end, data in converted(picture.svg).items()}
    return files


def _table_files(document: Document) -> Iterator[tuple[str, list[Block]]]:
    """A file with no rows is left out. The others end with the warnings and the credits."""
    run = document.run
    if document.table or document.ranking:
        judge = document.judge  # As small print, LaTeX would hide it in a comment.
        yield "findings", [judge._replace(style="") if b is judge else b for b in document.front()]
    warnings = [caution for caution in document.cautions if caution.style == "warning"]
    for stem in dict.fromkeys([*_TABLES, *_TABLES_OF_THE_RUN]):
        makers = _TABLES.get(stem, ())
        blocks: list[Block] = [t for c in run.conditions for make in makers for t in make(run, c)]
        if stem in _TABLES_OF_THE_RUN:
            blocks += _TABLES_OF_THE_RUN[stem](run)
        if blocks:
            yield stem, [*blocks, *warnings, *document.credits]


def _with_distinct_stems(pictures: Iterable[Picture]) -> dict[str, Picture]:
    """A curve comes once from each of its conditions, and two names can give one stem."""
    named: dict[str, Picture] = {}
    for picture in dict.fromkeys(pictures):
        stem, copy = picture.stem, 1
        while stem in named:
            copy += 1
            stem = f"{picture.stem}-{copy}"
        named[stem] = picture
    return named
