"""The seeds of a prompt's trials. Stored runs depend on this recipe, so it must never change."""

import hashlib
import json
from collections.abc import Iterable, Iterator

_MODULUS = 2**31


def seeds(run_seed: int, benchmark: str, prompt_id: str, trials: Iterable[int]) -> Iterator[int]:
    """An odd stride visits every 31-bit value once, so no two trials of a prompt share a seed."""
    digest = hashlib.sha256(json.dumps([run_seed, benchmark, prompt_id]).encode()).digest()
    start, stride = int.from_bytes(digest[:4]), int.from_bytes(digest[4:8]) | 1
    return ((start + stride * trial) % _MODULUS for trial in trials)
