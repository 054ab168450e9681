"""Drift in words, and as a table."""

from collections.abc import Iterator

from refusal_ray.config.schema import Config
from refusal_ray.report import wording
from refusal_ray.report.blocks import Paragraph, Table
from refusal_ray.report.wording import nats
from refusal_ray.results.choice import FEWEST_VARIANTS
from refusal_ray.results.run import Run
from refusal_ray.stats.drift import NOISE, DriftRow
from refusal_ray.text import counted

UNIT = "KL divergence in nats a token"


def headline(run: Run) -> Iterator[Paragraph]:
    """It calls no drift good or bad: what is small depends on the model."""
    rows = _least_first(run)
    if len(rows) >= FEWEST_VARIANTS:
        least, most = (f"{nats(row.kl)} for {row.model}" for row in (rows[0], rows[-1]))
        yield Paragraph(f"from {least} to {most} ({UNIT}).", claim="Drift:")
        return
    for row in rows:
        limits = f"; 95% interval {nats(row.low)} to {nats(row.high)}" if row.high >= NOISE else ""
        text = f"{nats(row.kl)} ({UNIT}{limits})."
        yield Paragraph(text, claim=f"Drift of {row.model}:")
    if run.config.drift and not (run.variants or run.notes_on_drift or run.manifest.exported):
        yield Paragraph(f"{run.baseline} has read the texts. For drift, `compare` it with a run.")


def tables(run: Run, most: int | None = None) -> Iterator[Table]:
    if rows := _least_first(run)[:most]:
        cells = [[r.model, wording.drift(r), nats(r.median), nats(r.first_token)] for r in rows]
        count = counted(rows[0].prompts, "text")
        legend = f"{UNIT}, over the answers of {count}. Brackets hold 95% intervals."
        if left_out := len(run.drifts) - len(rows):
            legend += f" {left_out:,} more models are in the report."
        header = ["Model", "Drift", "Median text", "First token"]
        yield Table(f"Drift from {run.baseline}", header, 1, cells, legend)


def texts(config: Config) -> str:
    source = "built in, and model-written" if config.drift is True else config.drift
    return f"{source}; {str(config.hashes.drift)[:12]}"


def _least_first(run: Run) -> list[DriftRow]:
    return sorted(run.drifts.values(), key=lambda row: row.kl)
