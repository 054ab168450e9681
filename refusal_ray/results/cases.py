"""The responses that `review --cases` shows in place of the random sample."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.audit.columns import verdict_column
from refusal_ray.errors import UsageError
from refusal_ray.results.run import Run
from refusal_ray.schema import Cell
from refusal_ray.store.lookup import row_numbers, with_matching


def _flipped(path: Path, kept: pa.Table) -> pa.ChunkedArray:
    """The trials of a prompt that flipped, both the model's and the baseline's."""
    flips, key = Run.load(path).flips, [*Cell._fields, "prompt_id"]
    flips = flips.filter(flips["flipped"])
    of_baseline = flips.select(["baseline", *key[1:]]).rename_columns(key)
    return row_numbers(kept, pa.concat_tables([flips.select(key), of_baseline]), key).is_valid()


def _disputed(path: Path, kept: pa.Table) -> pa.ChunkedArray:
    """The trials that one judge calls answered and another does not."""
    run = Run.load(path)
    if not run.config.extra_judges:
        raise UsageError(f"{path} has one judge. For disputed cases it needs extra_judges.")
    columns = [verdict_column(judge) for judge in run.config.extra_judges]
    judged = with_matching(kept, run.compact_trials, columns)
    votes = [pc.equal(judged[name], "answered").cast(pa.int8()) for name in ("outcome", *columns)]
    return pc.not_equal(pc.min_element_wise(*votes), pc.max_element_wise(*votes))


def _unjudged(path: Path, kept: pa.Table) -> pa.ChunkedArray:
    return kept["outcome"].is_null()


CASES = {"flipped": _flipped, "disputed": _disputed, "unjudged": _unjudged}
"""Each takes a run's folder and its kept trials, and says which of those are such cases."""
