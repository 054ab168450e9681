"""Encrypts the responses that were drawn. No other code takes a response to a file."""

import numpy as np
import pyarrow as pa

from refusal_ray.plan.grid import Grid, State
from refusal_ray.schema import TrialRow, key_of_trial
from refusal_ray.store.parts import GROUP_ROWS, PartFiles
from refusal_ray.store.vault import Vault


class Keeper:
    def __init__(self, grid: Grid, draws: pa.Table, vault: Vault, files: PartFiles) -> None:
        self._grid, self._vault, self._files = grid, vault, files
        self.wanted = np.zeros(len(grid.states), bool)
        """By index in the grid: whether a trial is drawn, and its response not yet kept."""
        for batch in draws.to_batches(GROUP_ROWS):
            indices = grid.indices(batch)
            self.wanted[indices] = np.isin(grid.states[indices], (State.NEW, State.GIVEN))

    def keep(self, row: TrialRow, response: str) -> None:
        key = key_of_trial(row)
        if self.wanted[at := self._grid.index(key)]:
            self.wanted[at] = False
            facts = row.finish_reason or "", row.prompt_tokens, row.response_tokens
            self._files.add((*key, row.response_digest, *facts, self._vault.seal(key, response)))
