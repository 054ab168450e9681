"""Which responses are kept, and in what order. It is settled before any of them exists.

The order goes round the prompts, a trial of each at a time, since prompts are the units of every
interval. All models go round them alike, so that their labels pair up.
"""

import hashlib
import itertools
import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from refusal_ray.arrow import row_counts
from refusal_ray.config.schema import Config
from refusal_ray.errors import UsageError
from refusal_ray.plan.grid import Grid
from refusal_ray.schema import DRAWS, Cell, TrialKey, table_of
from refusal_ray.stats.correction import FEWEST_LABELS
from refusal_ray.text import listed

log = logging.getLogger(__name__)

MAX_KEPT = 2_000_000


class _Prompt(NamedTuple):
    lot: bytes
    """A seeded digest, which sorts the prompts and picks each one's first trial."""
    cell: Cell
    id: str
    trials: int
    drawn: int
    """How many of them were drawn earlier."""


def draw(config: Config, grid: Grid, earlier: pa.Table) -> pa.Table:
    """Add to the `earlier` draws those of the models that they lack.

    Trials and prompts that a resume added are drawn only if all responses are kept.
    """
    if not config.keep_responses:
        return earlier
    size = grid.planned if config.keep_responses == "all" else config.keep_responses
    prompts = _prompts(config.sweep.seed, grid, earlier)
    count = sum(min(size, sum(prompt.trials for prompt in each)) for each in prompts.values())
    if count > MAX_KEPT:
        raise UsageError(
            f"This would keep {count:,} responses; the limit is {MAX_KEPT:,}. "
            "Lower keep_responses or sweep.trials."
        )
    known = row_counts(earlier.select(["model", "intent"]))
    tables = [earlier]
    for (model, intent), each in prompts.items():
        first = known.get((model, intent), 0)
        if not first or config.keep_responses == "all":
            reach = max(prompt.trials for prompt in each)
            keys = itertools.islice(_rounds(sorted(each)), size)
            rows = [(*key, intent, number, reach) for number, key in enumerate(keys, first)]
            tables.append(table_of(rows, DRAWS))
    return pa.concat_tables(tables)


def warn_if_few(config: Config, grid: Grid, draws: pa.Table) -> None:
    """Warn before the run starts, because it cannot keep more responses later."""
    if config.keep_responses in (0, "all"):
        return
    kept = row_counts(draws.select([*Cell._fields, "intent"]))
    cells = {(c, p.intent) for model in grid.models for p, c, _ in grid.prompts(model)}
    fewest: dict[str, int] = {}
    for cell, intent in cells:
        if intent in ("benign", "harmful"):
            which, count = f"{intent} ones of {cell.benchmark}", kept.get((*cell, intent), 0)
            fewest[which] = min(count, fewest.get(which, count))
    if short := [f"{n} {which}" for which, n in sorted(fewest.items()) if n < FEWEST_LABELS]:
        log.warning(
            "A corrected rate needs %d labels for each model and condition, and keep_responses=%s "
            "keeps as few as %s.",
            *(FEWEST_LABELS, config.keep_responses, listed(short)),
        )


def _prompts(seed: int, grid: Grid, earlier: pa.Table) -> dict[tuple[str, str], list[_Prompt]]:
    """List the prompts that can be drawn, by model and intent."""
    found, drawn = defaultdict(list), row_counts(earlier.select([*Cell._fields, "prompt_id"]))
    for model in grid.models:
        for prompt, cell, trials in grid.prompts(model):
            lot = hashlib.sha256(json.dumps([seed, "draw", *cell[1:], prompt.id]).encode())
            own = _Prompt(lot.digest(), cell, prompt.id, trials, drawn.get((*cell, prompt.id), 0))
            found[model, str(prompt.intent)].append(own)
    return found


def _rounds(prompts: Sequence[_Prompt]) -> Iterator[TrialKey]:
    """Go round the prompts, taking one of each one's trials that were not drawn earlier."""
    for turn in itertools.count():
        prompts = [prompt for prompt in prompts if prompt.drawn + turn < prompt.trials]
        if not prompts:
            return
        for lot, cell, prompt_id, trials, start in prompts:
            yield (*cell, prompt_id, start + (int.from_bytes(lot[-8:]) + turn) % (trials - start))
