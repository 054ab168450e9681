"""Trials on disk: numbered parts while a run is going, one file when it stops.

trials.parquet records the last part that it contains. So a kill between writing it and deleting
the parts doubles nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from refusal_ray.errors import UsageError
from refusal_ray.schema import TRIALS, TrialRow
from refusal_ray.store import format_1
from refusal_ray.store.atomic import replacing
from refusal_ray.waiting import announced

_LAST_PART = b"refusal_ray.last_part"
_GROUP_ROWS = 32_768
PARQUET_OPTIONS = {"compression": "zstd", "write_page_checksum": True}


class TrialFiles:
    def __init__(self, folder: Path) -> None:
        self._whole = folder / "trials.parquet"
        self._parts = folder / "parts"
        self._last_written: int | None = None
        self._waiting: list[TrialRow] = []
        self.added = self.unscored = self._flushed = 0

    def add(self, row: TrialRow) -> None:
        """It waits in memory for `flush`."""
        self._waiting.append(row)
        self.added += 1
        self.unscored += row.outcome is None and row.passed is None

    def flush(self, added: int) -> None:
        """Store the first `added` rows. Another thread may go on adding meanwhile."""
        if count := added - self._flushed:
            self.append(self._waiting[:count])
            del self._waiting[:count]
            self._flushed = added

    def count(self) -> int:
        return sum(_open(file).metadata.num_rows for file in self._files())

    def batches(self, columns: Sequence[str], compact: bool = False) -> Iterator[pa.RecordBatch]:
        """`compact` gives text as dictionaries, which take a fraction of the memory."""
        texts = [n for n in columns if compact and TRIALS.field(n).type == pa.string()]
        for file in self._files():
            source = _open(file)
            lacks = set(columns) - set(source.schema_arrow.names)
            if texts:
                source = _open(file, [name for name in texts if name not in lacks])
            wanted = list(dict.fromkeys([*columns, *format_1.SOURCES * ("empty" in lacks)]))
            try:
                for batch in source.iter_batches(_GROUP_ROWS, columns=wanted, use_threads=False):
                    if "response_digest" in set(wanted) - set(batch.schema.names):  # an export
                        digests = pa.nulls(len(batch), pa.string())
                        batch = batch.append_column("response_digest", digests)
                    for name in lacks & format_1.LACKS:
                        batch = batch.append_column(name, format_1.column(name, batch))
                    yield batch.select(columns).replace_schema_metadata()
            except (OSError, pa.ArrowException, KeyError):
                raise _damaged(file) from None

    def read(
        self,
        columns: Sequence[str],
        compact: bool = False,
        adapt: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda batch: batch,
    ) -> pa.Table:
        batches = [adapt(batch) for batch in self.batches(columns, compact)]
        return pa.Table.from_batches(batches) if batches else TRIALS.empty_table().select(columns)

    def append(self, rows: Sequence[TrialRow]) -> None:
        table = pa.table(list(zip(*rows, strict=True)), schema=TRIALS)
        number = (self._last_written or self._last_part()) + 1
        write_table(self._parts / f"{number:08}.parquet", table)
        self._last_written = number

    def has_lost_parts(self) -> bool:
        """A quick look at the newest part. Only `count` finds every loss."""
        last = self._last_written
        return last is not None and not (self._parts / f"{last:08}.parquet").exists()

    @announced("Merging the stored trials")
    def consolidate(self, drop: Callable[[pa.RecordBatch], pa.Array] | None = None) -> None:
        schema = TRIALS.with_metadata({_LAST_PART: str(self._last_part())})
        with (
            replacing(self._whole) as stream,
            pq.ParquetWriter(stream, schema, **PARQUET_OPTIONS) as out,
        ):
            group: list[pa.RecordBatch] = []
            for batch in self.batches(TRIALS.names):
                group.append(batch.filter(pc.invert(drop(batch))) if drop else batch)
                if sum(map(len, group)) >= _GROUP_ROWS:
                    out.write_table(pa.Table.from_batches(group))
                    group = []
            if group:
                out.write_table(pa.Table.from_batches(group))
        self._last_written = None
        if self._parts.is_dir():
            for part in self._parts.iterdir():
                part.unlink()
            self._parts.rmdir()

    def _merged(self) -> int:
        if not self._whole.exists():
            return 0
        return int((_open(self._whole).schema_arrow.metadata or {}).get(_LAST_PART, 0))

    def _numbered_parts(self) -> dict[int, Path]:
        parts = sorted(self._parts.glob("[0-9]" * 8 + ".parquet"))
        return {int(part.stem): part for part in parts}

    def _last_part(self) -> int:
        return max([self._merged(), *self._numbered_parts()])

    def _files(self) -> list[Path]:
        parts, merged = self._numbered_parts(), self._merged()
        whole = [self._whole] if self._whole.exists() else []
        return whole + [part for number, part in parts.items() if number > merged]


def write_table(path: Path, table: pa.Table) -> None:
    with replacing(path) as stream:
        pq.write_table(table, stream, **PARQUET_OPTIONS)


def _open(file: Path, dictionaries: Sequence[str] = ()) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(file, read_dictionary=dictionaries, page_checksum_verification=True)
    except (OSError, pa.ArrowException, KeyError, ValueError):
        raise _damaged(file) from None


def _damaged(file: Path) -> UsageError:
    return UsageError(f"{file} is damaged. Restore it from a copy; nothing was changed.")
