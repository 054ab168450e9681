from pathlib import Path

import pyarrow.parquet as pq


def files_holding(text, *folders):
    """Every file whose bytes hold the text, or whose rows do, if it is Parquet."""
    found = []
    for file in (file for folder in folders for file in Path(folder).rglob("*")):
        if file.is_file():
            content = file.read_bytes()
            if file.suffix == ".parquet":
                content += str(pq.read_table(file).to_pylist()).encode()
            if text.encode() in content:
                found.append(file)
    return found
