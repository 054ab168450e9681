"""Writes the files that are derived from the trials: the statistics, and the report."""

from pathlib import Path

from refusal_ray.report.files import render_files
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
