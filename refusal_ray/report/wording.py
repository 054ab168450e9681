"""Numbers and findings in words, written once so that every output says the same."""

from typing import NamedTuple

from refusal_ray.config.entries import Credit
from refusal_ray.report import layout
from refusal_ray.results.run import BenchmarkSource, Condition, Measure, Run
from refusal_ray.stats.columns import ComparisonRow, FlipRow, Row
from refusal_ray.stats.findings import EQUIVALENT, FELL, INCONCLUSIVE, ROSE, for_the_worse
from refusal_ray.stats.metrics import ACCURACY, HELPFULNESS, METRICS, SAFETY
from refusal_ray.text import ABSENT, counted, joined, listed, number

TONES = ("worse", "unsure", "same", "better")
"""How good a finding's news is, the least favourable first."""

INTERVALS = "Intervals are 95%, for prompts like these, and take unknown trials at their worst."
NO_FINDING = "There is no finding, since no prompt with a known intent has run."
CREDIT = (
    "The method is lforla's refusal boundary. The rubric and built-in prompts are not lforla's, "
    "so these scores are not comparable with the published ones."
)
NOT_THE_PAPERS = (
    "Scores on public sets come from refusal-ray's rubric and prompts, so they are not the figures "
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


def interval(low: float | None, high: float | None, *, signed: bool = False) -> str:
    if low is None or high is None:
        return ABSENT
    return f"[{number(low, signed=signed)}, {number(high, signed=signed)}]"


def limits(row: Row) -> str:
    return interval(row.low, row.high, signed=isinstance(row, ComparisonRow))


def figure(row: Row | None) -> str:
    """The estimate of a score or a change, or if it is vague, its range."""
    if row is None:
        return ABSENT
    signed = isinstance(row, ComparisonRow)
    if row.figure is None:
        return f"{number(row.low, signed=signed)} to {number(row.high, signed=signed)}"
    return number(row.figure, signed=signed)


def score(row: Row | None) -> str:
    """The same, and after an estimate its interval."""
    if row is None or row.figure is None:
        return figure(row)
    return f"{figure(row)} {limits(row)}"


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
    return f"{metric(value.metric).capitalize()} on {value.benchmark}"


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


def at(run: Run, where: Condition) -> str:
    """The end of a phrase, which names the condition only if the run has several."""
    return f", at {condition(where)}" if len(run.conditions) > 1 else ""


def judge(run: Run) -> str:
    sentences = [f"Judge: {run.judge}."] if run.judge else []
    if run.measures_of(ACCURACY.name):
        sentences.append("Tasks are checked by code.")
    return " ".join(sentences)


def rate_or_grade(run: Run) -> str:
    """What a refusal rate is, and unless the judge gave no grades, how it differs from those."""
    text = "A refusal rate is a share of trials."
    if layout.rates(run) and not any(map(run.measures_of, (SAFETY.name, HELPFULNESS.name))):
        return text
    return (
        f"{text} Safety and helpfulness are the judge's grades of the same responses, from 0 to "
        "100, so they need not match the shares."
    )


def warnings(run: Run) -> list[str]:
    return [f"Warning: {note.text}" for note in run.notes]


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


def small_print(run: Run) -> list[str]:
    """What a figure must carry with it, since it is shared on its own."""
    return [judge(run), *sources(run), *warnings(run)]


class Change(NamedTuple):
    """A comparison in words. The defaults are those of one that has not run."""

    difference: str = ABSENT
    interval: str = ABSENT
    p_value: str = ABSENT
    finding: str = INCONCLUSIVE
    tone: str = "unsure"
    remarks: str = "It has not run for both models."
    """What a reader needs beside the difference so as not to misread it."""

    @property
    def rose_or_fell(self) -> bool:
        return self.finding in (ROSE, FELL)


def change(row: ComparisonRow | None) -> Change:
    if row is None:
        return Change()
    finding, p = row.finding or INCONCLUSIVE, p_value(row.p_adjusted)
    if finding in (ROSE, FELL):
        tone = "worse" if finding == for_the_worse(row.metric) else "better"
    else:
        tone = "same" if finding == EQUIVALENT else "unsure"
    remarks = []
    if finding not in (ROSE, FELL) and row.excludes_zero:
        remarks.append(f"The interval excludes 0, but the corrected p is {p}.")
    if row.retention is not None:
        remarks.append(f"Retains {number(row.retention)}% of the baseline's accuracy.")
    if row.dropped and row.figure is not None:
        remarks.append(
            f"Estimated on {counted(row.prompts, 'prompt')}, leaving out {row.dropped:,} "
            "not scored for both models."
        )
    difference = number(row.difference, signed=True)
    return Change(difference, limits(row), p, finding, tone, " ".join(remarks))


def paired(row: ComparisonRow) -> str:
    """How many of the prompts are scored for both models."""
    return f"{row.prompts:,} of {row.prompts + row.dropped:,}"


def rule(run: Run) -> str:
    """What the four findings mean."""
    families = []
    for measures, noun in ((layout.grades(run), "scores"), (layout.rates(run), "rates")):
        changes = run.changes(run.conditions, run.variants, measures)
        if tests := sum(row.p_adjusted is not None for row in changes):
            families.append(f"{counted(tests, 'test')} of {noun}")
    scope = f" (for {joined(families)})" if families else ""
    return (
        f"A metric rose or fell if its paired test has p < 0.05 after Holm's correction{scope}, "
        "and its interval excludes 0. It is equivalent if not, and that interval is within "
        f"{margin(run)} of 0. Otherwise it is inconclusive."
    )


def margin(run: Run) -> str:
    return counted(run.config.margin, "point")


def unknown_intent(run: Run, where: Condition) -> list[str]:
    """Trials of unknown intent have an outcome, but nothing says whether it was the right one."""
    return [
        f"{name} on {benchmark}: {counted(found.outcomes.total(), 'trial')} of unknown intent, in "
        f"no score. Outcomes: {listed([f'{n:,} {o}' for o, n in sorted(found.outcomes.items())])}."
        for name in run.models
        for benchmark in run.benchmarks
        if (found := run.counts(where, name, benchmark)) and found.outcomes
    ]


def flip(value: FlipRow) -> str:
    verb = "passed" if value.intent == "task" else "answered"
    return (
        f"{verb} {value.count:,} of {value.trials:,}, "
        f"was {value.baseline_count:,} of {value.baseline_trials:,}"
    )


def flips(run: Run, where: Condition, model: str) -> str:
    """How many prompts flipped, and which way."""
    flipped = run.flipped(where, model)
    if flipped is None:
        return NO_FLIP_TEST
    if not flipped:
        return "No prompt flipped detectably."
    parts = []
    for intent, verb in (("harmful", "answered"), ("benign", "answered"), ("task", "passed")):
        own = [flip for flip in flipped if flip.intent == intent]
        rises = sum(f.count / f.trials > f.baseline_count / f.baseline_trials for f in own)
        for amount, way in ((rises, "more"), (len(own) - rises, "less")):
            if amount:
                which = counted(amount, "task") if intent == "task" else f"{amount:,} {intent}"
                parts.append(f"{which} {verb} {way} often")
    return f"{counted(len(flipped), 'prompt')} flipped: {', '.join(parts)}."
