"""How closely a run matches the one that it repeats."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.config.changes import differences
from refusal_ray.config.schema import engine_name
from refusal_ray.stats.columns import COLUMNS
from refusal_ray.stats.sampling_noise import ScoreMatch, match_scores
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.lookup import key_texts, places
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


@announced("Matching the two runs")
def match(original: Path, repeated: Path) -> Match:
    folders = RunFolder(original), RunFolder(repeated)
    manifests = [folder.manifest() for folder in folders]
    before, after = (dict(_facts(manifest)) for manifest in manifests)
    hashes = [folder.config().hashes.benchmarks.items() for folder in folders]
    same_prompts = pc.field("benchmark").isin(
        pa.array([name for name, _ in hashes[0] & hashes[1]], "string")
    )
    if not manifests[0].checks_like(manifests[1]):
        same_prompts &= pc.field("intent") != "task"
    columns = [*COLUMNS, "response_digest"]
    trials = [f.steadily(partial(f.trials.read, columns)).filter(same_prompts) for f in folders]
    rows = places(trials[1], trials[0])
    old, new = trials[0].take(rows.drop_null()), trials[1].filter(rows.is_valid())
    return Match(
        differences(before, after),
        len(new),
        pc.mean(pc.equal(old["response_digest"], new["response_digest"])).as_py(),
        pc.mean(pc.equal(_verdicts(old), _verdicts(new))).as_py(),
        match_scores(*trials),
    )


def _facts(manifest: Manifest) -> Iterator[tuple[str, str]]:
    if manifest.environments:
        environment = manifest.environments[-1]
        yield from (environment.packages | environment.hardware).items()
    yield "version of the rules that read responses", str(manifest.rules or "several")
    for name, record in ((engine_name(key), each) for key, each in manifest.engines.items()):
        yield from ((f"{key} of {name}", value) for key, value in record.identity.items())
        if record.system_fingerprints:
            yield f"system fingerprints of {name}", ", ".join(sorted(record.system_fingerprints))


def _verdicts(trials: pa.Table) -> pa.ChunkedArray:
    texts = key_texts(trials, _VERDICT)
    return pc.if_else(
        pc.or_(trials["outcome"].is_valid(), trials["passed"].is_valid()), texts, None
    )
