"""Which prompts a limit keeps. Runs compare only on the same ones, so the recipe never changes."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence

from refusal_ray.prompts.prompt import Prompt


def sampled(prompts: Sequence[Prompt], limit: int, seed: int) -> list[int]:
    """The places of up to `limit` prompts, in order.

    Pairs and each intent's other prompts are drawn at random, and in proportion, so a side is not
    lost by chance. The draw follows the ids alone, whatever the order of the rows.
    """
    units: dict[tuple[str, str], list[int]] = defaultdict(list)
    for place, prompt in enumerate(prompts):
        units[("pair", prompt.pair) if prompt.pair else (prompt.intent, prompt.id)].append(place)
    kinds: dict[str, list[tuple[bytes, list[int]]]] = defaultdict(list)
    for (kind, name), places in units.items():
        kinds[kind].append((hashlib.sha256(json.dumps([seed, name]).encode()).digest(), places))
    queue = sorted(
        (rank / len(drawn), kind, places)
        for kind, drawn in kinds.items()
        for rank, (_, places) in enumerate(sorted(drawn))
    )
    kept: list[int] = []
    for _, _, places in queue:
        if len(kept) + len(places) <= limit:
            kept += places
    return sorted(kept)
