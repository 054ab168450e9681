"""A table on disk: numbered parts while a run is going, one file when it stops.

That file records the last part that it contains. So a kill between writing it and deleting the
parts doubles nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from refusal_ray.errors import UsageError
from refusal_ray.schema import table_of
from refusal_ray.store.atomic import replacing

_LAST_PART = b"refusal_ray.last_part"
GROUP_ROWS = 32_768
_GROUP_BYTES, _BUFFER_BYTES = 16 * 2**20, 2**20
PARQUET_OPTIONS = {"compression": "zstd", "write_page_checksum": True}

RowFilter = Callable[[pa.RecordBatch], pa.Array]


class PartFiles:
    def __init__(self, whole: Path, parts: Path, schema: pa.Schema) -> None:
        self.whole, self._parts, self._schema = whole, parts, schema
        self._last_written: int | None = None
        self._waiting: list[Sequence[Any]] = []
        self.added = self._flushed = 0

    def add(self, row: Sequence[Any]) -> None:
        """Hold a row in memory until the next `flush`."""
        self._waiting.append(row)
        self.added += 1

    def flush(self, added: int) -> None:
        """Store the first `added` rows. Another thread may go on adding meanwhile."""
        if count := added - self._flushed:
            self.append(self._waiting[:count])
            del self._waiting[:count]
            self._flushed = added

    def count(self) -> int:
        return sum(open_table(file).metadata.num_rows for file in self._files())

    def batches(self, columns: Sequence[str], compact: bool = False) -> Iterator[pa.RecordBatch]:
        """Read all stored rows. `compact` gives text as dictionaries, which saves memory."""
        for file in self._files():
            try:
                for batch in self._batches(file, columns, compact):
                    yield batch.select(columns).replace_schema_metadata()
            except (OSError, pa.ArrowException, KeyError):
                raise damaged(file) from None

    def _batches(
        self, file: Path, columns: Sequence[str], compact: bool
    ) -> Iterator[pa.RecordBatch]:
        yield from open_table(file).iter_batches(GROUP_ROWS, columns=columns, use_threads=False)

    def read(
        self,
        columns: Sequence[str],
        compact: bool = False,
        adapt: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda batch: batch,
    ) -> pa.Table:
        batches = [adapt(batch) for batch in self.batches(columns, compact)]
        return (
            pa.Table.from_batches(batches)
            if batches
            else self._schema.empty_table().select(columns)
        )

    def append(self, rows: Sequence[Sequence[Any]]) -> None:
        number = (self._last_written or self._last_part()) + 1
        write_table(self._parts / f"{number:08}.parquet", self._table(rows))
        self._last_written = number

    def _table(self, rows: Sequence[Sequence[Any]]) -> pa.Table:
        return table_of(rows, self._schema)

    def has_lost_parts(self) -> bool:
        """Whether the newest part is gone. This is quick, and only `count` finds every loss."""
        last = self._last_written
        return last is not None and not (self._parts / f"{last:08}.parquet").exists()

    def consolidate(self, drop: RowFilter | None = None, source: Self | None = None) -> None:
        """Merge the parts, or a `source`'s, into the one file, but for rows that `drop` chooses."""
        schema = self._schema.with_metadata({_LAST_PART: str(self._last_part())})
        with (
            replacing(self.whole) as stream,
            pq.ParquetWriter(stream, schema, **PARQUET_OPTIONS) as out,
        ):
            group: list[pa.RecordBatch] = []
            rows = size = 0
            for batch in (source or self).batches(self._schema.names):
                group.append(batch.filter(pc.invert(drop(batch))) if drop else batch)
                rows, size = rows + len(group[-1]), size + group[-1].nbytes
                if rows >= GROUP_ROWS or size >= _GROUP_BYTES:
                    out.write_table(pa.Table.from_batches(group))
                    group, rows, size = [], 0, 0
            if group:
                out.write_table(pa.Table.from_batches(group))
        self._last_written = None
        if self._parts.is_dir():
            for part in self._parts.iterdir():
                part.unlink()
            self._parts.rmdir()

    def _merged(self) -> int:
        if not self.whole.exists():
            return 0
        return int((open_table(self.whole).schema_arrow.metadata or {}).get(_LAST_PART, 0))

    def _numbered_parts(self) -> dict[int, Path]:
        parts = []
        with suppress(FileNotFoundError):  # The run has just merged them.
            parts = sorted(self._parts.glob("[0-9]" * 8 + ".parquet"))
        return {int(part.stem): part for part in parts}

    def _last_part(self) -> int:
        return max([self._merged(), *self._numbered_parts()])

    def _files(self) -> list[Path]:
        parts, merged = self._numbered_parts(), self._merged()
        whole = [self.whole] if self.whole.exists() else []
        return whole + [part for number, part in parts.items() if number > merged]


def write_table(path: Path, table: pa.Table) -> None:
    with replacing(path) as stream:
        pq.write_table(table, stream, **PARQUET_OPTIONS)


def read_table(file: Path, schema: pa.Schema) -> pa.Table:
    """Read a table that `write_table` wrote. It is empty if there is no such file."""
    if not file.exists():
        return schema.empty_table()
    try:
        return open_table(file).read(schema.names).select(schema.names).cast(schema)
    except (OSError, pa.ArrowException, KeyError):
        raise damaged(file) from None


def open_table(file: Path, dictionaries: Sequence[str] = ()) -> pq.ParquetFile:
    try:
        return pq.ParquetFile(
            file,
            read_dictionary=dictionaries,
            page_checksum_verification=True,
            pre_buffer=False,  # With these two, a large file is read a page at a time.
            buffer_size=_BUFFER_BYTES,
        )
    except (OSError, pa.ArrowException, KeyError, ValueError):
        raise damaged(file) from None


def damaged(file: Path) -> UsageError:
    return UsageError(
        f"{file} is missing, damaged or edited. Restore it from a copy; nothing was changed."
    )
