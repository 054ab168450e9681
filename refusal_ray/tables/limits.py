"""Limits that stop a wrong file quickly. No real benchmark comes near them."""

from pathlib import Path

from refusal_ray.errors import UsageError

MAX_FILE_BYTES = 512 * 2**20
"""It also applies to a download, and to what a Parquet or xlsx file unpacks to."""
MAX_ROWS = 1_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 20_000_000
"""Empty ones count. Excel can export a million empty rows of a dozen columns, which must load."""
MAX_LOG_BYTES = 8 * 2**30
"""For another tool's log, unpacked. It is read a sample at a time, and most of that is dropped."""
MAX_SAMPLE_BYTES = 16 * 2**20


def check_size(path: Path, size: int = 0, rows: int = 0, columns: int = 0, cells: int = 0) -> None:
    if size > MAX_FILE_BYTES:
        raise UsageError(
            f"{path} holds {size / 2**20:,.0f} MiB and the limit is {MAX_FILE_BYTES // 2**20} MiB. "
            "Split it, or leave out the columns that are not needed."
        )
    if rows > MAX_ROWS:
        excess = f"{MAX_ROWS:,} rows"
    elif columns > MAX_COLUMNS:
        excess = f"{MAX_COLUMNS:,} columns"
    elif cells > MAX_CELLS:
        excess = f"{MAX_CELLS:,} cells, counting empty ones"
    else:
        return
    raise UsageError(
        f"{path} has more than the limit of {excess}. "
        "Remove empty rows and the columns that are not needed, or split it."
    )


def check_log_size(path: Path, size: int) -> None:
    if size > MAX_LOG_BYTES:
        raise UsageError(
            f"{path} holds {size / 2**30:,.1f} GiB and the limit for a log is "
            f"{MAX_LOG_BYTES // 2**30} GiB. Run its task in parts."
        )
