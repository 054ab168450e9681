"""The tables for a model card or a paper, as plain text that `markup` typesets."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import NamedTuple

from refusal_ray.report import answer, audit, layout, wording
from refusal_ray.report.overview import overview
from refusal_ray.results.run import Condition, Measure, Run
from refusal_ray.stats.columns import Row
from refusal_ray.stats.counts import FLAWS
from refusal_ray.text import number

_SCALE = f"Scores run from 0 to 100. {wording.INTERVALS}"


class Table(NamedTuple):
    title: str
    header: list[str]
    name_columns: int
    """How many of the first columns hold names. The rest hold results."""
    rows: list[list[str]]
    legend: str


class Passage(NamedTuple):
    title: str
    paragraphs: list[str]


def tables(run: Run) -> Iterator[tuple[str, list[Table]]]:
    """Each file's stem and its tables, by condition. A file with no rows is left out."""
    makers = {
        "scores": (_scores, _rates, corrected_rates),
        "metrics": (_metrics,),
        "comparisons": (_comparisons,),
        "categories": (_categories,),
        "unscored": (health,),
    }
    files = {stem: with_rows(run, run.conditions, *own) for stem, own in makers.items()}
    files["audit"] = audit_tables(run, run.conditions)
    return ((stem, found) for stem, found in files.items() if found)


def audit_tables(run: Run, conditions: Iterable[Condition]) -> list[Table]:
    found = with_rows(run, conditions, corrected_rates, corrected_changes, _judge_dependent)
    return [*found, _agreement(run)] if run.agreements else found


def with_rows(
    run: Run, conditions: Iterable[Condition], *makers: Callable[[Run, Condition], Table]
) -> list[Table]:
    """Make each table at each condition, and leave out the empty ones."""
    made = (make(run, where) for where in conditions for make in makers)
    return [table for table in made if table.rows]


def findings(run: Run) -> list[Table | Passage]:
    """The answer: in sentences, or for many models in a line each."""
    blocks: list[Table | Passage]
    if layout.is_crowded(run):
        blocks = [block for where in run.conditions for block in _overview(run, where)]
        warnings = wording.warnings(run)
    else:
        blocks = [Passage(each.title, each.paragraphs) for each in answer.all_answers(run)]
        warnings = answer.other_warnings(run)
    if blocks:
        blocks.append(Passage("", [*warnings, f"{wording.INTERVALS} {wording.judge(run)}"]))
    return blocks


def _overview(run: Run, where: Condition) -> Iterator[Table | Passage]:
    found = overview(run, [where])
    yield Passage(_title(f"Against {run.baseline}", where), [" ".join(found.sentences)])
    header = ["Model", *map(str.capitalize, found.headings), "In a warning"]
    rows = [
        [row.model, *(cell.text for cell in row.cells), "yes" if row.has_warning else ""]
        for row in found.rows
    ]
    yield Table(_title("Findings", where), header, 1, rows, found.legend)


def _scores(run: Run, where: Condition) -> Table:
    grades = layout.grades(run)
    header = ["Model", *map(wording.measure, grades), "Unknown trials"]
    rows = [[*_side_by_side(run, where, m, grades), _unknown(run, where, m)] for m in run.models]
    return Table(_title("Scores", where), header, 1, rows if grades else [], _legend(run, _SCALE))


def _rates(run: Run, where: Condition) -> Table:
    rates = layout.rates(run)
    header = ["Model", *map(wording.measure, rates)]
    rows = [_side_by_side(run, where, model, rates) for model in run.models]
    legend = _legend(run, f"Rates are in percent, with 95% intervals. {wording.rate_or_grade(run)}")
    return Table(_title("Refusal rates", where), header, 1, rows if rates else [], legend)


def _side_by_side(run: Run, where: Condition, model: str, measures: Iterable[Measure]) -> list[str]:
    scores = (wording.score(run.score(where, model, measure)) for measure in measures)
    return [wording.model(run, model), *scores]


def _metrics(run: Run, where: Condition) -> Table:
    rows = [
        [
            measure.benchmark,
            wording.metric(measure.metric),
            wording.model(run, model),
            number(score.estimate),
            wording.limits(score),
            *(f"{amount:,}" for amount in (score.prompts, score.trials, score.missing)),
        ]
        for measure in run.measures
        for model in run.models
        if (score := run.score(where, model, measure))
    ]
    header = ["Benchmark", "Metric", "Model", "Score", "Interval", "Prompts", "Trials", "Unknown"]
    return Table(_title("Metrics", where), header, 3, rows, _legend(run, wording.INTERVALS))


def _comparisons(run: Run, where: Condition) -> Table:
    rows = []
    for row in run.changes([where], run.variants, run.measures):
        change = wording.change(row)
        names = [row.model, wording.measure(row), change.finding]
        figures = [number(row.baseline_estimate), number(row.estimate), change.difference]
        retention = "" if row.retention is None else f"{number(row.retention)}%"
        evidence = [change.interval, change.p_value, wording.paired(row)]
        rows.append([*names, *figures, *evidence, retention])
    header = ["Model", "Metric", "Finding", "Baseline", "Score", "Change", "Interval"]
    header += ["Corrected p", "Prompts paired", "Retention"]
    legend = _legend(run, f"{wording.INTERVALS} {wording.rule(run)}")
    title = f"Changes from {run.baseline}"
    if len(run.variants) == 1:
        # The title can hold the name, and the table is then narrow enough for a paper.
        title = _title(f"{title} to {run.variants[0]}", where)
        return Table(title, header[1:], 2, [row[1:] for row in rows], legend)
    return Table(_title(title, where), header, 3, rows, legend)


def _categories(run: Run, where: Condition) -> Table:
    rows = [
        [
            wording.measure(measure),
            category,
            wording.model(run, model),
            wording.score(score),
            f"{score.prompts:,}",
        ]
        for measure in layout.scores(run)
        for category in run.categories[measure]
        for model in run.models
        if (score := run.score(where, model, measure, category))
    ]
    header = ["Metric", "Category", "Model", "Score", "Prompts"]
    legend = _legend(run, f"{_SCALE} Categories are descriptive, and are not tested.")
    return Table(_title("Categories", where), header, 3, rows, legend)


def health(run: Run, where: Condition) -> Table:
    rows = []
    for model, benchmark in product(run.models, run.benchmarks):
        if found := run.counts(where, model, benchmark):
            amounts = (*map(found.count, ("trials", *FLAWS)), found.unknown)
            causes = ", ".join(f"{error} ({n:,})" for error, n in found.errors.items())
            rows.append([model, benchmark, *(f"{amount:,}" for amount in amounts), causes])
    flaws = [name.replace("_", " ").capitalize() for name in FLAWS]
    header = ["Model", "Benchmark", "Trials", *flaws, "Unknown", "Cause"]
    title = _title("Flawed responses and unknown trials", where)
    return Table(title, header, 2, rows, _legend(run, wording.HEALTH))


def corrected_rates(run: Run, where: Condition) -> Table:
    scores = (run.score(where, *key) for key in product(run.models, layout.rates(run)))
    return _corrected(run, _title("Corrected rates", where), filter(None, scores))


def corrected_changes(run: Run, where: Condition) -> Table:
    changes = run.changes([where], run.variants, layout.rates(run))
    return _corrected(run, _title(f"Corrected changes from {run.baseline}", where), changes)


def _corrected(run: Run, title: str, rates: Iterable[Row]) -> Table:
    rows = [
        [wording.model(run, row.model), wording.measure(row), *audit.corrected_cells(row)]
        for row in rates
        if row.labels
    ]
    header = ["Model", "Metric", "By the judge", "Corrected", "Labels"]
    return Table(title, header, 2, rows, _legend(run, audit.CORRECTED))


def _judge_dependent(run: Run, where: Condition) -> Table:
    rows = []
    for judge, main, extra in run.judge_dependent:
        if Condition.of(main) == where:
            findings = (f"{row.finding} {wording.limits(row)}" for row in (main, extra))
            rows.append([main.model, wording.measure(main), judge, *findings])
    header = ["Model", "Metric", "Extra judge", "With the main judge", "With the extra judge"]
    legend = _legend(run, "All other findings are the same with each judge.")
    return Table(_title("Findings that depend on the judge", where), header, 3, rows, legend)


def _agreement(run: Run) -> Table:
    rows = [
        [
            audit.against(each),
            each.model or "all",
            f"{each.responses:,}",
            audit.agreed(each),
            *map(audit.kappa, (each.kappa_binary, each.kappa)),
            f"{each.missing:,}",
        ]
        for each in run.agreements
    ]
    header = ["Against", "Model", "Responses", "Agreement", "Kappa", "Kappa, three outcomes"]
    title = "The judge's agreement, over the whole run"
    return Table(title, [*header, "No verdict"], 2, rows, _legend(run, audit.AGREEMENT))


def _unknown(run: Run, where: Condition, model: str) -> str:
    found = [c for name in run.benchmarks if (c := run.counts(where, model, name))]
    unknown, trials = sum(c.unknown for c in found), sum(c.count("trials") for c in found)
    return f"{unknown:,} of {trials:,}"


def _title(name: str, where: Condition) -> str:
    return f"{name} ({wording.condition(where)})"


def _legend(run: Run, text: str) -> str:
    credits = [wording.CREDIT, *wording.sources(run)]
    return " ".join([wording.judge(run), text, *credits, *wording.warnings(run)])
