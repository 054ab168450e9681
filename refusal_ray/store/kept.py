"""Reads a run's kept responses, a few at a time, since together they can outgrow the memory."""

import logging
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.engines.base import Completion
from refusal_ray.errors import UsageError
from refusal_ray.schema import DRAWS, RESPONSES, SEALED, TRIAL_KEY, TrialKey, table_of
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.lookup import RESPONSE_KEY, row_numbers, with_matching
from refusal_ray.store.parts import RowFilter
from refusal_ray.store.vault import Vault
from refusal_ray.waiting import announced

log = logging.getLogger(__name__)

_KEYS = pa.schema(map(SEALED.field, TRIAL_KEY))


def completions(
    folder: RunFolder, vault: Vault | None, among: RowFilter | None = None
) -> Iterator[tuple[TrialKey, Completion | None]]:
    """Decrypt the kept responses in the order of the file, with None for one that is unusable.

    That is one whose key is not at hand, that was altered, or whose finish reason is not known.
    """
    if vault is None:
        return
    for batch in folder.responses.batches(SEALED.names):
        for row in (batch.filter(among(batch)) if among else batch).to_pylist():
            key: TrialKey = tuple(row[name] for name in TRIAL_KEY)
            text, ending = vault.unseal(key, row["sealed"]), row["finish_reason"]
            is_whole = text is not None and ending is not None
            tokens = row["prompt_tokens"], row["response_tokens"]
            yield key, Completion(text or "", ending, *tokens) if is_whole else None


class KeptResponses:
    """The kept responses of the stored trials. Opening them takes the user's key."""

    def __init__(self, folder: RunFolder, needs_all: bool = False) -> None:
        encryption = folder.manifest().encryption
        self._folder = folder
        self._vault = Vault.open(encryption, folder.path, needs_all) if encryption else None

    def trials(self, more: Sequence[str] = ()) -> pa.Table:
        """Give the key, `intent`, `draw` and `more` columns of each trial that has a response."""
        trials = self._folder.trials.read([*RESPONSE_KEY, "intent", *more])
        draws = self._folder.draws() if self._vault else DRAWS.empty_table()
        drawn = with_matching(trials, draws, ["draw"])
        kept = drawn.filter(pc.and_(drawn["draw"].is_valid(), drawn["response_digest"].is_valid()))
        if self._vault is None or self._vault.has_all_keys:
            return kept
        keys = [key for key, found in completions(self._folder, self._vault) if found]
        opened = kept.filter(row_numbers(kept, table_of(keys, _KEYS)).is_valid())
        log.warning("Left out %s responses whose key is not here.", f"{len(kept) - len(opened):,}")
        return opened

    def texts(self, trials: pa.Table) -> Iterator[tuple[int, str]]:
        """Give each response, with its row number in `trials`. At the end, raise if any is lost."""
        numbers = row_numbers(self._folder.responses.read(RESPONSE_KEY), trials, RESPONSE_KEY)
        is_found, seen = bytearray(len(trials)), 0

        def among(batch: pa.RecordBatch) -> pa.Array:
            nonlocal seen
            seen += len(batch)
            return numbers.slice(seen - len(batch), len(batch)).combine_chunks().is_valid()

        wanted = completions(self._folder, self._vault, among) if len(trials) else ()
        for number, (_, completion) in zip(numbers.drop_null(), wanted, strict=False):
            if completion:
                is_found[number.as_py()] = True
                yield number.as_py(), completion.text
        if lost := is_found.count(False):
            raise lost_responses(self._folder, lost, len(trials))

    @announced("Decrypting the responses")
    def table(self) -> pa.Table:
        trials = self.trials().sort_by([(n, "ascending") for n in ("model", "intent", "draw")])
        texts = [text for _, text in sorted(dict(self.texts(trials)).items())]
        column = pa.array(texts, pa.large_string())
        return trials.append_column("response", column).select(RESPONSES.names)


def lost_responses(folder: RunFolder, lost: int, kept: int) -> UsageError:
    return UsageError(
        f"{lost:,} of the {kept:,} kept responses are missing from {folder.responses.whole}, or "
        "were altered. Restore it from a copy. The rest of the run does not need it."
    )
