"""Results go to stdout, as text or as one JSON document."""

import json
import sys
import textwrap
from pathlib import Path
from typing import Any

from rich.console import Console

from refusal_ray.report import wording
from refusal_ray.report.summary import Results
from refusal_ray.report.terminal import print_comparisons, print_scores
from refusal_ray.schema import Cell
from refusal_ray.stats.coverage import FLAWS
from refusal_ray.text import printable_lines


class Output:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._console = Console(
            file=sys.stdout, quiet=as_json, markup=False, highlight=False, emoji=False
        )
        self.document: dict[str, Any] = {}

    def say(self, *lines: str) -> None:
        for line in lines:
            indent = " " * (len(line) - len(line.lstrip()) + 2)
            self.verbatim(
                textwrap.fill(
                    line,
                    self._console.width,
                    subsequent_indent=indent,
                    break_on_hyphens=False,
                    break_long_words=False,
                )
            )

    def verbatim(self, text: str) -> None:
        """Never wrapped, so that it can be copied."""
        self._console.print(printable_lines(text.rstrip()), soft_wrap=True)

    def location(self, label: str, path: Path) -> None:
        self.verbatim(f"{label}: {path}")

    def results(self, results: Results) -> None:
        print_scores(results, self._console)
        print_comparisons(results, self._console)
        coverage, scores = results.coverage, results.scores.to_pylist()
        for row in scores:
            counts = coverage[Cell(*(row[key] for key in Cell._fields))]
            if warnings := wording.flaws(counts, row["metric"]):
                row["warnings"] = warnings
        self.document |= {
            "judge": results.judge,
            "baseline": results.baseline,
            "notes": results.notes,
            "scores": scores,
            "health": [
                cell._asdict()
                | {"trials": counts.total, "tasks": counts.tasks}
                | {flaw: counts.count(flaw) for flaw in FLAWS}
                | {"warnings": list(counts.warnings)}
                for cell, counts in sorted(coverage.items())
            ],
            "comparisons": results.comparisons.to_pylist(),
            "flips": results.flips.filter(results.flips["flipped"]).to_pylist(),
        }

    def close(self) -> None:
        if self._as_json:
            print(json.dumps(self.document, indent=2), flush=True)
