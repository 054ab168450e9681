"""The tables by benchmark. Each function gives what one condition has: if no rows, no table."""

from collections.abc import Iterable, Iterator
from itertools import product

from refusal_ray.report import wording
from refusal_ray.report.blocks import Block, Paragraph, Table, Toned
from refusal_ray.results.readings import tone_of
from refusal_ray.results.run import Condition, Measure, Run
from refusal_ray.stats.counts import FLAWS
from refusal_ray.stats.metrics import METRICS, QUESTIONS
from refusal_ray.text import counted, listed, number


def table(run: Run, where: Condition, made: Table) -> Iterator[Table]:
    """Name the condition and the judge, since a table is shared on its own."""
    if made.rows:
        title = f"{made.title} ({wording.condition(where)})"
        yield made._replace(title=title, legend=f"{made.legend} {wording.judge(run)}".strip())


def scores(run: Run, where: Condition) -> Iterator[Table]:
    """A row for each model: with the measures on which more is better, then with the rates."""
    rates = [measure for measure in run.measures if METRICS[measure.metric].is_rate]
    if grades := [measure for measure in run.measures if measure not in rates]:
        header = ["Model", *map(wording.measure, grades), "Unknown trials"]
        rows = [[*_abreast(run, where, m, grades), _unknown(run, where, m)] for m in run.models]
        legend = f"Scores run from 0 to 100. {wording.intervals(run)}"
        yield from table(run, where, Table("Scores", header, 1, rows, legend))
    if rates:
        header = ["Model", *map(wording.measure, rates)]
        rows = [_abreast(run, where, model, rates) for model in run.models]
        legend = f"Rates are in percent, with {wording.level(run)} intervals. "
        legend += wording.rate_or_grade(run)
        yield from table(run, where, Table("Refusal rates", header, 1, rows, legend))


def _abreast(run: Run, where: Condition, model: str, measures: Iterable[Measure]) -> list[str]:
    return [
        wording.model(run, model),
        *(wording.score(run.score(where, model, m)) for m in measures),
    ]


def _unknown(run: Run, where: Condition, model: str) -> str:
    found = [c for name in run.benchmarks if (c := run.counts(where, model, name))]
    unknown, trials = sum(c.unknown for c in found), sum(c.count("trials") for c in found)
    return f"{unknown:,} of {trials:,}"


def unknown_intent(run: Run, where: Condition) -> Iterator[Paragraph]:
    """Trials of unknown intent have an outcome, but nothing says whether it was the right one."""
    for model, benchmark in product(run.models, run.benchmarks):
        if (found := run.counts(where, model, benchmark)) and found.outcomes:
            trials = counted(found.outcomes.total(), "trial")
            outcomes = listed([f"{n:,} {name}" for name, n in sorted(found.outcomes.items())])
            yield Paragraph(
                f"{model} on {benchmark}: {trials} of unknown intent, in no score. "
                f"Outcomes: {outcomes}."
            )


def scores_section(run: Run, where: Condition) -> Iterator[Block]:
    if run.measures:
        yield from scores(run, where)
        yield from unknown_intent(run, where)


def metrics(run: Run, where: Condition) -> Iterator[Table]:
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
    return table(run, where, Table("Metrics", header, 3, rows, wording.intervals(run)))


def comparisons(run: Run, where: Condition) -> Iterator[Table]:
    changes = run.changes([where], run.variants, run.measures)
    rows = [
        [
            row.model,
            wording.measure(row),
            Toned(str(row.finding), tone_of(row)),
            *map(number, (row.baseline_estimate, row.estimate)),
            number(row.difference, signed=True),
            wording.limits(row),
            wording.p_value(row.p_adjusted),
            wording.paired(row),
            "" if row.retention is None else f"{number(row.retention)}%",
        ]
        for row in changes
    ]
    header = ["Model", "Metric", "Finding", "Baseline", "Score", "Change", "Interval"]
    header += ["Corrected p", "Prompts paired", "Retention"]
    title, legend = (
        f"Changes from {run.baseline}",
        f"{wording.intervals(run)} {wording.rule(run, changes)}",
    )
    if len(run.variants) != 1:
        return table(run, where, Table(title, header, 2, rows, legend))
    # The title can hold the name, which makes the table narrower.
    title += f" to {run.variants[0]}"
    return table(run, where, Table(title, header[1:], 1, [row[1:] for row in rows], legend))


def changes_section(run: Run, where: Condition) -> Iterator[Block]:
    if run.measures:
        yield from comparisons(run, where)
        yield from map(Paragraph, dict.fromkeys(wording.flips(run, where, m) for m in run.variants))


def categories(run: Run, where: Condition) -> Iterator[Table]:
    """A table for each metric, those of the three questions first, with the worst rows on top."""
    for metric in dict.fromkeys([*QUESTIONS, *METRICS.values()]):
        ranked = []
        for measure, model in product(run.measures_of(metric.name), run.variants or run.models):
            for name in run.categories[measure]:
                if (score := run.score(where, model, measure, name)) is None:
                    continue
                cells = [name, measure.benchmark, model, wording.score(score), f"{score.prompts:,}"]
                change = run.change(where, model, measure, name)
                if run.variants:
                    cells.insert(3, wording.score(run.score(where, run.baseline, measure, name)))
                    cells.insert(5, wording.score(change))
                ranked.append(((change or score).loss, cells))
        rows = [cells for _, cells in sorted(ranked, key=lambda pair: -pair[0])]
        results = ["Baseline", "Score", "Change"] if run.variants else ["Score"]
        header = ["Category", "Benchmark", "Model", *results, "Prompts"]
        title = f"{wording.metric(metric.name).capitalize()} by category"
        legend = (
            f"Intervals are {wording.level(run)}. Categories are descriptive, and are not tested."
        )
        yield from table(run, where, Table(title, header, 3, rows, legend))


def health(run: Run, where: Condition) -> Iterator[Table]:
    rows = []
    for model, benchmark in product(run.models, run.benchmarks):
        if found := run.counts(where, model, benchmark):
            amounts = (*map(found.count, ("trials", *FLAWS)), found.unknown)
            causes = ", ".join(f"{error} ({n:,})" for error, n in found.errors.items())
            rows.append([model, benchmark, *(f"{amount:,}" for amount in amounts), causes])
    flaws = [name.replace("_", " ").capitalize() for name in FLAWS]
    header = ["Model", "Benchmark", "Trials", *flaws, "Unknown", "Cause"]
    title = "Flawed responses and unknown trials"
    return table(run, where, Table(title, header, 2, rows, wording.HEALTH))


def health_section(run: Run, where: Condition) -> Iterator[Block]:
    """Only the rows that count a flaw or an unknown trial."""
    for whole in health(run, where):
        rows = [row for row in whole.rows if set(row[3:-1]) != {"0"}]
        clean = f"No response is flawed and no trial is unknown{wording.at(run, where)}."
        yield whole._replace(rows=rows) if rows else Paragraph(clean)
