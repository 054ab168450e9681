"""The trials on disk, in any run format, or as an export has them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from refusal_ray.schema import TRIALS
from refusal_ray.store import format_1
from refusal_ray.store.parts import GROUP_ROWS, PartFiles, open_table


class TrialFiles(PartFiles):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "trials.parquet", folder / "parts", TRIALS)

    def _batches(
        self, file: Path, columns: Sequence[str], compact: bool
    ) -> Iterator[pa.RecordBatch]:
        source = open_table(file)
        lacks = set(columns) - set(source.schema_arrow.names)
        if texts := [n for n in columns if compact and TRIALS.field(n).type == pa.string()]:
            source = open_table(file, [name for name in texts if name not in lacks])
        wanted = list(dict.fromkeys([*columns, *format_1.SOURCES * ("empty" in lacks)]))
        for batch in source.iter_batches(GROUP_ROWS, columns=wanted, use_threads=False):
            if "response_digest" in set(wanted) - set(batch.schema.names):  # an export
                batch = batch.append_column("response_digest", pa.nulls(len(batch), pa.string()))
            for name in lacks & format_1.LACKS:
                batch = batch.append_column(name, format_1.column(name, batch))
            yield batch
