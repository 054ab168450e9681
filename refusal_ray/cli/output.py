"""Results go to stdout, as text or as one JSON document."""

import json
import sys
from pathlib import Path
from typing import Any

from rich.console import Console

from refusal_ray.report import audit
from refusal_ray.report.as_json import as_json
from refusal_ray.report.document import Document
from refusal_ray.report.terminal import print_blocks, print_front, wrapped
from refusal_ray.results.run import Run
from refusal_ray.text import printable, printable_lines


class Output:
    def __init__(self, is_json: bool, full: bool) -> None:
        self._is_json, self.full = is_json, full
        self._console = Console(
            file=sys.stdout, quiet=is_json, markup=False, highlight=False, emoji=False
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

    def results(self, run: Run, lines_after: int = 5) -> None:
        """`lines_after` is the room that the command's own last lines need."""
        document = Document(run)
        if self.full:
            print_blocks(self._console, [*document.front(), *document.rest()])
        else:
            print_front(self._console, document, lines_after)
        self.document |= as_json(document)

    def audit(self, run: Run) -> None:
        tables = (table for where in run.conditions for table in audit.corrections(run, where))
        print_blocks(self._console, [*tables, *audit.agreement(run)])
        self.results(run)

    def close(self) -> None:
        if self._is_json:
            print(json.dumps(self.document, indent=2), flush=True)
