"""Results go to stdout, as text or as one JSON document."""

import json
import sys
import textwrap
from pathlib import Path
from typing import Any

from rich.console import Console

from refusal_ray.report.summary import Results
from refusal_ray.report.terminal import as_document, print_results, print_review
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
        print_results(results, self._console)
        self.document |= as_document(results)

    def audit(self, results: Results) -> None:
        print_review(results, self._console)
        self.document |= as_document(results)

    def close(self) -> None:
        if self._as_json:
            print(json.dumps(self.document, indent=2), flush=True)
