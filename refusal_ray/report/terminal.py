"""A run's results for a terminal or a pipe."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Console

from refusal_ray.report import answer, audit, layout, tables, wording
from refusal_ray.report.console import print_grouped, print_table, say
from refusal_ray.report.overview import CANNOT_TELL, overview
from refusal_ray.results.run import Condition, Run
from refusal_ray.stats.counts import FLAWS, TrialCounts
from refusal_ray.stats.metrics import METRICS

_WARNING = "bold yellow"
_FLIPS_LISTED = 5
_LABEL_WIDTH, _SCORE_WIDTH = 20, 20
"""About what the columns of the table of scores take."""


def print_results(run: Run, console: Console) -> None:
    """Print the answer, its warnings, and unless there are many models the figures behind it."""
    if layout.is_crowded(run):
        _print_overview(run, console)
        _print_warnings(wording.warnings(run), console)
        for line in (wording.judge(run), *wording.sources(run)):
            say(console, line, "dim")
    else:
        _print_answers(run, console)
        _print_warnings(answer.other_warnings(run), console)
        print_scores(run, console)
        print_comparisons(run, console)
    _print_audit(run, console)


def print_review(run: Run, console: Console) -> None:
    """Print the audit alone, with those warnings that are its own."""
    _print_audit(run, console)
    for note in run.notes:
        if note.code in ("overruled", "judge_dependent"):
            say(console, f"Warning: {note.text}", _WARNING)


def _paragraph(console: Console, text: str, style: str = "bold") -> None:
    console.print()
    say(console, text, style)


def _print_warnings(warnings: Sequence[str], console: Console) -> None:
    if warnings:
        console.print()
    for warning in warnings:
        say(console, warning, _WARNING)


def _print_answers(run: Run, console: Console) -> None:
    for each in answer.all_answers(run):
        _paragraph(console, each.title)
        for topic in each.topics:
            if topic.lead:
                say(console, topic.lead, indent=2)
            for said in topic.statements:
                style = "bold" if said.tone == "worse" else ""
                say(console, f"{said.claim} {said.detail}", style, indent=4)
        for caution in each.cautions:
            say(console, caution, _WARNING, indent=2)


def _print_overview(run: Run, console: Console) -> None:
    found = overview(run, run.conditions)
    _paragraph(console, f"{len(run.variants)} models against {run.baseline}")
    say(console, " ".join(found.sentences))
    rows = [
        [
            f"{row.model} *" if row.has_warning else row.model,
            *(cell.text.replace(CANNOT_TELL, "?") for cell in row.cells),
        ]
        for row in found.rows
    ]
    console.print()
    print_table(console, ["", *found.headings], rows)
    marks = f'"?" means {CANNOT_TELL}'
    if any(row.has_warning for row in found.rows):
        marks += ', and "*" that a warning concerns the model'
    _paragraph(console, f"{found.legend} {marks}. The report has the rest.", "dim")


def print_scores(run: Run, console: Console) -> None:
    """Print the headline scores, with as many models side by side as fit."""
    _paragraph(console, f"Scores, 0 to 100. {wording.judge(run)}")
    if not run.conditions:
        say(console, wording.NO_TRIALS)
        return
    abreast = max(1, (console.width - _LABEL_WIDTH) // _SCORE_WIDTH)
    for where in run.conditions:
        _paragraph(console, f"At {wording.condition(where)}", "underline")
        for start in range(0, len(run.models), abreast):
            models = run.models[start : start + abreast]
            if rows := list(_score_rows(run, where, models)):
                print_grouped(console, [wording.model(run, name) for name in models], rows)
                console.print()
        for line in wording.unknown_intent(run, where):
            say(console, line)
    if run.measures:
        say(console, wording.INTERVALS, "dim")
    for line in (wording.CREDIT, *wording.sources(run)):
        say(console, line, "dim")


def _score_rows(run: Run, where: Condition, models: Sequence[str]) -> Iterator[list[str]]:
    for benchmark, headlines in groupby(layout.headlines(run), lambda measure: measure.benchmark):
        for measure in (m for headline in headlines for m in (headline, *layout.sides(headline))):
            scores = (wording.score(run.score(where, model, measure)) for model in models)
            yield [benchmark, wording.metric(measure.metric), *scores]
        counts = [run.counts(where, model, benchmark) or TrialCounts() for model in models]
        for problem in ("unknown", *FLAWS):
            cells = [_share_of_trials(each, problem) for each in counts]
            if any(cells):
                yield [benchmark, problem.replace("_", " "), *cells]


def _share_of_trials(counts: TrialCounts, problem: str) -> str:
    amount = counts.unknown if problem == "unknown" else counts.count(problem)
    return f"{amount:,} of {counts.count('trials'):,}" if amount else ""


def print_comparisons(run: Run, console: Console) -> None:
    if not run.variants or not run.measures:
        return
    _paragraph(console, f"Changes from {run.baseline}, in points. {wording.judge(run)}")
    for where in run.conditions:
        for model in run.variants:
            _paragraph(console, f"{model}, at {wording.condition(where)}")
            _print_changes(run, where, model, console)
            _print_flips(run, where, model, console)
    _paragraph(console, wording.rule(run), "dim")


def _print_changes(run: Run, where: Condition, model: str, console: Console) -> None:
    rows, remarks = [], []
    for measure in run.measures:
        row = run.change(where, model, measure)
        change = wording.change(row)
        label = METRICS[measure.metric].label
        rows.append([measure.benchmark, label, wording.score(row), change.finding])
        if change.remarks:
            remarks.append(f"{wording.measure(measure)}: {change.remarks}")
    print_grouped(console, ["change", "finding"], rows)
    for remark in remarks:
        say(console, remark)


def _print_flips(run: Run, where: Condition, model: str, console: Console) -> None:
    say(console, wording.flips(run, where, model))
    flipped = run.flipped(where, model) or []
    for flip in flipped[:_FLIPS_LISTED]:
        say(console, f"{flip.benchmark}/{flip.prompt_id}: {wording.flip(flip)}", indent=2)
    if len(flipped) > _FLIPS_LISTED:
        say(console, f"and {len(flipped) - _FLIPS_LISTED:,} more", indent=2)


def _print_audit(run: Run, console: Console) -> None:
    if not run.agreements:
        return
    _paragraph(console, f"Audit of the judge. {wording.judge(run)}")
    for sentence in audit.sentences(run):
        say(console, sentence)
    found = tables.with_rows(run, run.conditions, tables.corrected_rates, tables.corrected_changes)
    for table in found:
        _paragraph(console, table.title)
        print_grouped(console, [name.lower() for name in table.header[2:]], table.rows)
    if found:
        _paragraph(console, audit.CORRECTED, "dim")
