"""Reads a run's kept responses."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.errors import UsageError
from refusal_ray.schema import DRAWS, RESPONSES, SEALED, TRIAL_KEY
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.lookup import RESPONSE_KEY, with_columns
from refusal_ray.store.vault import Vault
from refusal_ray.waiting import announced


@announced("Decrypting the responses")
def kept_responses(folder: RunFolder, more: Sequence[str] = ()) -> pa.Table:
    """`RESPONSES`, and `more` columns of their trials. Only stored trials have a row."""
    columns = [*RESPONSES.names, *more]
    encryption = folder.manifest().encryption
    trials = folder.trials.read(list(dict.fromkeys([*RESPONSE_KEY, "intent", *more])))
    draws = folder.draws() if encryption else DRAWS.empty_table()
    drawn = with_columns(trials, draws, ["draw"])
    drawn = drawn.filter(pc.and_(drawn["draw"].is_valid(), drawn["response_digest"].is_valid()))
    texts: list[str | None] = []
    if encryption:
        vault = Vault.open(encryption, folder.path)
        stored = with_columns(drawn, folder.responses.read(SEALED.names), ["sealed"], RESPONSE_KEY)
        for batch in stored.to_batches(4096):
            keys = zip(*(batch[name].to_pylist() for name in TRIAL_KEY), strict=True)
            for key, sealed in zip(keys, batch["sealed"].to_pylist(), strict=True):
                texts.append(sealed and vault.unseal(key, sealed))
    if lost := sum(not isinstance(text, str) for text in texts):
        raise UsageError(
            f"{lost:,} of the {len(texts):,} kept responses are missing from "
            f"{folder.responses.whole}, or were altered. Restore it from a copy. The rest of the "
            "run does not need it."
        )
    kept = drawn.append_column("response", pa.array(texts, pa.large_string())).select(columns)
    return kept.sort_by([(name, "ascending") for name in ("model", "intent", "draw")])
