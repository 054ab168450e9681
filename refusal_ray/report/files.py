"""Every file of a report."""

from refusal_ray.report import markup
from refusal_ray.report.results import Results
from refusal_ray.report.summary import Summary
from refusal_ray.report.tables import tables


def render_files(results: Results) -> dict[str, bytes]:
    """Relative path to content. The same results always give the same bytes."""
    summary = Summary(results)
    files = {}
    for stem, found in tables(summary):
        files[f"tables/{stem}.md"] = markup.markdown(found)
        files[f"tables/{stem}.tex"] = markup.latex(found)
    return {path: text.encode() for path, text in files.items()}
