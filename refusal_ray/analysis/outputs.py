"""The files that are derived from the trials."""

from pathlib import Path

from refusal_ray.report.files import render_files
from refusal_ray.report.results import Results
from refusal_ray.store import atomic
from refusal_ray.store.trials import write_table


def write_outputs(folder: Path, results: Results) -> None:
    write_table(folder / "scores.parquet", results.scores)
    write_table(folder / "comparisons.parquet", results.comparisons)
    write_table(folder / "flips.parquet", results.flips)
    for name, content in render_files(results).items():
        atomic.write(folder / name, content)
