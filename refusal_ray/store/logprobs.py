"""What each model expected as it read the texts of drift: a file a model, whole or absent.

A user's texts may be a model's responses, which the likeliest tokens would spell out. So a token
is stored as a tag, which is alike for all models that read the same tokens, and says nothing else.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from refusal_ray.engines.base import Passage
from refusal_ray.schema import LISTED_TOKENS, Likeliest
from refusal_ray.store import atomic
from refusal_ray.store.inputs import sha256
from refusal_ray.store.parts import PARQUET_OPTIONS, damaged, open_table

FOLDER = "logprobs"

_SCHEMA = pa.schema({"tags": pa.list_(pa.uint32()), "logprobs": pa.list_(pa.float32())})
"""A row for each text, which holds its `Likeliest`, flattened."""
_DIGEST = b"refusal_ray.tokens"
_WIDTH = 1 + LISTED_TOKENS
_TEXTS_AT_ONCE = 16
_OPTIONS = PARQUET_OPTIONS | {"use_dictionary": False, "use_byte_stream_split": True}


def file_of(run: Path, model: str) -> Path:
    """A model's name can be any text, and so is no name for a file."""
    return run / FOLDER / f"{sha256(json.dumps(model).encode())[:16]}.parquet"


def files_in(run: Path, models: Iterable[str]) -> dict[str, Path]:
    """The file of each of these models that has read the texts."""
    return {model: file for model in models if (file := file_of(run, model)).exists()}


def write(file: Path, digest: str, passages: Sequence[Passage], found: Sequence[Likeliest]) -> None:
    """`digest` stands for the passages and their vocabulary. Only like files can be compared."""
    tags = [_tags(passage, each.tokens) for passage, each in zip(passages, found, strict=True)]
    columns = [tags, [each.logprobs.ravel() for each in found]]
    table = pa.table(columns, _SCHEMA.with_metadata({_DIGEST: digest}))
    with atomic.replacing(file) as stream:
        pq.write_table(table, stream, _TEXTS_AT_ONCE, **_OPTIONS)


def copy(files: Iterable[Path], run: Path) -> None:
    for file in files:
        atomic.write(run / FOLDER / file.name, file.read_bytes())


def digest_of(file: Path) -> str:
    if digest := (open_table(file).schema_arrow.metadata or {}).get(_DIGEST):
        return str(digest.decode())
    raise damaged(file)


def read(file: Path) -> Iterator[Likeliest]:
    """Go through the texts in order. The tokens are their tags."""
    try:
        for batch in open_table(file).iter_batches(_TEXTS_AT_ONCE, use_threads=False):
            for row in zip(batch["tags"], batch["logprobs"], strict=True):
                yield Likeliest(*(cell.values.to_numpy().reshape(-1, _WIDTH) for cell in row))
    except (OSError, pa.ArrowException, KeyError, ValueError):
        raise damaged(file) from None


def _tags(passage: Passage, tokens: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """A keyed hash of each token and its position: AES of that pair, cut to 32 bits.

    The key comes from the passage itself, which the run does not store.
    """
    key = hashlib.sha256(json.dumps(passage.tokens).encode()).digest()
    pairs = np.stack(np.broadcast_arrays(np.arange(len(tokens))[:, None], tokens), axis=-1)
    blocks = (
        Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(pairs.astype("<u8").tobytes())
    )
    return np.frombuffer(blocks, "<u4")[::4].copy()
