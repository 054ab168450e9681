"""From what a run's models expected as they read, to each model's drift on each text."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from refusal_ray.config.schema import Config
from refusal_ray.notes import Note
from refusal_ray.schema import table_of
from refusal_ray.stats.drift import ByText, by_text
from refusal_ray.store import logprobs
from refusal_ray.store.parts import read_table, write_table
from refusal_ray.text import listed

_FILE = "drift_by_text.parquet"
_BY_TEXT = pa.schema(
    dict.fromkeys(("model", "baseline"), pa.string())
    | dict.fromkeys(ByText._fields, pa.list_(pa.float64()))
)


class Evidence(NamedTuple):
    files: Mapping[str, Path]
    """The log-probabilities of each model that has read the texts."""
    exported: Mapping[tuple[str, str], ByText]
    """What an export has in their place, by model and baseline."""

    @staticmethod
    def of(run: Path, models: Sequence[str]) -> "Evidence":
        rows = (row.values() for row in read_table(run / _FILE, _BY_TEXT).to_pylist())
        exported = {(m, base): ByText(*map(np.array, values)) for m, base, *values in rows}
        return Evidence(logprobs.files_in(run, models), exported)

    @staticmethod
    def merged(parts: Sequence["Evidence"], renames: Sequence[Mapping[str, str]]) -> "Evidence":
        files: dict[str, Path] = {}
        exported: dict[tuple[str, str], ByText] = {}
        for part, own in zip(parts, renames, strict=True):
            files |= {own[model]: file for model, file in part.files.items()}
            exported |= {(own[m], own[base]): each for (m, base), each in part.exported.items()}
        return Evidence(files, exported)

    def against(self, baseline: str) -> dict[str, ByText]:
        """The drift of each model that has read the very tokens that the baseline has."""
        found = {model: each for (model, base), each in self.exported.items() if base == baseline}
        if own := self.files.get(baseline):
            digest = logprobs.digest_of(own)
            for model, file in self.files.items():
                if model != baseline and logprobs.digest_of(file) == digest:
                    found[model] = by_text(logprobs.read(own), logprobs.read(file))
        return found

    def export(self, target: Path, config: Config) -> None:
        """With a model and a prompt, log-probabilities could give away a text of the user's own."""
        if config.drift is True:
            logprobs.copy(self.files.values(), target)
        elif config.drift:
            found = self.against(str(config.baseline))
            rows = [(model, config.baseline, *each) for model, each in found.items()]
            write_table(target / _FILE, table_of(rows, _BY_TEXT))

    def on_missing(self, variants: Sequence[str], baseline: str) -> Iterator[Note]:
        """The notes on variants that should have a drift, and have none."""
        unread = [model for model in variants if not {model, baseline} <= self.files.keys()]
        if unread:
            lacking = listed([m for m in dict.fromkeys([baseline, *unread]) if m not in self.files])
            yield _note(
                unread,
                f"the log-probabilities of {lacking} are missing. `resume` the run with drift set. "
                "An export has them only for the built-in texts, so use the run that it came from.",
            )
        if others := [model for model in variants if model not in unread]:
            yield _note(
                others,
                f"{baseline} read other tokens. Give both the same texts, tokenizer and template.",
            )


def _note(variants: Sequence[str], cause: str) -> Note:
    return Note("no_drift", f"No drift for {listed(variants)}: {cause}", tuple(variants))
