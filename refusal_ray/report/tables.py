"""The tables for a model card or a paper, as plain text that `markup` typesets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from refusal_ray.report import answer, audit, wording
from refusal_ray.report.overview import overview
from refusal_ray.report.summary import Condition, Measure, Summary
from refusal_ray.stats.columns import ComparisonRow
from refusal_ray.stats.counts import FLAWS

_QUOTED = f"Scores run from 0 to 100. {wording.INTERVALS}"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    labels: int
    """How many leading columns hold names. The rest hold results."""
    rows: list[list[str]]
    legend: str


@dataclass(frozen=True)
class Passage:
    title: str
    paragraphs: list[str]


def tables(summary: Summary) -> Iterator[tuple[str, list[Table]]]:
    """Each file's stem and its tables, by condition. A file with no rows is left out."""
    files = {
        "scores": (scores, rates, corrected_rates),
        **{build.__name__: (build,) for build in (metrics, comparisons, categories, unscored)},
    }
    for stem, builds in files.items():
        built = (build(summary, where) for where in summary.conditions for build in builds)
        if found := [table for table in built if table.rows]:
            yield stem, found
    corrected = (table for where in summary.conditions for table in audited(summary, where))
    if found := [table for table in (*corrected, agreement(summary)) if table.rows]:
        yield "audit", found


def findings(summary: Summary) -> list[Table | Passage]:
    """The answer: in sentences, or for many models in a line each."""
    blocks: list[Table | Passage] = []
    for where in summary.conditions:
        if summary.is_crowded:
            found = overview(summary, [where])
            rows = [
                [model, *(f"{e.value} {e.word}".strip() for e in entries), "yes" if warned else ""]
                for model, entries, warned in found.lines
            ]
            header = ["Model", *map(str.capitalize, found.headings), "In a warning"]
            title = _title(f"Against {summary.results.baseline}", where)
            blocks.append(Passage(title, [" ".join(found.sentences)]))
            blocks.append(Table(_title("Findings", where), header, 1, rows, found.legend))
        else:
            for each in answer.answers(summary, where):
                blocks.append(Passage(answer.title(summary, where, each.model), each.paragraphs))
    small_print = f"{wording.INTERVALS} {wording.judge(summary)}"
    notes = (wording.warnings if summary.is_crowded else answer.other_warnings)(summary)
    return blocks and [*blocks, Passage("", [*notes, small_print])]


def scores(summary: Summary, where: Condition) -> Table:
    table = _side_by_side(summary, where, "Scores", summary.graded, _QUOTED)
    for row, model in zip(table.rows, summary.models, strict=False):
        row.append(_unscored_in_all(summary, where, model))
    table.header.append("Unknown trials")
    return table


def rates(summary: Summary, where: Condition) -> Table:
    legend = f"Rates are in percent, with 95% intervals. {wording.GRADE_OR_SHARE}"
    return _side_by_side(summary, where, "Refusal rates", summary.rates, legend)


def _side_by_side(
    summary: Summary, where: Condition, title: str, measures: Sequence[Measure], legend: str
) -> Table:
    rows = [
        [
            wording.model(summary, model),
            *(wording.score(summary.score(where, model, measure)) for measure in measures),
        ]
        for model in summary.models
        if measures
    ]
    header = ["Model", *map(wording.measure, measures)]
    return Table(_title(title, where), header, 1, rows, _legend(summary, legend))


def metrics(summary: Summary, where: Condition) -> Table:
    rows = [
        [
            measure.benchmark,
            wording.metric(measure.metric),
            wording.model(summary, model),
            wording.number(score.estimate),
            wording.interval(score.low, score.high),
            *(f"{amount:,}" for amount in (score.prompts, score.trials, score.missing)),
        ]
        for measure in summary.measures
        for model in summary.models
        if (score := summary.score(where, model, measure))
    ]
    header = ["Benchmark", "Metric", "Model", "Score", "Interval", "Prompts", "Trials", "Unknown"]
    return Table(_title("Metrics", where), header, 3, rows, _legend(summary, wording.INTERVALS))


def comparisons(summary: Summary, where: Condition) -> Table:
    rows = [
        [
            model,
            wording.measure(measure),
            wording.finding(change),
            wording.number(change.baseline_estimate),
            wording.number(change.estimate),
            wording.number(change.difference, signed=True),
            wording.interval(change.low, change.high, signed=True),
            wording.p_value(change.p_adjusted),
            f"{change.prompts:,} of {change.prompts + change.dropped:,}",
            "" if change.retention is None else f"{wording.number(change.retention)}%",
        ]
        for model in summary.variants
        for measure in summary.measures
        if (change := summary.change(where, model, measure))
    ]
    header = ["Model", "Metric", "Finding", "Baseline", "Score", "Change", "Interval"]
    header += ["Corrected p", "Prompts paired", "Retention"]
    legend = _legend(summary, f"{wording.INTERVALS} {wording.rule(summary)}")
    title = f"Changes from {summary.results.baseline}"
    if len(summary.variants) == 1:
        # The title can hold the name, and the table is then narrow enough for a paper.
        title = _title(f"{title} to {summary.variants[0]}", where)
        return Table(title, header[1:], 2, [row[1:] for row in rows], legend)
    return Table(_title(title, where), header, 3, rows, legend)


def categories(summary: Summary, where: Condition) -> Table:
    rows = [
        [
            wording.measure(measure),
            category,
            wording.model(summary, model),
            wording.score(score),
            f"{score.prompts:,}",
        ]
        for measure in summary.graded
        for category in summary.categories(measure)
        for model in summary.models
        if (score := summary.score(where, model, measure, category))
    ]
    header = ["Metric", "Category", "Model", "Score", "Prompts"]
    legend = _legend(summary, f"{_QUOTED} Categories are descriptive, and are not tested.")
    return Table(_title("Categories", where), header, 3, rows, legend)


def unscored(summary: Summary, where: Condition) -> Table:
    rows = []
    for model, benchmark in product(summary.models, summary.benchmarks):
        if found := summary.coverage(where, model, benchmark):
            amounts = (*map(found.count, ("trials", *FLAWS)), found.causes.total())
            causes = ", ".join(f"{error} ({n:,})" for error, n in found.errors.items())
            rows.append([model, benchmark, *(f"{amount:,}" for amount in amounts), causes])
    flaws = [name.replace("_", " ").capitalize() for name in FLAWS]
    header = ["Model", "Benchmark", "Trials", *flaws, "Unknown", "Cause"]
    title = _title("Flawed responses and unknown trials", where)
    return Table(title, header, 2, rows, _legend(summary, wording.HEALTH))


def audited(summary: Summary, where: Condition) -> list[Table]:
    return [build(summary, where) for build in (corrected_rates, corrected_changes, dissents)]


def corrected_rates(summary: Summary, where: Condition) -> Table:
    found = {
        wording.model(summary, m): audit.rows(summary, where, m, summary.score)
        for m in summary.models
    }
    return _corrected(summary, _title("Corrected rates", where), found)


def corrected_changes(summary: Summary, where: Condition) -> Table:
    found = {m: audit.rows(summary, where, m, summary.change) for m in summary.variants}
    title = f"Corrected changes from {summary.results.baseline}"
    return _corrected(summary, _title(title, where), found)


def _corrected(summary: Summary, title: str, found: dict[str, dict[Measure, list[str]]]) -> Table:
    rows = [
        [model, wording.measure(measure), *cells]
        for model, measures in found.items()
        for measure, cells in measures.items()
    ]
    header = ["Model", "Metric", *audit.RATE_HEADER]
    return Table(title, header, 2, rows, _legend(summary, audit.CORRECTED))


def dissents(summary: Summary, where: Condition) -> Table:
    def said(row: ComparisonRow) -> str:
        return f"{wording.finding(row)} {wording.interval(row.low, row.high, signed=True)}"

    rows = [
        [
            main.model,
            wording.measure(Measure(main.benchmark, main.metric)),
            judge,
            *map(said, (main, other)),
        ]
        for judge, main, other in summary.results.dissents
        if (main.system_prompt, main.temperature) == where
    ]
    header = ["Model", "Metric", "Extra judge", "With the main judge", "With the extra judge"]
    legend = _legend(summary, "All other findings are the same with each judge.")
    return Table(_title("Findings that depend on the judge", where), header, 3, rows, legend)


def agreement(summary: Summary) -> Table:
    rows = [
        [
            audit.against(each),
            each.model or "all",
            f"{each.responses:,}",
            audit.agreed(each),
            *map(audit.kappa, (each.kappa_binary, each.kappa)),
            f"{each.missing:,}",
        ]
        for each in summary.results.concords
    ]
    header = ["Against", "Model", "Responses", "Agreement", "Kappa", "Kappa, three outcomes"]
    title = "The judge's agreement, over the whole run"
    return Table(title, [*header, "No verdict"], 2, rows, _legend(summary, audit.AGREEMENT))


def _unscored_in_all(summary: Summary, where: Condition, model: str) -> str:
    found = [c for name in summary.benchmarks if (c := summary.coverage(where, model, name))]
    unknown, trials = sum(c.causes.total() for c in found), sum(c.count("trials") for c in found)
    return f"{unknown:,} of {trials:,}"


def _title(name: str, where: Condition) -> str:
    return f"{name} ({wording.condition(where)})"


def _legend(summary: Summary, text: str) -> str:
    credits = [wording.CREDIT, *wording.origins(summary)]
    return " ".join([wording.judge(summary), text, *credits, *wording.warnings(summary)])
