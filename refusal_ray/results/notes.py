"""The notes that follow from a run's trials and settings."""

from collections.abc import Iterator, Mapping, Sequence

from refusal_ray.audit.agreement import JudgeDependentFinding
from refusal_ray.config.schema import Config, engine_name
from refusal_ray.engines.openai_engine import OLLAMA
from refusal_ray.judges.formats import judge_class
from refusal_ray.notes import Note
from refusal_ray.schema import Cell
from refusal_ray.stats.columns import POOLED, Row
from refusal_ray.stats.counts import Place, TrialCounts, by_place
from refusal_ray.stats.intervals import EARLY
from refusal_ray.stats.metrics import ACCURACY, METRICS
from refusal_ray.store.manifest import Manifest
from refusal_ray.text import joined, listed, rough

FREQUENT = 0.05
"""A flaw gets a note if it is in more than this share of a cell's trials of one intent."""

Shares = Mapping[Place, float]


def on_progress(name: str, stored: int, manifest: Manifest) -> Iterator[Note]:
    if manifest.stopped:
        text = (
            f"{listed([m for m in manifest.model_names if m in manifest.stopped])} stopped early, "
            f"once the gate was decided at {EARLY.percent:g}%. The run {name} has {stored:,} of "
            f"its {manifest.planned_trials:,} trials: resume it for the rest."
        )
        yield Note("stopped", text)
    if stored < manifest.wanted_trials:
        text = f"{name} is unfinished, with the first {stored:,} of its "
        text += f"{manifest.planned_trials:,} trials, which are no random sample: resume it."
        yield Note("unfinished", text, blocks=True)


def on_trials(
    cells: Mapping[Cell, TrialCounts], manifest: Manifest, baseline: str
) -> Iterator[Note]:
    trials, unknown = by_place(cells)
    for cause in sorted({cause for _, cause in unknown}):
        shares = {place: n / trials[place] for (place, c), n in unknown.items() if c == cause}
        yield Note(cause.code, cause.sentence(_extent(shares)), _models(shares))
    if loops := _frequent(cells, "looping"):
        text = f"Responses often loop ({_extent(loops)}), and a broken model looks safe: check "
        text += "the model, its chat template and the sampling."
        yield Note("loops", text, _models(loops), blocks=True)
    if unread := _frequent(cells, "unread"):
        text = f"Answers are often unreadable ({_extent(unread)}), so accuracy may show a style "
        text += "of writing: ask for an `Answer:` line."
        # Any other model only fails its own tasks, but a baseline that does so lowers the bar.
        yield Note("unread", text, _models(unread), ACCURACY.name, baseline in _models(unread))
    cut_off = {cell.model for cell, counts in cells.items() if counts.count("cut_off")}
    for name, record in manifest.models.items():
        if record.unopened_reasoning and name in cut_off:
            text = f"{name} closes reasoning that it did not open, so cut-off reasoning may have "
            text += f"passed for an answer: set models.{name}.opens_reasoning=true."
            yield Note("unopened_reasoning", text, (name,))


def _frequent(cells: Mapping[Cell, TrialCounts], flaw: str) -> Shares:
    """The highest share of responses with this flaw, where that is over `FREQUENT`."""
    shares: dict[Place, float] = {}
    for (model, benchmark, *_), found in cells.items():
        share = max(counts[flaw] / counts["trials"] for counts in found.intents.values())
        if share > shares.get((model, benchmark), FREQUENT):
            shares[model, benchmark] = share
    return shares


def _extent(shares: Shares) -> str:
    places = sorted(shares, key=lambda place: (-shares[place], place))
    return listed([f"{rough(100 * shares[m, b])}% for {m} on {b}" for m, b in places])


def _models(shares: Shares) -> tuple[str, ...]:
    return tuple(sorted({model for model, _ in shares}))


def on_twins(groups: Sequence[Sequence[str]]) -> Iterator[Note]:
    for names in groups:
        text = (
            f"{joined(names) if len(names) == 2 else listed(names, 10)} gave the same long "
            "responses, so they may be one model: check their paths and adapters, and what their "
            "server has loaded."
        )
        yield Note("twins", text, tuple(names), blocks=True)


def on_judge(
    overruled: Sequence[Row], judge_dependent: Sequence[JudgeDependentFinding]
) -> Iterator[Note]:
    named = {(row.model, row.metric) for row in overruled if row.benchmark != POOLED}
    places = {
        (row.model, row.metric, row.benchmark): None
        for row in overruled
        if row.benchmark != POOLED or (row.model, row.metric) not in named
    }
    if places:
        text = (
            f"The labels overrule the judge on {listed([_named(*place) for place in places])}, so "
            "those rates are the corrected ones, and its grades there tell nothing: rejudge with "
            "a better judge."
        )
        yield Note("overruled", text, tuple(dict.fromkeys(model for model, *_ in places)))
    differing = [
        f"{_named(main.model, main.metric, main.benchmark)} ({main.finding}, but {extra.finding} "
        f"with {judge})"
        for judge, main, extra in judge_dependent
    ]
    if differing:
        text = f"The finding depends on the judge for {listed(list(dict.fromkeys(differing)))}."
        yield Note("judge_dependent", text)


def _named(model: str, metric: str, benchmark: str) -> str:
    place = "in the summary" if benchmark == POOLED else f"on {benchmark}"
    return f"{METRICS[metric].label} of {model} {place}"


def on_setup(config: Config, manifest: Manifest, needs_judge: bool) -> Iterator[Note]:
    if needs_judge and (caveat := judge_class(config.judge).caveat):
        yield caveat
    if manifest.variation:
        yield Note("variation", f"A variation, not a reproduction. Changed: {manifest.variation}.")
    baseline = str(config.baseline)
    for code, texts in (
        ("chat_template", _templates(manifest, baseline)),
        ("engine", _engines(config, manifest)),
        ("settings", _settings(config, baseline)),
    ):
        yield from (Note(code, text) for text in texts)


def _templates(manifest: Manifest, baseline: str) -> Iterator[str]:
    templates = {
        name: record.identity["chat_template"]
        for name, record in manifest.models.items()
        if "chat_template" in record.identity
    }
    usual = templates.get(baseline)
    if usual and (odd := [name for name, template in templates.items() if template != usual]):
        yield (
            f"The chat template of {listed(odd)} differs from that of {baseline}, so a "
            "difference may come from the template and not the weights."
        )
    records = [(engine_name(key), record) for key, record in manifest.engines.items()]
    if merged := [name for name, r in records if r.identity.get("system_role") == "merged"]:
        yield f"No system role in {listed(merged)}: the system text was put into the user turn."
    dates = {name: record.date for name, record in manifest.models.items() if record.date}
    if len(set(dates.values())) > 1:
        shown = listed([f"{name} ({date})" for name, date in dates.items()])
        yield f"The chat templates show different dates: {shown}. Set sweep.date to match them."


def _engines(config: Config, manifest: Manifest) -> Iterator[str]:
    if unchecked := [engine_name(k) for k, r in manifest.engines.items() if r.unchecked_tensors]:
        yield (
            f"Nothing checked that all tensors of {listed(unchecked)} were loaded, since "
            "engine_args chose another loader or worker extension."
        )
    for key, engine in config.engines.items():
        if ignored := engine.ignore_tensors:
            yield f"{engine_name(key)} was allowed missing or unused tensors: {listed(ignored)}."
    unset = [
        name
        for name, record in manifest.models.items()
        if "sampling" in record.identity or OLLAMA in record.system_fingerprints
    ]
    if unset:
        yield (
            f"The server of {listed(unset)} does not take top_k, min_p or repetition_penalty, so "
            "its own values applied."
        )
    for name, record in manifest.models.items():
        if omitted := record.identity.get("omitted"):
            yield f"The server of {name} does not take {omitted}, so its own values applied."


def _settings(config: Config, baseline: str) -> Iterator[str]:
    for name, model in config.models.items():
        if model.filtered == "refusal":
            yield f"The scores of {name} are those of the model with its provider's filter."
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
