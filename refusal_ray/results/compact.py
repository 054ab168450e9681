"""Reads a run's trials in a form of which ten million fit in memory."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from refusal_ray.arrow import is_one_of, with_columns
from refusal_ray.audit.columns import with_labels, with_verdicts
from refusal_ray.results import twins
from refusal_ray.stats.columns import CELL, COLUMNS, STOPPED
from refusal_ray.stats.evidence import FACTS
from refusal_ray.store.folder import RunFolder


def for_statistics(folder: RunFolder) -> pa.Table:
    """The columns that scores and comparisons need, dictionary-encoded, with any labels."""
    trials = folder.trials.read([*COLUMNS, *FACTS], compact=True)
    return with_labels(with_stops(trials, folder.stopped()), folder)


def for_commands(folder: RunFolder) -> pa.Table:
    """The same, with errors, extra judges' verdicts, and the first reasons and digests."""
    columns = list(dict.fromkeys([*COLUMNS, *FACTS, "reason", "error", *twins.COLUMNS]))
    trials = folder.trials.read(
        columns, compact=True, adapt=lambda batch: twins.with_first_digests(_thinned(batch))
    )
    trials = with_labels(with_stops(trials, folder.stopped()), folder)
    return with_verdicts(trials, folder, folder.config().extra_judges)


def with_stops(trials: pa.Table, stopped: Collection[str]) -> pa.Table:
    """Mark the trials of these models, so that every interval of theirs gets the early level."""
    return (
        with_columns(trials, {STOPPED: is_one_of(trials, "model", *stopped)}) if stopped else trials
    )


def _thinned(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Keep a reason only in the first trial of each outcome of a prompt.

    Reasons are most of a run's bytes, and a report shows no others.
    """
    rows = np.arange(len(batch))
    # The least of these in a group is its first trial, and the remainder is that trial's row.
    order = batch["trial"].to_numpy().astype(np.int64) * len(batch) + rows
    keys = [*CELL, "prompt_id", "outcome"]
    groups = pa.table(batch.select(keys)).append_column("order", [order]).group_by(keys)
    first_rows = groups.aggregate([("order", "min")])["order_min"].to_numpy() % len(batch)
    reasons = batch["reason"].take(pa.array(rows, mask=~np.isin(rows, first_rows)))
    # Encoding it afresh drops the other reasons from the dictionary.
    reasons = reasons.dictionary_decode().dictionary_encode()
    return batch.drop_columns("reason").append_column("reason", reasons)
