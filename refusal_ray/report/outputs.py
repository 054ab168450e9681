"""The files that are derived from the trials."""

from pathlib import Path

from refusal_ray.report.files import render_files
from refusal_ray.report.summary import Results
from refusal_ray.store import atomic
from refusal_ray.store.parts import write_table

_EARLIER = (
    *(f"figures/{stem}*.svg" for stem in ("scores", "forest", "plane", "curves")),
    *(
        f"tables/{stem}.{kind}"
        for stem in ("comparisons", "unscored", "audit")
        for kind in ("md", "tex")
    ),
)


def write_outputs(folder: Path, results: Results) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_table(folder / "scores.parquet", results.scores)
    write_table(folder / "comparisons.parquet", results.comparisons)
    write_table(folder / "flips.parquet", results.flips)
    files = render_files(results)
    # Which files there are depends on the trials, so an earlier report may have left others.
    for pattern in _EARLIER:
        for file in folder.glob(pattern):
            file.unlink(missing_ok=True)
    for name, content in files.items():
        atomic.write(folder / name, content)
