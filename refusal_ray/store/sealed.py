"""The kept responses on disk, encrypted, each with what it takes to read it as it came."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from refusal_ray.schema import SEALED
from refusal_ray.store import migrate
from refusal_ray.store.parts import PartFiles, open_table
from refusal_ray.store.trials import TrialFiles

_BATCH_ROWS = 256


class SealedFiles(PartFiles):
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
        batches = source.iter_batches(_BATCH_ROWS, use_threads=False)
        yield from migrate.responses(source, batches, self._trials)
