"""Results go to stdout, as text or as one JSON document."""

import json
import sys
from pathlib import Path
from typing import Any

from rich.console import Console

from refusal_ray.report.console import wrapped
from refusal_ray.report.document import as_document
from refusal_ray.report.terminal import print_results, print_review
from refusal_ray.results.run import Run
from refusal_ray.text import printable, printable_lines


class Output:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._console = Console(
            file=sys.stdout, quiet=as_json, markup=False, highlight=False, emoji=False
        )
        self.document: dict[str, Any] = {}

    def say(self, *lines: str) -> None:
        """Print lines. Where one is too long, the rest of it is indented further."""
        width = self._console.width
        for line in map(printable, lines):
            first = wrapped(line, width, long_words="ignore")[0]
            self.verbatim(first)
            if rest := line.removeprefix(first).strip():
                indent = " " * (len(line) - len(line.lstrip()) + 2)
                for more in wrapped(rest, max(width - len(indent), 1), long_words="ignore"):
                    self.verbatim(indent + more)

    def verbatim(self, text: str) -> None:
        """Print text without wrapping it, so that it can be copied."""
        self._console.print(printable_lines(text.rstrip()), soft_wrap=True)

    def location(self, label: str, path: Path) -> None:
        self.verbatim(f"{label}: {path}")

    def results(self, run: Run) -> None:
        print_results(run, self._console)
        self.document |= as_document(run)

    def audit(self, run: Run) -> None:
        print_review(run, self._console)
        self.document |= as_document(run)

    def close(self) -> None:
        if self._as_json:
            print(json.dumps(self.document, indent=2), flush=True)
