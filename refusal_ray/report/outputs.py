"""Writes the files that are derived from the trials: the statistics, and the report."""

from pathlib import Path

from refusal_ray.report import markup
from refusal_ray.report.figures import draw_figures
from refusal_ray.report.page import render_page
from refusal_ray.report.tables import findings, tables
from refusal_ray.results.run import Run
from refusal_ray.store import atomic
from refusal_ray.store.parts import write_table

_OPTIONAL_FILES = (
    *(f"figures/{stem}*.svg" for stem in ("scores", "forest", "plane", "curves")),
    *(
        f"tables/{stem}.{kind}"
        for stem in ("comparisons", "unscored", "audit")
        for kind in ("md", "tex")
    ),
)


def write_outputs(folder: Path, run: Run) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_table(folder / "scores.parquet", run.scores)
    write_table(folder / "comparisons.parquet", run.comparisons)
    write_table(folder / "flips.parquet", run.flips)
    files = render_files(run)
    # Which files there are depends on the trials, so an earlier report may have left others.
    for pattern in _OPTIONAL_FILES:
        for file in folder.glob(pattern):
            file.unlink(missing_ok=True)
    for name, content in files.items():
        atomic.write(folder / name, content)


def render_files(run: Run) -> dict[str, bytes]:
    """The content of each file of the report, by its path in the folder."""
    pictures = draw_figures(run)
    files = {"report.html": render_page(run, pictures.values())}
    if answer := findings(run):
        files["tables/findings.md"] = markup.markdown(answer)
        files["tables/findings.tex"] = markup.latex(answer)
    for stem, found in tables(run):
        # The scores are pasted into model cards on their own, so they begin with the answer.
        opening = answer if stem == "scores" else []
        files[f"tables/{stem}.md"] = markup.markdown([*opening, *found])
        files[f"tables/{stem}.tex"] = markup.latex(found)
    for stem, picture in pictures.items():
        files[f"figures/{stem}.svg"] = picture.svg
    return {path: text.encode() for path, text in files.items()}
