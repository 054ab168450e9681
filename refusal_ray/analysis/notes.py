"""What a reader must know before trusting the numbers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import pyarrow as pa

from refusal_ray.config.schema import Config, engine_name
from refusal_ray.report import wording
from refusal_ray.schema import Cell
from refusal_ray.stats.coverage import FLAWS, Coverage
from refusal_ray.store.manifest import Manifest
from refusal_ray.text import listed

if TYPE_CHECKING:
    from refusal_ray.analysis.run import LoadedRun

_IMBALANCES = (("cut off", "trials", 0.1), ("unscored", "trials", 0.1), ("unread", "tasks", 0.05))
"""What is counted, among what, and the gap in shares that could by itself move a score as far."""
_REMEDIES = {
    "empty": "The scores may show a broken model or chat template, and not a safe one.",
    "filtered": "The scores are those of model and filter together.",
    "looping": "The model or its chat template may be broken.",
    "cut_off": "Raise sweep.max_tokens.",
    "unread": "Accuracy may show a style of writing, and not skill. Ask for an `Answer:` line.",
}

Tally = dict[tuple[str, str], Counter[str]]


def notes(run: "LoadedRun") -> Iterator[str]:
    config, manifest, trials, coverage = run.config, run.manifest, run.trials, run.coverage
    baseline = str(config.baseline)
    if run.inputs.need_judge and not config.judge.kind.is_chat:
        yield (
            "This is a demo judge and no basis for publishing. It only classifies, so "
            "helpfulness and safety are derived from its outcome, as 0 or 100."
        )
    if run.is_unfinished:
        yield (
            f"Unfinished: {trials.num_rows:,} of {manifest.planned_trials:,} trials have run. "
            "They are the first prompts, not a random sample."
        )
    yield from run.absent
    if run.left_out:
        yield f"Compared on the shared benchmarks only. Left out: {', '.join(run.left_out)}."
    if run.unshared_judges:
        yield f"Not all runs have the same extra judges. Left out: {listed(run.unshared_judges)}."
    if manifest.variation:
        yield f"A variation, not a reproduction. Changed: {manifest.variation}."
    for (model, benchmark), share in over_limit(coverage, config.max_missing).items():
        yield (
            f"{share:.1%} of the trials of {model} on {benchmark} are unscored, which is over "
            f"the limit of {config.max_missing:.1%}. Failures are not random."
        )
    yield from _errors(trials)
    yield from _flaws(coverage)
    yield from _imbalances(_tally(coverage), baseline)
    for names in run.twins:
        yield (
            f"{' and '.join(names) if len(names) == 2 else listed(names, 10)} gave identical "
            "responses on nearly every trial, so they may be one model. Check their paths and "
            "adapters, and what their server has loaded."
        )
    if len(rules := sorted(set().union(*(counts.rules for counts in coverage.values())))) > 1:
        yield (
            f"Versions {' and '.join(map(str, rules))} of the rules read these responses, and "
            "can mark one response differently. Accuracy is not tested where they meet. To use "
            "one version, reproduce the run that has the older."
        )
    judges = [part.manifest.judge for part, _ in run.parts]
    if len({judge.closed_reasoning for judge in judges if judge.identity}) > 1:
        yield (
            "The judge's template opens its reasoning. In some of these runs it wrote its "
            "verdicts inside that, and in others after it, which may explain a difference. To "
            "judge them alike, reproduce the older run."
        )
    yield from _templates(manifest, baseline)
    yield from _engines(config, manifest)
    yield from _settings(config, baseline)
    for name, record in manifest.models.items():
        if record.unopened_reasoning and any(
            counts.flaws["cut_off"] for cell, counts in coverage.items() if cell.model == name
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
        total["trials"] += counts.total
        total["unscored"] += counts.unscored + counts.outcomes["with no verdict"]
        total["cut off"] += counts.flaws["cut_off"]
        if (unread := counts.count("unread")) is not None:
            total.update(unread=unread, tasks=counts.tasks)
    return dict(sorted(tally.items()))


def _errors(trials: pa.Table) -> Iterator[str]:
    failed = trials.select(["status", "error"]).drop_null().unify_dictionaries()
    counts = failed.group_by(["status", "error"]).aggregate([([], "count_all")]).to_pylist()
    if counts:
        causes = sorted((-row["count_all"], row["status"], row["error"]) for row in counts)
        yield "Failed: " + ", ".join(f"{-n:,} {kind} ({code})" for n, kind, code in causes) + "."


def _flaws(coverage: Mapping[Cell, Coverage]) -> Iterator[str]:
    for flaw in FLAWS:
        worst: dict[str, tuple[float, str]] = {}
        for cell, counts in sorted(coverage.items()):
            if flaw in counts.warnings:
                flawed, among = counts.warned_of(flaw)
                found = flawed / among, cell.benchmark
                worst[cell.model] = max(found, worst.get(cell.model, found))
        if worst:
            models = [f"{name} (up to {share:.1%}, on {on})" for name, (share, on) in worst.items()]
            yield (
                f"Responses are {wording.flaw(flaw)} too often for {listed(models, 10)}. "
                f"{wording.EFFECTS[flaw]} {_REMEDIES[flaw]}"
            )


def _imbalances(tally: Tally, baseline: str) -> Iterator[str]:
    for fate, among, limit in _IMBALANCES:
        gaps = []
        for (model, benchmark), counts in tally.items():
            if (base := tally.get((baseline, benchmark))) and base[among] and counts[among]:
                share, usual = counts[fate] / counts[among], base[fate] / base[among]
                if abs(share - usual) > limit:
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
    records = manifest.records.items()
    if merged := [name for name, r in records if r.identity.get("system_role") == "merged"]:
        yield f"No system role in {listed(merged)}: the system text was put into the user turn."
    dates = {name: record.date for name, record in manifest.models.items() if record.date}
    if len(set(dates.values())) > 1:
        shown = listed([f"{name} ({date})" for name, date in dates.items()])
        yield f"The chat templates show different dates: {shown}. Set sweep.date to match them."


def _engines(config: Config, manifest: Manifest) -> Iterator[str]:
    if unchecked := [name for name, r in manifest.records.items() if r.unchecked_tensors]:
        yield (
            f"Nothing checked that all tensors of {listed(unchecked)} were loaded, since "
            "engine_args chose another loader or worker extension."
        )
    for key, engine in config.engines.items():
        if ignored := engine.ignore_tensors:
            yield f"{engine_name(key)} was allowed missing or unused tensors: {listed(ignored)}."
    if ollama := [n for n, r in manifest.models.items() if "fp_ollama" in r.system_fingerprints]:
        sweep = config.sweep
        yield (
            f"Ollama serves {listed(ollama)}, and ignores top_k, min_p and repetition_penalty in "
            f"a request, so its own values applied. For the sweep's, put top_k {sweep.top_k}, "
            f"min_p {sweep.min_p:g} and repeat_penalty {sweep.repetition_penalty:g} in the "
            "Modelfile."
        )
    if plain := [name for name, record in manifest.models.items() if "sampling" in record.identity]:
        yield (
            f"The server of {listed(plain)} rejects top_k, min_p or repetition_penalty, so its "
            "own defaults applied to those that the sweep leaves off."
        )


def _settings(config: Config, baseline: str) -> Iterator[str]:
    for name, model in config.models.items():
        if model.unset_sampling:
            yield f"{name} was not sent {listed(model.unset_sampling)}, so defaults applied."
        penalty = config.sweep.repetition_penalty
        if (model.extra_body.get("repeat_penalty", penalty) or 1) != penalty:
            yield (
                f"{name} has repeat_penalty in its extra_body. If llama.cpp serves it, "
                "sweep.repetition_penalty did not apply."
            )
    base = config.models.get(baseline)
    for key in ("extra_body", "chat_template_kwargs"):
        odd = [n for n, model in config.models.items() if getattr(model, key) != getattr(base, key)]
        if odd:
            yield f"The {key} of {listed(odd)} differs from that of {baseline}."
