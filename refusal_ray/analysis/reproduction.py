"""How closely a run matches the one that it repeats."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.analysis.run import open_run
from refusal_ray.schema import TRIAL_KEY
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.manifest import Manifest

_VERDICT = ("outcome", "helpfulness", "safety", "passed")
_SCORE_KEY = ("model", "benchmark", "system_prompt", "temperature", "metric")


@dataclass(frozen=True)
class ScoreMatch:
    model: str
    benchmark: str
    system_prompt: str
    temperature: float | None
    metric: str
    original: float
    repeated: float
    beyond_noise: bool


@dataclass(frozen=True)
class Match:
    environment: dict[str, tuple[str | None, str | None]]
    """What differs, as (original, repeated)."""
    common_trials: int
    identical_responses: float | None
    identical_verdicts: float | None
    """Shares of the trials that have one in both runs. An export has no digests to compare."""
    scores: list[ScoreMatch]


def match(original: Path, repeated: Path) -> Match:
    folders = RunFolder(original), RunFolder(repeated)
    before, after = (dict(_facts(folder.manifest())) for folder in folders)
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    old, new = map(_fingerprints, folders)
    both = old.join(new, list(TRIAL_KEY), join_type="inner", right_suffix="_again")
    return Match(
        {key: pair for key, pair in pairs.items() if pair[0] != pair[1]},
        both.num_rows,
        pc.mean(pc.equal(both["response"], both["response_again"])).as_py(),
        pc.mean(pc.equal(both["verdict"], both["verdict_again"])).as_py(),
        _scores(open_run(original).scores, open_run(repeated).scores),
    )


def _facts(manifest: Manifest) -> Iterator[tuple[str, str]]:
    if manifest.environments:
        environment = manifest.environments[-1]
        yield from (environment.packages | environment.hardware).items()
    for name, record in (manifest.models | {"the judge": manifest.judge}).items():
        yield from ((f"{key} of {name}", value) for key, value in record.identity.items())
        if record.system_fingerprints:
            yield f"system fingerprints of {name}", ", ".join(sorted(record.system_fingerprints))


def _fingerprints(folder: RunFolder) -> pa.Table:
    trials = folder.trials.read([*TRIAL_KEY, *_VERDICT, "response_digest"])
    parts = [pc.fill_null(trials[name].cast(pa.string()), "") for name in _VERDICT]
    verdicts = pc.binary_join_element_wise(*parts, "/")
    columns = {name: trials[name] for name in TRIAL_KEY}
    # A join never matches nulls, and graded responses have no temperature.
    columns["temperature"] = pc.fill_null(trials["temperature"], -1.0)
    columns["verdict"] = pc.if_else(pc.equal(verdicts, "///"), None, verdicts)
    return pa.table(columns | {"response": trials["response_digest"]})


def _scores(original: pa.Table, repeated: pa.Table) -> list[ScoreMatch]:
    """The threshold is Bonferroni's, so a faithful repeat is flagged at most one time in 20."""
    old, new = _whole_benchmarks(original), _whole_benchmarks(repeated)
    keys = [key for key in old if key in new]
    widening = NormalDist().inv_cdf(1 - 0.025 / (len(keys) or 1)) / 1.96
    matches = []
    for key in keys:
        a, b = old[key], new[key]
        noise = widening * math.hypot(_margin(a), _margin(b))
        beyond = abs(b["estimate"] - a["estimate"]) > noise
        names = {name: a[name] for name in _SCORE_KEY}
        matches.append(
            ScoreMatch(**names, original=a["estimate"], repeated=b["estimate"], beyond_noise=beyond)
        )
    return matches


def _whole_benchmarks(scores: pa.Table) -> dict[tuple[Any, ...], dict[str, Any]]:
    rows = (r for r in scores.to_pylist() if r["category"] is None and r["estimate"] is not None)
    return {tuple(row[name] for name in _SCORE_KEY): row for row in rows}


def _margin(row: Mapping[str, Any]) -> float:
    """With one trial a prompt there is no trial interval, and the wider one stands in."""
    low, high = ("low", "high") if row["trial_low"] is None else ("trial_low", "trial_high")
    return float(max(row["estimate"] - row[low], row[high] - row["estimate"]))
