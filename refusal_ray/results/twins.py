"""Finds models that give the same responses, and so may be one model under two names."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.schema import TRIAL_KEY
from refusal_ray.stats.columns import RESULT
from refusal_ray.store.lookup import key_texts

COLUMNS = ("response_digest", "response_chars", "response_tokens")

_SAME_SHARE = 0.9
_FEWEST_TRIALS = 5
_SHORTEST_CHARS, _CHARS_A_TOKEN = 100, 4
_FIRST_TRIALS = 25
"""Later trials of a prompt would add memory and little evidence."""


def with_first_digests(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Replace `COLUMNS` by whether a response `is_long`, and its digest as a number."""
    early = pc.less(batch["trial"], _FIRST_TRIALS)
    digests = pc.if_else(early, batch["response_digest"].cast(pa.string()), None)
    numbers = pc.utf8_replace_slice(digests, 0, 0, "0x").cast("uint64")
    guess = pc.multiply(batch["response_tokens"], _CHARS_A_TOKEN)
    is_long = pc.greater_equal(pc.coalesce(batch["response_chars"], guess), _SHORTEST_CHARS)
    batch = batch.drop_columns([name for name in COLUMNS if name not in RESULT])
    batch = batch.append_column("response_digest", numbers)
    return batch.append_column("is_long", is_long.fill_null(True))


def twins(trials: pa.Table) -> list[list[str]]:
    """Groups of models that agree on nearly all common trials on which either says its own words.

    Two models can well share a short answer, or a stock response that goes to several prompts.
    Finding twins takes the same seeds and an engine that repeats, so finding none proves nothing.
    """
    rows = trials.select([*TRIAL_KEY, "response_digest", "is_long"])
    rows = rows.filter(rows["response_digest"].is_valid()).unify_dictionaries()
    uses = rows.group_by(["benchmark", "response_digest", "prompt_id"]).aggregate([])
    uses = uses.group_by(["benchmark", "response_digest"]).aggregate([([], "count_all")])
    stock = uses["response_digest"].filter(pc.greater(uses["count_all"], 1))

    # Two matrices, with a row for each model and a column for each trial. A digest of 0 is none.
    models, keys = rows["model"].cast(pa.string()), key_texts(rows, TRIAL_KEY[1:])
    names, columns = models.unique(), keys.unique()
    at = np.asarray(pc.index_in(models, names)), np.asarray(pc.index_in(keys, columns))
    digests = np.zeros((len(names), len(columns)), np.uint64)
    digests[at] = rows["response_digest"]
    own_words = np.zeros(digests.shape, bool)
    own_words[at] = pc.and_not(rows["is_long"], pc.is_in(rows["response_digest"], stock))

    groups: list[set[str]] = []
    for model in range(len(names)):
        telling = np.logical_and(digests, digests[model]) & (own_words | own_words[model])
        same, among = (telling & (digests == digests[model])).sum(axis=1), telling.sum(axis=1)
        is_alike = (among >= _FEWEST_TRIALS) & (same >= _SAME_SHARE * among)
        alike = set(names.filter(is_alike).to_pylist())
        # Groups that share a model become one.
        alike = alike.union(*(group for group in groups if group & alike))
        groups = [group for group in groups if not group & alike] + [alike]
    return sorted(sorted(group) for group in groups if len(group) > 1)
