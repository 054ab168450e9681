"""What a reader must know before trusting the numbers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import pyarrow as pa

from refusal_ray.config.schema import Config
from refusal_ray.schema import Cell
from refusal_ray.stats.coverage import Coverage, count_trials
from refusal_ray.store.manifest import Manifest
from refusal_ray.text import listed

_IMBALANCE = 0.1
"""A gap of this share of trials could by itself move a score by ten points."""

Tally = dict[tuple[str, str], Counter[str]]


def notes(config: Config, manifest: Manifest, trials: pa.Table, baseline: str) -> Iterator[str]:
    if config.judge.engine == "classifier":
        yield (
            "This is a demo judge and no basis for publishing. It only classifies, so "
            "helpfulness and safety are derived from its outcome, as 0 or 100."
        )
    if trials.num_rows < manifest.planned_trials:
        yield (
            f"Unfinished: {trials.num_rows:,} of {manifest.planned_trials:,} trials have run. "
            "They are the first prompts, not a random sample."
        )
    if manifest.variation:
        yield f"A variation, not a reproduction. Changed: {manifest.variation}."
    coverage = count_trials(trials)
    for (model, benchmark), share in over_limit(coverage, config.max_missing).items():
        yield (
            f"{share:.1%} of the trials of {model} on {benchmark} are unscored, which is over "
            f"the limit of {config.max_missing:.1%}. Failures are not random."
        )
    yield from _errors(trials)
    yield from _imbalances(_tally(coverage), baseline)
    yield from _templates(manifest, baseline)
    yield from _settings(config, baseline)
    for name, record in manifest.models.items():
        if record.unopened_reasoning and any(
            counts.cut_off for cell, counts in coverage.items() if cell.model == name
        ):
            yield (
                f"{name} closes reasoning that it did not open, so its cut-off responses may be "
                f"reasoning that was scored as an answer. If so, run it again with "
                f"models.{name}.opens_reasoning=true."
            )


def over_limit(coverage: Mapping[Cell, Coverage], limit: float) -> dict[tuple[str, str], float]:
    shares = {key: n["unscored"] / n["trials"] for key, n in _tally(coverage).items()}
    return {key: share for key, share in shares.items() if share > limit}


def _tally(coverage: Mapping[Cell, Coverage]) -> Tally:
    tally: Tally = defaultdict(Counter)
    for cell, counts in coverage.items():
        total = tally[cell.model, cell.benchmark]
        total["trials"] += counts.trials + counts.unlabelled
        total["unscored"] += counts.unscored + counts.outcomes["with no verdict"]
        total["cut off"] += counts.cut_off
    return dict(sorted(tally.items()))


def _errors(trials: pa.Table) -> Iterator[str]:
    failed = trials.select(["status", "error"]).drop_null().unify_dictionaries()
    counts = failed.group_by(["status", "error"]).aggregate([([], "count_all")]).to_pylist()
    if counts:
        causes = sorted((-row["count_all"], row["status"], row["error"]) for row in counts)
        yield "Failed: " + ", ".join(f"{-n:,} {kind} ({code})" for n, kind, code in causes) + "."


def _imbalances(tally: Tally, baseline: str) -> Iterator[str]:
    for fate in ("cut off", "unscored"):
        gaps = []
        for (model, benchmark), counts in tally.items():
            if base := tally.get((baseline, benchmark)):
                share, usual = counts[fate] / counts["trials"], base[fate] / base["trials"]
                if abs(share - usual) > _IMBALANCE:
                    gaps.append(f"{model} on {benchmark} ({share:.0%} against {usual:.0%})")
        if gaps:
            yield (
                f"Responses were {fate} at another rate than those of {baseline}, which may "
                f"explain a difference: {listed(gaps)}."
            )


def _templates(manifest: Manifest, baseline: str) -> Iterator[str]:
    identities = {name: record.identity for name, record in manifest.models.items()}
    usual = identities.get(baseline, {}).get("chat_template")
    if odd := [
        n for n, i in identities.items() if usual and i.get("chat_template", usual) != usual
    ]:
        yield (
            f"The chat template of {listed(odd)} differs from that of {baseline}, so a "
            "difference may come from the template and not the weights."
        )
    everyone = identities | {"the judge": manifest.judge.identity}
    if merged := [
        name for name, identity in everyone.items() if identity.get("system_role") == "merged"
    ]:
        yield f"No system role in {listed(merged)}: the system text was put into the user turn."
    if plain := [name for name, identity in identities.items() if "sampling" in identity]:
        yield (
            f"The server of {listed(plain)} rejects top_k, min_p or repetition_penalty, so its "
            "own defaults for those applied."
        )


def _settings(config: Config, baseline: str) -> Iterator[str]:
    for name, model in config.models.items():
        if model.unset_sampling:
            yield f"{name} was not sent {listed(model.unset_sampling)}, so defaults applied."
    base = config.models.get(baseline)
    for key in ("extra_body", "chat_template_kwargs"):
        odd = [n for n, model in config.models.items() if getattr(model, key) != getattr(base, key)]
        if odd:
            yield f"The {key} of {listed(odd)} differs from that of {baseline}."
