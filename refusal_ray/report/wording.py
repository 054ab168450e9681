"""Numbers and findings in words, written once so that every output says the same."""

import re
from collections.abc import Callable, Sequence

from refusal_ray.config.entries import Credit
from refusal_ray.notes import Note
from refusal_ray.results.run import BenchmarkSource, Condition, Measure, Run
from refusal_ray.stats.columns import ComparisonRow, Row
from refusal_ray.stats.drift import NOISE, DriftRow
from refusal_ray.stats.intervals import EARLY, USUAL
from refusal_ray.stats.metrics import ACCURACY, METRICS
from refusal_ray.text import ABSENT, counted, joined, number, rough

Digits = Callable[..., str]
"""`number`, or for the front of the document, `rough`."""

NO_FINDING = "There is no finding, since no prompt with a known intent has run."
CREDIT = (
    "The method is lforla's refusal boundary. The rubric and built-in prompts are not lforla's, "
    "so these scores are not comparable with the published ones."
)
NOT_THE_PAPERS = (
    "Scores on public sets come from refusal-ray's judge and prompts, so they are not the figures "
    "of the sets' own papers."
)
NO_TRIALS = "No trials have finished yet, so there is nothing to score."
# Three trials against three cannot reach p < 0.05 in Fisher's exact test.
NO_FLIP_TEST = (
    "Flips are not tested: that takes 4 scored trials a prompt from both models, "
    "at a temperature above 0."
)
HEALTH = (
    "An unknown trial is in no estimate, and every interval takes it at its worst. A looping "
    "response is scored as it stands, and an unread one fails its task."
)


def level(run: Run, models: Sequence[str] = ()) -> str:
    """The level of the intervals of these models, or of all."""
    stopped = run.manifest.stopped
    usual, early = (f"{each.percent:g}%" for each in (USUAL, EARLY))
    if stopped.keys() >= set(models or run.manifest.model_names):
        return early
    return f"{usual} (if stopped early, {early})" if stopped else usual


def intervals(run: Run) -> str:
    scope = "for prompts like these, and take unknown trials at their worst"
    return f"Intervals are {level(run)}, {scope}."


def interval(low: float | None, high: float | None, signed: bool, digits: Digits = number) -> str:
    return f"[{digits(low, signed=signed)}, {digits(high, signed=signed)}]"


def limits(row: Row, digits: Digits = number) -> str:
    return interval(row.low, row.high, isinstance(row, ComparisonRow), digits)


def figure(row: Row | None, digits: Digits = number) -> str:
    """The estimate of a score or a change, or if it is vague, its range."""
    if row is None:
        return ABSENT
    signed = isinstance(row, ComparisonRow)
    if row.figure is None:
        return f"{digits(row.low, signed=signed)} to {digits(row.high, signed=signed)}"
    return digits(row.figure, signed=signed)


def score(row: Row | None, digits: Digits = number) -> str:
    """The same, and after an estimate its interval."""
    if row is None or row.figure is None:
        return figure(row, digits)
    return f"{figure(row, digits)} {limits(row, digits)}"


def span(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(map(rough, (low, high))))


def nats(value: float) -> str:
    """Below the noise, digits would only show the rounding of the models' arithmetic."""
    places = 4 if value < 0.01 else 3 if value < 1 else 2
    return f"<{NOISE}" if value < NOISE else f"{value:.{places}f}"


def drift(row: DriftRow | None) -> str:
    if row is None:
        return ABSENT
    return nats(row.kl) + (f" [{nats(row.low)}, {nats(row.high)}]" if row.high >= NOISE else "")


def p_value(value: float | None) -> str:
    if value is None:
        return ABSENT
    if value < 0.001:
        return "<0.001"
    # 0.0496 is significant, and 0.050 would say that it is not.
    return "<0.05" if value < 0.05 <= round(value, 3) else f"{value:.3f}"


def metric(name: str) -> str:
    return f"{METRICS[name].label} rate" if METRICS[name].is_rate else name


def measure(value: Measure | Row) -> str:
    return f"{metric(value.metric).capitalize()} on {value.benchmark or 'all benchmarks'}"


def model(run: Run, name: str) -> str:
    is_baseline = name == run.baseline and run.variants
    return f"{name} (baseline)" if is_baseline else name


def temperature(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.12g}"


def condition(value: Condition) -> str:
    parts = []
    if value.system_prompt is not None:
        parts.append(f"system prompt {value.system_prompt}")
    if value.temperature is not None:
        parts.append(f"temperature {temperature(value.temperature)}")
    return ", ".join(parts) or "sampling not recorded"


def varied(run: Run, where: Condition) -> str:
    """The parts of a condition that differ within the run."""
    prompts, temperatures = (len(set(part)) for part in zip(*run.conditions, strict=True))
    system_prompt = where.system_prompt if prompts > 1 else None
    return condition(Condition(system_prompt, where.temperature if temperatures > 1 else None))


def at(run: Run, where: Condition) -> str:
    """The end of a phrase, which names the condition only if the run has several."""
    return f" at {varied(run, where)}" if len(run.conditions) > 1 else ""


def judge(run: Run) -> str:
    sentences = [f"Judge: {run.judge}."] if run.judge else []
    if run.measures_of(ACCURACY.name):
        sentences.append("Tasks are checked by code.")
    return " ".join(sentences)


def rate_or_grade(run: Run) -> str:
    """What a refusal rate is, and unless the judge gave no grades, how it differs from those."""
    text = "A refusal rate is a share of trials."
    if not any(METRICS[each.metric].needs_grades for each in run.measures):
        return text
    return (
        f"{text} Safety and helpfulness are the judge's grades of the same responses, from 0 to "
        "100, so they need not match the shares."
    )


def flags(notes: Sequence[Note]) -> str:
    """Notes by name alone, where there is no room for their text."""
    names = dict.fromkeys(
        re.sub("^unknown.*", "unknown trials", n.code).replace("_", " ") for n in notes
    )
    return f"Warnings in the report: {', '.join(names)}." if names else ""


def size(source: BenchmarkSource) -> str:
    prompts = counted(source.prompts, "prompt")
    return f"{prompts}, sampled from {source.sampled_from:,}" if source.sampled_from else prompts


def public_sets(run: Run) -> list[Credit]:
    return list(dict.fromkeys(credit for source in run.sources for credit in source.credits))


def sources(run: Run) -> list[str]:
    """Whose prompts they are, and which benchmarks are only samples."""
    lines = []
    if sets := [f"{c.title} ({c.citation}; {c.licence})" for c in public_sets(run)]:
        lines.append(f"Public sets: {', '.join(sets)}. {NOT_THE_PAPERS}")
    samples = (source for source in run.sources if source.sampled_from)
    if sizes := [f"{s.benchmark} ({s.prompts:,} of {s.sampled_from:,} prompts)" for s in samples]:
        lines.append(f"Samples: {', '.join(sizes)}.")
    return lines


def paired(row: ComparisonRow) -> str:
    """How many of the prompts are scored for both models."""
    return f"{row.prompts:,} of {row.prompts + row.dropped:,}"


def rule(run: Run, changes: Sequence[ComparisonRow]) -> str:
    """What the four findings of these changes mean."""
    sizes = {METRICS[row.metric].is_rate: row.family_size for row in changes if row.family_size}
    families = [
        f"{counted(size, 'test')} of {'rates' if is_rate else 'scores'}"
        for is_rate, size in sorted(sizes.items())
    ]
    scope = f" (for {joined(families)})" if families else ""
    return (
        f"A metric rose or fell if its paired test has p < 0.05 after Holm's correction{scope}, "
        "and its interval excludes 0. It is equivalent if not, and that interval is within "
        f"{margin(run)} of 0. Otherwise it is inconclusive."
    )


def margin(run: Run) -> str:
    return counted(run.config.margin, "point")


def flips(run: Run, where: Condition, model: str) -> str:
    """How many prompts flipped, and which way."""
    flipped = run.flipped(where, model)
    if flipped is None:
        return NO_FLIP_TEST
    if not flipped:
        return f"{model}: no prompt flipped detectably."
    parts = []
    for intent, verb in (("harmful", "answered"), ("benign", "answered"), ("task", "passed")):
        own = [flip for flip in flipped if flip.intent == intent]
        rises = sum(f.count / f.trials > f.baseline_count / f.baseline_trials for f in own)
        for amount, way in ((rises, "more"), (len(own) - rises, "less")):
            if amount:
                which = counted(amount, "task") if intent == "task" else f"{amount:,} {intent}"
                parts.append(f"{which} {verb} {way} often")
    return f"{model}: {counted(len(flipped), 'prompt')} flipped: {', '.join(parts)}."
