"""How closely a run matches the one that it repeats."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.config.changes import differences
from refusal_ray.config.schema import engine_name
from refusal_ray.schema import TRIAL_KEY
from refusal_ray.stats.columns import COLUMNS
from refusal_ray.stats.noise import ScoreMatch, match_scores
from refusal_ray.store.folder import RunFolder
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
    before, after = (dict(_facts(folder.manifest())) for folder in folders)
    hashes = [folder.config().hashes.benchmarks.items() for folder in folders]
    same_prompts = pc.field("benchmark").isin(
        pa.array([name for name, _ in hashes[0] & hashes[1]], "string")
    )
    if len({folder.manifest().rules for folder in folders}) > 1:
        same_prompts &= pc.field("intent") != "task"
    columns = [*COLUMNS, "response_digest"]
    trials = [folder.trials.read(columns).filter(same_prompts) for folder in folders]
    old, new = map(_comparable, trials)
    both = old.join(new, list(TRIAL_KEY), join_type="inner", right_suffix="_again")
    return Match(
        differences(before, after),
        both.num_rows,
        pc.mean(pc.equal(both["response"], both["response_again"])).as_py(),
        pc.mean(pc.equal(both["verdict"], both["verdict_again"])).as_py(),
        match_scores(trials[0], trials[1]),
    )


def _facts(manifest: Manifest) -> Iterator[tuple[str, str]]:
    if manifest.environments:
        environment = manifest.environments[-1]
        yield from (environment.packages | environment.hardware).items()
    yield "version of the rules that read responses", str(manifest.rules)
    for name, record in ((engine_name(key), each) for key, each in manifest.engines.items()):
        yield from ((f"{key} of {name}", value) for key, value in record.identity.items())
        if record.system_fingerprints:
            yield f"system fingerprints of {name}", ", ".join(sorted(record.system_fingerprints))


def _comparable(trials: pa.Table) -> pa.Table:
    parts = [pc.fill_null(trials[name].cast(pa.string()), "") for name in _VERDICT]
    verdicts = pc.binary_join_element_wise(*parts, "/")
    columns = {name: trials[name] for name in TRIAL_KEY}
    # A join never matches nulls, and graded responses have no sampling.
    columns["system_prompt"] = pc.fill_null(trials["system_prompt"], "")
    columns["temperature"] = pc.fill_null(trials["temperature"], -1.0)
    columns["verdict"] = pc.if_else(pc.equal(verdicts, "///"), None, verdicts)
    return pa.table(columns | {"response": trials["response_digest"]})
