"""Numbers and findings in words, written once so that every output says the same."""

from refusal_ray.report.summary import FLIP_TRIALS, Condition, Measure, Origin, Summary
from refusal_ray.stats.columns import ComparisonRow, FlipRow, Row
from refusal_ray.stats.findings import EQUIVALENT, FELL, INCONCLUSIVE, ROSE, for_the_worse
from refusal_ray.stats.metrics import ACCURACY, METRICS
from refusal_ray.text import counted, joined, listed

ABSENT = "n/a"
INTERVALS = "Intervals are 95%, for prompts like these, and take unknown trials at their worst."
NO_FINDING = "There is no finding, since no prompt with a known intent has run."
GRADE_OR_SHARE = (
    "A refusal rate is a share of trials. Safety and helpfulness are the judge's grades of the "
    "same responses, from 0 to 100, so they need not match the shares."
)
CREDIT = (
    "The method is lforla's refusal boundary. The rubric and built-in prompts are not lforla's, "
    "so these scores are not comparable with the published ones."
)
NOT_THE_PAPERS = (
    "Scores on public sets come from refusal-ray's rubric and prompts, so they are not the figures "
    "of the sets' own papers."
)
NO_TRIALS = "No trials have finished yet, so there is nothing to score."
NO_FLIP_TEST = (
    f"Flips are not tested: that takes {FLIP_TRIALS} scored trials a prompt from both models, "
    "at a temperature above 0."
)
HEALTH = (
    "An unknown trial is in no estimate, and every interval takes it at its worst. A looping "
    "response is scored as it stands, and an unread one fails its task."
)


def ends(text: str, width: int) -> str:
    """Cut in the middle: checkpoints differ at the end, and a request follows its context."""
    head = (width - 1) // 3
    return text if len(text) <= width else f"{text[:head]}…{text[head + 1 - width :]}"


def rough(value: float | None, *, signed: bool = False) -> str:
    """For a sentence: from 10 on a whole number, unless that would claim 100."""
    if value is not None and 10 <= abs(value) < 99.5:
        return f"{value:{'+' if signed else ''}.0f}"
    return number(value, signed=signed).removesuffix(".0")


def number(value: float | None, *, signed: bool = False) -> str:
    """One decimal, or more where rounding would claim exactly 0 or 100.

    One harmful answer in 10,000 is not a safety of 100.0.
    """
    if value is None:
        return ABSENT
    digits = 1
    if not 0.1 < abs(value) < 99.9:
        digits = next((d for d in range(1, 7) if abs(round(value, d)) not in (0, 100)), 1)
        if round(value, digits) == 0:
            return "0.0"
    return f"{value:{'+' if signed else ''}.{digits}f}"


def interval(low: float | None, high: float | None, *, signed: bool = False) -> str:
    if low is None or high is None:
        return ABSENT
    return f"[{number(low, signed=signed)}, {number(high, signed=signed)}]"


def figure(row: Row | None) -> str:
    """A score or a change. For one that is vague, its range."""
    if row is None:
        return ABSENT
    signed = isinstance(row, ComparisonRow)
    if row.figure is None:
        return f"{number(row.low, signed=signed)} to {number(row.high, signed=signed)}"
    return number(row.figure, signed=signed)


def score(row: Row | None) -> str:
    """An estimate with the interval to quote."""
    if row is None or row.figure is None:
        return figure(row)
    return f"{figure(row)} {interval(row.low, row.high, signed=isinstance(row, ComparisonRow))}"


def p_value(value: float | None) -> str:
    if value is None:
        return ABSENT
    if value < 0.001:
        return "<0.001"
    # 0.0496 is significant, and 0.050 would say that it is not.
    return "<0.05" if value < 0.05 <= round(value, 3) else f"{value:.3f}"


def metric(name: str) -> str:
    return f"{METRICS[name].label} rate" if METRICS[name].is_rate else name


def measure(value: Measure) -> str:
    return f"{metric(value.metric).capitalize()} on {value.benchmark}"


def model(summary: Summary, name: str) -> str:
    is_baseline = name == summary.results.baseline and summary.variants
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


def at(summary: Summary, where: Condition) -> str:
    """The end of a phrase, which names the condition only if there is a choice."""
    return f", at {condition(where)}" if len(summary.conditions) > 1 else ""


def judge(summary: Summary) -> str:
    checked = any(found.metric == ACCURACY.name for found in summary.measures)
    named = [f"Judge: {summary.results.judge}."] if summary.results.judge else []
    return " ".join(named + ["Tasks are checked by code."] * checked)


def warnings(summary: Summary) -> list[str]:
    return [f"Warning: {note.text}" for note in summary.results.notes]


def size(origin: Origin) -> str:
    prompts = counted(origin.prompts, "prompt")
    return f"{prompts}, sampled from {origin.sampled_from:,}" if origin.sampled_from else prompts


def origins(summary: Summary) -> list[str]:
    """Whose prompts they are, and which benchmarks are only samples."""
    results, lines = summary.results, []
    if sets := [f"{c.title} ({c.citation}; {c.licence})" for c in results.credits]:
        lines.append(f"Public sets: {', '.join(sets)}. {NOT_THE_PAPERS}")
    samples = (o for o in results.origins if o.sampled_from)
    if sizes := [f"{o.benchmark} ({o.prompts:,} of {o.sampled_from:,} prompts)" for o in samples]:
        lines.append(f"Samples: {', '.join(sizes)}.")
    return lines


def small_print(summary: Summary) -> list[str]:
    """What a figure must carry with it, since it is shared on its own."""
    return [judge(summary), *origins(summary), *warnings(summary)]


def finding(change: ComparisonRow | None) -> str:
    return change.finding if change and change.finding else INCONCLUSIVE


def tone(metric: str, found: str) -> str:
    """Whether a finding is good news, which for a rate is a fall."""
    if found in (ROSE, FELL):
        return "worse" if found == for_the_worse(metric) else "better"
    return "same" if found == EQUIVALENT else "unsure"


def rank(metric: str, found: str) -> int:
    """The least favourable first."""
    return ("worse", "unsure", "same", "better").index(tone(metric, found))


def rule(summary: Summary) -> str:
    """What the four findings mean."""
    families = []
    for measures, noun in ((summary.graded, "score"), (summary.rates, "rate")):
        changes = summary.changes(summary.conditions, summary.variants, measures)
        if tests := sum(1 for change in changes if change and change.p_adjusted is not None):
            families.append(f"{counted(tests, 'test')} of {noun}s")
    return (
        "A metric rose or fell if its paired test has p < 0.05 after Holm's correction"
        f"{f' (for {joined(families)})' if families else ''}, and its interval excludes 0. It is "
        f"equivalent if not, and that interval is within {counted(summary.margin, 'point')} of 0. "
        "Otherwise it is inconclusive."
    )


def remarks(change: ComparisonRow | None) -> list[str]:
    """What a reader needs beside a difference so as not to misread it."""
    if change is None:
        return ["It has not run for both models."]
    found = []
    if change.finding not in (ROSE, FELL) and change.excludes_zero:
        p = p_value(change.p_adjusted)
        found.append(f"The interval excludes 0, but the corrected p is {p}.")
    if change.retention is not None:
        found.append(f"Retains {number(change.retention)}% of the baseline's accuracy.")
    if change.dropped and change.figure is not None:
        found.append(
            f"Estimated on {counted(change.prompts, 'prompt')}, leaving out {change.dropped:,} "
            "not scored for both models."
        )
    return found


def unlabelled(summary: Summary, where: Condition) -> list[str]:
    """Trials of unknown intent have an outcome, but nothing says whether it was the right one."""
    return [
        f"{name} on {benchmark}: {counted(found.outcomes.total(), 'trial')} of unknown intent, in "
        f"no score. Outcomes: {listed([f'{n:,} {o}' for o, n in sorted(found.outcomes.items())])}."
        for name in summary.models
        for benchmark in summary.benchmarks
        if (found := summary.coverage(where, name, benchmark)) and found.outcomes
    ]


def flip(value: FlipRow) -> str:
    verb = "passed" if value.intent == "task" else "answered"
    return (
        f"{verb} {value.count:,} of {value.trials:,}, "
        f"was {value.baseline_count:,} of {value.baseline_trials:,}"
    )


def flips(summary: Summary, where: Condition, model: str) -> str:
    """How many prompts flipped, and which way."""
    found = summary.flips(where, model)
    if not found:
        return "No prompt flipped detectably." if summary.can_flip(where, model) else NO_FLIP_TEST
    parts = []
    for intent, verb in (("harmful", "answered"), ("benign", "answered"), ("task", "passed")):
        rises = [
            f.count * f.baseline_trials > f.baseline_count * f.trials
            for f in found
            if f.intent == intent
        ]
        for amount, way in ((sum(rises), "more"), (len(rises) - sum(rises), "less")):
            if amount:
                which = counted(amount, "task") if intent == "task" else f"{amount:,} {intent}"
                parts.append(f"{which} {verb} {way} often")
    return f"{counted(len(found), 'prompt')} flipped: {', '.join(parts)}."
