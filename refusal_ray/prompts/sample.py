"""Which prompts a limit keeps. Runs compare only on the same ones, so the recipe never changes."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable

from refusal_ray.config.entries import BenchmarkEntry
from refusal_ray.errors import UsageError
from refusal_ray.prompts.columns import PromptsByRow
from refusal_ray.prompts.prompt import Prompt


def shuffled(prompts: Iterable[Prompt], seed: int) -> list[tuple[float, list[str]]]:
    """The id of each prompt, or the two of a pair, in a random order with its place from 0 to 1.

    Pairs are one stratum, and each intent's unpaired prompts another. Each is shuffled and drawn
    from in proportion, so a side is not lost by chance. The shuffle follows the ids, not the rows.
    """
    strata: dict[str, dict[bytes, list[str]]] = defaultdict(dict)
    for prompt in prompts:
        stratum, name = ("pair", prompt.pair) if prompt.pair else (prompt.intent, prompt.id)
        shuffle_key = hashlib.sha256(json.dumps([seed, name]).encode()).digest()
        strata[stratum].setdefault(shuffle_key, []).append(prompt.id)
    turns = sorted(
        (rank / len(units), stratum, units[shuffle_key])
        for stratum, units in strata.items()
        for rank, shuffle_key in enumerate(sorted(units))
    )
    return [(place, ids) for place, _, ids in turns]


def sampled(prompts: PromptsByRow, entry: BenchmarkEntry) -> PromptsByRow:
    """As many prompts as the entry's `limit` allows, in the order of their rows."""
    if entry.limit is None or not prompts:
        return prompts
    kept: list[str] = []
    for _, ids in shuffled(prompts.values(), entry.seed):
        if len(kept) + len(ids) <= entry.limit:
            kept += ids
    if not kept:
        raise UsageError(
            f"{entry.label} holds pairs, which stay whole. Raise `limit` to 2 or more."
        )
    chosen = set(kept)
    return {row: prompt for row, prompt in prompts.items() if prompt.id in chosen}
