"""Every file of a report."""

from refusal_ray.report import markup
from refusal_ray.report.figures import draw_figures
from refusal_ray.report.tables import findings, tables
from refusal_ray.results.run import Run


def render_files(run: Run) -> dict[str, bytes]:
    """The content of each, by its path in the folder. A run always gives the same bytes."""
    # Imported here so that commands which write no page do not load Jinja.
    from refusal_ray.report.page import render_page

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
