"""The trials on disk, each with the rule of evidence applied, and their kept responses."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from refusal_ray.arrow import with_columns
from refusal_ray.schema import SEALED, TRIALS
from refusal_ray.stats.evidence import decided
from refusal_ray.store import migrate
from refusal_ray.store.parts import GROUP_ROWS, PartFiles, open_table

_SEALED_ROWS = 256


class TrialFiles(PartFiles):
    def __init__(self, folder: Path, max_tokens: Callable[[], int | None]) -> None:
        """`max_tokens` gives the run's token limit, should a migration need it."""
        super().__init__(folder / "trials.parquet", folder / "parts", TRIALS)
        self._max_tokens = max_tokens
        self.on_stored: Callable[[pa.Table], None] | None = None

    @cached_property
    def rules(self) -> set[int]:
        return migrate.rules_in(self._files())

    def _table(self, rows: Sequence[Sequence[Any]]) -> pa.Table:
        trials = decided(super()._table(rows))
        if self.on_stored:
            self.on_stored(trials)
        return trials

    def _batches(
        self, file: Path, columns: Sequence[str], compact: bool
    ) -> Iterator[pa.RecordBatch]:
        texts = [name for name in columns if compact and TRIALS.field(name).type == pa.string()]
        source = open_table(file)
        if migrate.is_older(source.schema_arrow):
            about = self._max_tokens(), max(self.rules, default=0)
            for batch in source.iter_batches(GROUP_ROWS, use_threads=False):
                rows = migrate.trials(pa.table(batch), *about)
                encoded = {name: rows[name].dictionary_encode() for name in texts}
                yield from with_columns(rows, encoded).to_batches()
            return
        source = open_table(file, [name for name in texts if name in source.schema_arrow.names])
        for batch in source.iter_batches(GROUP_ROWS, columns=columns, use_threads=False):
            if "response_digest" in set(columns) - set(batch.schema.names):  # an export
                batch = batch.append_column("response_digest", pa.nulls(len(batch), pa.string()))
            yield batch


class SealedFiles(PartFiles):
    """Encrypted, each with what it takes to read it as it came."""

    def __init__(self, folder: Path, trials: TrialFiles) -> None:
        super().__init__(folder / "responses.parquet", folder / "response_parts", SEALED)
        self._trials = trials

    def _batches(
        self, file: Path, columns: Sequence[str], compact: bool
    ) -> Iterator[pa.RecordBatch]:
        if "sealed" not in columns:
            yield from super()._batches(file, columns, compact)
            return
        source = open_table(file)
        batches = source.iter_batches(_SEALED_ROWS, use_threads=False)
        yield from migrate.responses(source, batches, self._trials)
