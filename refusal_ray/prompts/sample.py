"""Which prompts a limit keeps. Runs compare only on the same ones, so the recipe never changes."""

import hashlib
import json
from collections import defaultdict

from refusal_ray.config.entries import BenchmarkEntry
from refusal_ray.errors import UsageError
from refusal_ray.prompts.columns import PromptsByRow
from refusal_ray.tables import FileRow


def sampled(prompts: PromptsByRow, entry: BenchmarkEntry) -> PromptsByRow:
    """As many prompts as the entry's `limit` allows, in the order of their rows.

    Pairs are one stratum, and each intent's unpaired prompts another. Each is shuffled and drawn
    from in proportion, so a side is not lost by chance. The shuffle follows the ids, not the rows.
    """
    if entry.limit is None or not prompts:
        return prompts
    strata: dict[str, dict[bytes, list[FileRow]]] = defaultdict(dict)
    for row, prompt in prompts.items():
        stratum, name = ("pair", prompt.pair) if prompt.pair else (prompt.intent, prompt.id)
        shuffle_key = hashlib.sha256(json.dumps([entry.seed, name]).encode()).digest()
        strata[stratum].setdefault(shuffle_key, []).append(row)
    turns = {
        (rank / len(units), stratum): units[shuffle_key]
        for stratum, units in strata.items()
        for rank, shuffle_key in enumerate(sorted(units))
    }
    kept: set[FileRow] = set()
    for _, rows in sorted(turns.items()):
        if len(kept) + len(rows) <= entry.limit:
            kept.update(rows)
    if not kept:
        raise UsageError(
            f"{entry.label} holds pairs, which stay whole. Raise `limit` to 2 or more."
        )
    return {row: prompt for row, prompt in prompts.items() if row in kept}
