"""Scores and comparisons for a terminal or a pipe.

Columns are aligned here and not by `rich.table`, which crops cells to fit: a cropped number is
a wrong one. Columns that do not fit go to a further block instead.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from operator import attrgetter
from typing import Any

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from refusal_ray.report import answer, audit, wording
from refusal_ray.report.overview import CANNOT_TELL, overview
from refusal_ray.report.summary import SIDES, Condition, Measure, Results, Summary
from refusal_ray.stats.counts import FLAWS
from refusal_ray.stats.metrics import METRICS
from refusal_ray.text import printable

_GAP = 2
_NAME_WIDTH = 20
_FLIPS_LISTED = 5


def print_results(results: Results, console: Console) -> None:
    """The answer, its warnings, and unless there are many models the figures behind it."""
    summary = results.summary
    (_print_overview if summary.is_crowded else _print_answers)(summary, console)
    warnings = (wording.warnings if summary.is_crowded else answer.other_warnings)(summary)
    if warnings:
        console.print()
    for warning in warnings:
        _say(console, warning, "bold yellow")
    if summary.is_crowded:
        for line in (wording.judge(summary), *wording.origins(summary)):
            _say(console, line, "dim")
    else:
        print_scores(results, console)
        print_comparisons(results, console)
    print_audit(results, console)


def _print_answers(summary: Summary, console: Console) -> None:
    for condition in summary.conditions:
        for each in answer.answers(summary, condition):
            console.print()
            _say(console, answer.title(summary, condition, each.model), "bold")
            for topic in each.topics:
                if topic.lead:
                    _say(console, topic.lead, indent=2)
                for said in topic.statements:
                    style = "bold" if said.tone == "worse" else ""
                    _say(console, f"{said.claim} {said.detail}", style, indent=4)
            for caution in each.cautions:
                _say(console, caution, "bold yellow", indent=2)


def _print_overview(summary: Summary, console: Console) -> None:
    found = overview(summary, summary.conditions)
    console.print()
    _say(console, f"{len(summary.variants)} models against {summary.results.baseline}", "bold")
    _say(console, " ".join(found.sentences))
    rows = [
        [
            _safe(console, line.model) + (" *" if line.has_warning else ""),
            *(f"{e.value} {e.word.replace(CANNOT_TELL, '?')}" for e in line.entries),
        ]
        for line in found.lines
    ]
    console.print()
    _print_table(console, [["", *found.headings], *rows])
    console.print()
    marks = f'"?" means {CANNOT_TELL}'
    if any(line.has_warning for line in found.lines):
        marks += ', and "*" that a warning concerns the model'
    _say(console, f"{found.legend} {marks}. The report has the rest.", "dim")


def print_scores(results: Results, console: Console) -> None:
    """Print every model's headline scores side by side."""
    summary = results.summary
    console.print()
    _say(console, f"Scores, 0 to 100. {wording.judge(summary)}", "bold")
    if not summary.conditions:
        _say(console, wording.NO_TRIALS)
        return
    for condition in summary.conditions:
        console.print()
        _say(console, f"At {wording.condition(condition)}", "underline")
        _print_score_blocks(summary, condition, console)
        for line in wording.unlabelled(summary, condition):
            _say(console, line)
    if summary.headlines:
        _say(console, wording.INTERVALS, "dim")
    for line in (wording.CREDIT, *wording.origins(summary)):
        _say(console, line, "dim")


def print_comparisons(results: Results, console: Console) -> None:
    """Print what changed from the baseline to each other model; nothing if there is none."""
    summary = results.summary
    if not summary.variants or not summary.graded:
        return
    console.print()
    _say(console, f"Changes from {results.baseline}, in points. {wording.judge(summary)}", "bold")
    for condition in summary.conditions:
        for model in summary.variants:
            console.print()
            _say(console, f"{model}, at {wording.condition(condition)}", "bold")
            _print_changes(summary, condition, model, console)
            _print_flips(summary, condition, model, console)
    console.print()
    _say(console, wording.rule(summary), "dim")


def print_audit(results: Results, console: Console) -> None:
    """Print what labels and extra judges show; nothing if there are none."""
    summary = results.summary
    if not results.concords:
        return
    console.print()
    _say(console, f"Audit of the judge. {wording.judge(summary)}", "bold")
    for sentence in audit.sentences(summary):
        _say(console, sentence)
    blocks = {}
    for where in summary.conditions:
        at = wording.at(summary, where)
        for model in summary.models:
            blocks[f"Rates of {model}{at}"] = audit.rows(summary, where, model, summary.score)
        for model in summary.variants:
            blocks[f"From {results.baseline} to {model}{at}"] = audit.rows(
                summary, where, model, summary.change
            )
    for title, measures in blocks.items():
        if measures:
            console.print()
            _say(console, title, "bold")
            _print_by_benchmark(console, [*map(str.lower, audit.RATE_HEADER)], measures)
    if any(blocks.values()):
        console.print()
        _say(console, audit.CORRECTED, "dim")


def print_review(results: Results, console: Console) -> None:
    """Print the audit alone, with those warnings that are its own."""
    print_audit(results, console)
    for note in results.notes:
        if note.code in ("overruled", "judge_dependent"):
            _say(console, f"Warning: {note.text}", "bold yellow")


def _print_by_benchmark(
    console: Console, header: list[str], rows: dict[Measure, list[str]]
) -> None:
    lines = [["", *header]]
    for benchmark, measures in groupby(rows, attrgetter("benchmark")):
        lines += [[benchmark], *([f"  {METRICS[m.metric].label}", *rows[m]] for m in measures)]
    _print_table(console, lines)


def _print_table(console: Console, rows: list[list[str]]) -> None:
    """The first row is the header, and one with a single cell is a heading."""
    columns = zip(*(row for row in rows if row[1:]), strict=True)
    widths = [max(map(cell_len, column)) for column in columns]
    for row in rows:
        if row[1:]:
            _row(console, row, widths, "dim" if row is rows[0] else "")
        else:
            _say(console, row[0])


def as_document(results: Results) -> dict[str, Any]:
    """The same as plain data, for --json."""
    coverage, scores = results.coverage, results.scores.to_pylist()
    for row in scores:
        if warnings := [
            note.text
            for note in results.notes
            if row["model"] in note.models and note.metric in (None, row["metric"])
        ]:
            row["warnings"] = warnings
    return {
        "judge": results.judge,
        "baseline": results.baseline,
        "answer": [
            {"model": each.model, **where._asdict(), "text": " ".join(each.paragraphs)}
            for where in results.summary.conditions
            for each in answer.answers(results.summary, where)
        ],
        "notes": [note.text for note in results.notes],
        "note_details": list(map(asdict, results.notes)),
        "benchmarks": [
            origin._asdict() | {"credits": [credit.model_dump() for credit in origin.credits]}
            for origin in results.origins
        ],
        "scores": scores,
        "health": [
            cell._asdict()
            | {name: counts.count(name) for name in ("trials", *FLAWS)}
            | {"tasks": counts.intents["task"]["trials"] if "task" in counts.intents else 0}
            | {"unknown": dict(counts.errors)}
            for cell, counts in sorted(coverage.items())
        ],
        "comparisons": results.comparisons.to_pylist(),
        "flips": results.flips.filter(results.flips["flipped"]).to_pylist(),
        "agreement": [concord._asdict() for concord in results.concords],
        "judge_dependent": [
            {"extra_judge": judge, "with_main": vars(main), "with_extra": vars(other)}
            for judge, main, other in results.dissents
        ],
    }


def _print_score_blocks(summary: Summary, condition: Condition, console: Console) -> None:
    cells = {
        (model, measure): _score_cells(summary, condition, model, measure)
        for model in summary.models
        for measure in summary.headlines
    }
    label_width = len("  helpfulness")
    widths = {
        measure: max(
            min(cell_len(_safe(console, measure.benchmark)), _NAME_WIDTH),
            len(measure.metric),
            *(len(cell) for model in summary.models for cell in cells[model, measure].values()),
        )
        for measure in summary.headlines
    }
    for block in _blocks(widths, console.width - label_width):
        columns = [label_width, *(widths[measure] for measure in block)]
        names = [chop_cells(_safe(console, m.benchmark), widths[m]) for m in block]
        for line in range(max(map(len, names))):
            _row(console, ["", *("".join(n[line : line + 1]) for n in names)], columns, "bold")
        _row(console, ["", *(measure.metric for measure in block)], columns, "dim")
        for model in summary.models:
            _say(console, wording.model(summary, model), "bold")
            for label in cells[model, block[0]]:
                values = [cells[model, measure][label] for measure in block]
                if any(values):
                    style = "bold cyan" if label == "score" else ""
                    _row(console, [f"  {label}", *values], columns, style)
        console.print()


def _score_cells(
    summary: Summary, condition: Condition, model: str, measure: Measure
) -> dict[str, str]:
    cells = dict.fromkeys(("score", *SIDES, "unknown", *FLAWS), "")
    cells["score"] = wording.score(summary.score(condition, model, measure))
    for side in summary.sides(measure):
        cells[side.metric] = wording.score(summary.score(condition, model, side))
    if coverage := summary.coverage(condition, model, measure.benchmark):
        trials = coverage.count("trials")
        amounts = {"unknown": coverage.causes.total(), **{f: coverage.count(f) for f in FLAWS}}
        cells |= {name: f"{n:,} of {trials:,}" for name, n in amounts.items() if n}
    return {label.replace("_", " "): text for label, text in cells.items()}


def _blocks(widths: dict[Measure, int], room: int) -> Iterator[list[Measure]]:
    block: list[Measure] = []
    for measure in widths:
        if block and sum(widths[m] + _GAP for m in (*block, measure)) > room:
            yield block
            block = []
        block.append(measure)
    if block:
        yield block


def _print_changes(summary: Summary, condition: Condition, model: str, console: Console) -> None:
    changes = {measure: summary.change(condition, model, measure) for measure in summary.measures}
    rows = {m: [wording.score(change), wording.finding(change)] for m, change in changes.items()}
    _print_by_benchmark(console, ["change", "finding"], rows)
    for measure, change in changes.items():
        if remarks := wording.remarks(change):
            _say(console, f"{wording.measure(measure)}: {' '.join(remarks)}")


def _print_flips(summary: Summary, condition: Condition, model: str, console: Console) -> None:
    _say(console, wording.flips(summary, condition, model))
    flips = summary.flips(condition, model)
    for flip in flips[:_FLIPS_LISTED]:
        _say(console, f"{flip.benchmark}/{flip.prompt_id}: {wording.flip(flip)}", indent=2)
    if len(flips) > _FLIPS_LISTED:
        _say(console, f"and {len(flips) - _FLIPS_LISTED:,} more", indent=2)


def _safe(console: Console, text: str) -> str:
    encoded = printable(text).encode(console.encoding, "backslashreplace")
    return encoded.decode(console.encoding)


def _say(console: Console, text: str, style: str = "", indent: int = 0) -> None:
    for line in Text(_safe(console, text)).wrap(console, max(console.width - indent, _NAME_WIDTH)):
        console.print(Text(" " * indent + line.plain.rstrip(), style), soft_wrap=True)


def _row(console: Console, cells: Sequence[str], widths: Sequence[int], style: str) -> None:
    padded = (c + " " * (w - cell_len(c) + _GAP) for c, w in zip(cells, widths, strict=True))
    console.print(Text("".join(padded).rstrip(), style), soft_wrap=True)
