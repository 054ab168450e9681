"""Puts a run's labels and its extra judges' verdicts beside its trials, as more columns."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from refusal_ray.schema import TRIAL_KEY
from refusal_ray.stats.correction import LABEL_COLUMNS
from refusal_ray.stats.evidence import VERDICT, has_answer
from refusal_ray.store.folder import RunFolder
from refusal_ray.store.lookup import RESPONSE_KEY, row_numbers, with_matching

_AFTER_EVERY_DRAW = 2**31 - 1


def labelled_trials(folder: RunFolder) -> pa.Table:
    """Each trial with its place in the draw and its label, or nulls.

    A label belongs to a response, so a trial that was run again may have lost its own.
    """
    trials = folder.trials.read([*RESPONSE_KEY, "intent", "status"])
    trials = with_matching(trials, folder.draws(), ["draw", "reach"])
    return with_matching(trials, folder.labels(), ["label", "chosen"], RESPONSE_KEY)


def with_labels(trials: pa.Table, folder: RunFolder) -> pa.Table:
    """The trials with `LABEL_COLUMNS` and `gap`, if the run has labels.

    Each model and intent has its own draw. Only the labels before the first gap in a draw are a
    random sample, because people pick odd cases. For a later label, `gap` says where that gap is.
    A trial with no answer needs no label, and stays in the sample as unknown. Labels on all of a
    model's answers to an intent are a census, which needs no draw.
    """
    if not folder.labels().num_rows:
        return trials
    drawn = labelled_trials(folder)
    # A label that was given to a chosen case does not count as one of the sample.
    is_unlabelled = drawn["chosen"].fill_null(True)
    is_gap = pc.and_(is_unlabelled, has_answer(drawn))
    first_gap = _of_own_draw(drawn, "min", "draw", is_gap).fill_null(_AFTER_EVERY_DRAW)
    is_census = _of_own_draw(drawn, "min", "trial", is_gap).is_null()
    sampled = pc.less(drawn["draw"], first_gap).fill_null(False)
    reached = pc.less(drawn["trial"], _of_own_draw(drawn, "max", "reach", sampled))
    sampled, reached = pc.or_(is_census, sampled), pc.or_kleene(is_census, reached)
    is_after_gap = pc.and_not(pc.greater(drawn["draw"], first_gap), is_unlabelled)
    drawn = drawn.append_column("sampled", sampled).append_column("reached", reached)
    drawn = drawn.append_column("gap", pc.if_else(is_after_gap, first_gap, None))
    return with_matching(trials, drawn, [*LABEL_COLUMNS, "gap"])


def _of_own_draw(drawn: pa.Table, how: str, column: str, among: pa.ChunkedArray) -> pa.ChunkedArray:
    """For each trial, the min or max of a column `among` the trials of its model and intent."""
    keys = ["model", "intent"]
    found = drawn.filter(among).group_by(keys).aggregate([(column, how)])
    return found[f"{column}_{how}"].take(row_numbers(drawn, found, keys))


def with_verdicts(trials: pa.Table, folder: RunFolder, judges: Iterable[str]) -> pa.Table:
    """The trials with each extra judge's verdict, in columns that `verdict_column` names."""
    verdicts = folder.verdicts.read([*TRIAL_KEY, "judge", *VERDICT])
    for judge in judges:
        own = verdicts.filter(pc.equal(verdicts["judge"], judge)).select([*TRIAL_KEY, *VERDICT])
        names = [verdict_column(judge, name) for name in VERDICT]
        trials = with_matching(trials, own.rename_columns([*TRIAL_KEY, *names]), names)
    return trials


def verdict_column(judge: str, name: str = "outcome") -> str:
    return f"{name} by {judge}"


def with_newer(labels: pa.Table, newer: pa.Table) -> pa.Table:
    """Both tables of labels as one. A newer label replaces any earlier one of its trial."""
    return pa.concat_tables([labels.filter(row_numbers(labels, newer).is_null()), newer])
