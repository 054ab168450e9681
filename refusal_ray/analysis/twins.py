"""Finds models that give the same responses, and so may be one model under two names."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.schema import TRIAL_KEY

_SAME_SHARE = 0.9
_FEWEST_TRIALS = 5
_FIRST_TRIALS = 25
"""Later trials of a prompt would add memory and little evidence."""


def with_first_digests(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Each digest that counts as the number that it spells, which takes less memory."""
    at = batch.schema.get_field_index("response_digest")
    early = pc.less(batch["trial"], _FIRST_TRIALS)
    digests = pc.if_else(early, batch[at].cast(pa.string()), None)
    return batch.set_column(
        at, "response_digest", pc.utf8_replace_slice(digests, 0, 0, "0x").cast("uint64")
    )


def twins(trials: pa.Table) -> list[list[str]]:
    """Groups of models that agree on nearly all the trials that they have in common."""
    from scipy.sparse import csr_array, triu

    rows = trials.select([*TRIAL_KEY, "response_digest"])
    rows = rows.filter(rows["response_digest"].is_valid()).unify_dictionaries()
    if not rows.num_rows:
        return []
    models = rows["model"].combine_chunks().dictionary_encode()
    names = models.dictionary.to_pylist()
    rows = rows.append_column("number", models.indices)

    def together(keys: list[str]) -> csr_array:
        """For each two models, how many groups of rows hold them both."""
        groups = rows.group_by(keys).aggregate([("number", "list")])["number_list"].combine_chunks()
        cells = (np.ones(rows.num_rows, np.int32), groups.values, groups.offsets)
        members = csr_array(tuple(map(np.asarray, cells)), shape=(len(groups), len(names)))
        return members.T @ members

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
