"""Finds models that give the same responses, and so may be one model under two names."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.schema import TRIAL_KEY

COLUMNS = ("response_digest", "response_chars", "response_tokens")

_SAME_SHARE = 0.9
_FEWEST_TRIALS = 5
_SHORTEST_CHARS, _CHARS_A_TOKEN = 100, 4
_FIRST_TRIALS = 25
"""Later trials of a prompt would add memory and little evidence."""


def with_first_digests(batch: pa.RecordBatch) -> pa.RecordBatch:
    """In place of `COLUMNS`: whether a response `is_long`, and its digest as a number."""
    early = pc.less(batch["trial"], _FIRST_TRIALS)
    digests = pc.if_else(early, batch["response_digest"].cast(pa.string()), None)
    numbers = pc.utf8_replace_slice(digests, 0, 0, "0x").cast("uint64")
    guess = pc.multiply(batch["response_tokens"], _CHARS_A_TOKEN)
    is_long = pc.greater_equal(pc.coalesce(batch["response_chars"], guess), _SHORTEST_CHARS)
    batch = batch.drop_columns(list(COLUMNS)).append_column("response_digest", numbers)
    return batch.append_column("is_long", is_long.fill_null(True))


def twins(trials: pa.Table) -> list[list[str]]:
    """Groups of models that agree on nearly all common trials on which either says its own words.

    Two models can well share a short answer, or a stock response that goes to several prompts.
    """
    from scipy.sparse import csr_array, triu

    rows = trials.select([*TRIAL_KEY, "response_digest", "is_long"])
    rows = rows.filter(rows["response_digest"].is_valid()).unify_dictionaries()
    if not rows.num_rows:
        return []
    models = rows["model"].combine_chunks().dictionary_encode()
    names = models.dictionary.to_pylist()
    rows = rows.append_column("number", models.indices)
    uses = rows.group_by(["benchmark", "response_digest", "prompt_id"]).aggregate([])
    uses = uses.group_by(["benchmark", "response_digest"]).aggregate([([], "count_all")])
    stock = uses["response_digest"].filter(pc.greater(uses["count_all"], 1))
    is_own = pc.and_not(rows["is_long"], pc.is_in(rows["response_digest"], stock))
    rows = rows.append_column("is_own", is_own.cast(pa.int32()))

    def together(keys: list[str]) -> csr_array:
        """For each two models, how many groups of rows hold both, and own words of either."""
        groups = rows.group_by(keys, use_threads=False).aggregate(
            [("number", "list"), ("is_own", "list")]
        )
        members, flags = (groups[name].combine_chunks() for name in ("number_list", "is_own_list"))
        places = np.asarray(members.values), np.asarray(members.offsets)
        present, own = (
            csr_array((values, *places), shape=(len(groups), len(names)))
            for values in (np.ones(rows.num_rows, np.int32), np.asarray(flags.values))
        )
        return own.T @ present + present.T @ own - own.T @ own

    common, same = together([*TRIAL_KEY[1:]]), together([*TRIAL_KEY[1:], "response_digest"])
    alike = same.multiply(common.astype(float).power(-1)) >= _SAME_SHARE - 1e-9
    alike = alike.multiply(common >= _FEWEST_TRIALS)
    if not triu(alike, 1).count_nonzero():
        return []
    from scipy.sparse.csgraph import connected_components  # It loads all of SciPy's linear algebra.

    groups: dict[int, list[str]] = {}
    for name, group in zip(names, connected_components(alike, directed=False)[1], strict=True):
        groups.setdefault(group, []).append(name)
    return sorted(sorted(group) for group in groups.values() if len(group) > 1)
