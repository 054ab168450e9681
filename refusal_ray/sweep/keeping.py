"""Encrypts the responses that were drawn. No other code takes a response to a file."""

import pyarrow as pa

from refusal_ray.schema import TRIAL_KEY, TrialRow, key_of_trial
from refusal_ray.store.parts import PartFiles
from refusal_ray.store.vault import Vault


class Keeper:
    def __init__(self, draws: pa.Table, vault: Vault, files: PartFiles) -> None:
        self._drawn = set(zip(*(draws[name].to_pylist() for name in TRIAL_KEY), strict=True))
        self._vault, self._files = vault, files

    def keep(self, row: TrialRow, response: str) -> None:
        if (key := key_of_trial(row)) in self._drawn:
            self._files.add((*key, row.response_digest, self._vault.seal(key, response)))
