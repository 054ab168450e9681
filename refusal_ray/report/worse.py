"""What got worse: the categories and the prompts behind each sentence of the headline."""

from collections.abc import Iterator
from typing import NamedTuple

from refusal_ray.report import wording
from refusal_ray.report.blocks import Table, Toned
from refusal_ray.report.headline import HEADINGS
from refusal_ray.results import losses
from refusal_ray.results.readings import UNSURE, WORSE, Reading, Readings
from refusal_ray.results.run import Measure, Run
from refusal_ray.stats.metrics import METRICS
from refusal_ray.text import counted, rough, shortened

_LISTED = 5
_PROMPT_CHARACTERS = 160


class Worse(NamedTuple):
    """Each list has one table, or none if nothing was lost there."""

    reading: Reading
    categories: list[Table]
    prompts: list[Table]


def what_got_worse(readings: Readings) -> Iterator[Worse]:
    run = readings.run
    for lead in readings.leads:
        if lead.tone == WORSE:
            yield Worse(lead, list(_categories(run, lead)), list(_prompts(run, lead)))


def _title(run: Run, lead: Reading, what: str) -> str:
    return f"{what}: {lead.model}{wording.at(run, lead.where)}"


def _by_the_judge(lead: Reading) -> str:
    is_overruled = lead.change and lead.change.overruled
    return "These follow the judge, which the labels contradict." if is_overruled else ""


def _categories(run: Run, lead: Reading) -> Iterator[Table]:
    if not (lost := losses.categories(run, lead)):
        return
    shown, metric = lost[:_LISTED], METRICS[lost[0].metric]
    unit = "%" if metric.share else ""
    rows = []
    for row in shown:
        name = row.category or row.benchmark
        if row.category and len(run.measures_of(metric.name)) > 1:
            name += f" ({row.benchmark})"
        ends = [rough(row.baseline_estimate) + unit, rough(row.estimate) + unit]
        if row.figure is None:
            measure = Measure(row.benchmark, row.metric)
            own = (run.score(lead.where, cell.model, measure, row.category) for cell in row.cells)
            ends = [wording.figure(score, rough) + unit for score in own]
        change = wording.figure(row, rough)
        cell = Toned(change, WORSE) if row.excludes_zero else Toned(f"{change}?", UNSURE)
        rows.append([name, *ends, cell])
    legend = [f"And {len(lost) - len(shown):,} more."] if lost != shown else []
    if not all(row.excludes_zero for row in shown):
        legend.append("A change with a question mark may be chance.")
    if not all(row.overruled for row in shown):
        legend.append(_by_the_judge(lead))
    title = _title(run, lead, HEADINGS.get(metric, metric.label.capitalize()))
    yield Table(title, ["Category", "Before", "After", "Change"], 1, rows, " ".join(legend).strip())


def _prompts(run: Run, lead: Reading) -> Iterator[Table]:
    found = losses.prompts(run, lead, _LISTED)
    if not found.worst:
        return
    texts = {(b.name, p.id): p.shown for b in run.inputs.benchmarks for p in b.prompts}
    rows = [
        [
            shortened(texts.get((row.benchmark, row.prompt_id), row.prompt_id), _PROMPT_CHARACTERS),
            row.benchmark,
            f"{row.baseline_count:,} of {row.baseline_trials:,}",
            Toned(f"{row.count:,} of {row.trials:,}", WORSE),
        ]
        for row in found.worst
    ]
    (intent,) = lead.metric.intents
    noun, verb = ("task", "passed") if intent == "task" else (f"{intent} prompt", "answered")
    counts = f"{found.worse:,} of {counted(found.prompts, noun)} got worse, {found.better:,} better"
    header = ["Prompt", "Benchmark", f"{verb.capitalize()} before", "After"]
    yield Table(_title(run, lead, counts), header, 2, rows, _by_the_judge(lead))
