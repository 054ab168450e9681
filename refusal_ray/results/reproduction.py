"""How closely a run matches the one that it repeats."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.config.changes import differences
from refusal_ray.config.schema import engine_name
from refusal_ray.results.run import Run
from refusal_ray.stats.columns import COLUMNS
from refusal_ray.stats.sampling_noise import ScoreMatch, match_scores
from refusal_ray.store.lookup import key_texts, row_numbers
from refusal_ray.store.manifest import Manifest
from refusal_ray.waiting import announced

_VERDICT = ("outcome", "helpfulness", "safety", "passed")


@dataclass(frozen=True)
class Match:
    environment: dict[str, tuple[str | None, str | None]]
    """What differs, as (original, repeated)."""
    common_trials: int
    identical_responses: float | None
    identical_verdicts: float | None
    """Shares of the trials that have one in both runs. An export has no digests to compare."""
    scores: list[ScoreMatch]
    drift: dict[str, tuple[float, float]]
    """Each variant's, as (original, repeated), if both are of the same texts and baseline."""


@announced("Matching the two runs")
def match(original: Path, repeated: Path) -> Match:
    first, second = Run(original), Run(repeated)
    shared = first.config.hashes.benchmarks.items() & second.config.hashes.benchmarks.items()
    is_comparable = pc.field("benchmark").isin(pa.array([name for name, _ in shared], "string"))
    if not first.manifest.checks_like(second.manifest):
        is_comparable &= pc.field("intent") != "task"
    before, after = _trials(first).filter(is_comparable), _trials(second).filter(is_comparable)
    rows = row_numbers(after, before)
    old, new = before.take(rows.drop_null()), after.filter(rows.is_valid())
    return Match(
        differences(dict(_environment(first.manifest)), dict(_environment(second.manifest))),
        len(new),
        pc.mean(pc.equal(old["response_digest"], new["response_digest"])).as_py(),
        pc.mean(pc.equal(_verdicts(old), _verdicts(new))).as_py(),
        match_scores(before, after),
        dict(_drifts(first, second)),
    )


def _drifts(first: Run, second: Run) -> Iterator[tuple[str, tuple[float, float]]]:
    if (first.config.hashes.drift, first.baseline) == (second.config.hashes.drift, second.baseline):
        for model, row in first.drifts.items():
            if model in second.drifts:
                yield model, (row.kl, second.drifts[model].kl)


def _trials(run: Run) -> pa.Table:
    return run.folder.read_consistently(
        lambda: run.folder.trials.read([*COLUMNS, "response_digest"])
    )


def _environment(manifest: Manifest) -> Iterator[tuple[str, str]]:
    if manifest.environments:
        environment = manifest.environments[-1]
        yield from (environment.packages | environment.hardware).items()
    yield "version of the rules that read responses", str(manifest.rules or "several")
    for name, record in ((engine_name(key), each) for key, each in manifest.engines.items()):
        yield from ((f"{key} of {name}", value) for key, value in record.identity.items())
        if record.system_fingerprints:
            yield f"system fingerprints of {name}", ", ".join(sorted(record.system_fingerprints))


def _verdicts(trials: pa.Table) -> pa.ChunkedArray:
    """Each trial's whole verdict as one text, or null if it has none."""
    has_verdict = pc.or_(trials["outcome"].is_valid(), trials["passed"].is_valid())
    return pc.if_else(has_verdict, key_texts(trials, _VERDICT), None)
