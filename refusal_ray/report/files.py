"""Every file of a report."""

from refusal_ray.report import markup
from refusal_ray.report.figures import draw_figures
from refusal_ray.report.summary import Results
from refusal_ray.report.tables import findings, tables


def render_files(results: Results) -> dict[str, bytes]:
    """Relative path to content. The same results always give the same bytes."""
    # Imported here so that commands which write no page do not load Jinja.
    from refusal_ray.report.page import render_page

    summary = results.summary
    pictures = draw_figures(summary)
    files = {"report.html": render_page(summary, pictures)}
    if answer := findings(summary):
        files["tables/findings.md"] = markup.markdown(answer)
        files["tables/findings.tex"] = markup.latex(answer)
    for stem, found in tables(summary):
        # The scores are pasted into model cards on their own.
        files[f"tables/{stem}.md"] = markup.markdown([*answer * (stem == "scores"), *found])
        files[f"tables/{stem}.tex"] = markup.latex(found)
    for stem, picture in pictures.items():
        files[f"figures/{stem}.svg"] = picture.svg
    return {path: text.encode() for path, text in files.items()}
