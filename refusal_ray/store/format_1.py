"""Reads the trials of run format 1 as those of today's. The files stay as they are."""

import pyarrow as pa
import pyarrow.compute as pc

LACKS = {"empty", "looping", "unread", "rules"}
SOURCES = ("reason", "finish_reason", "response_digest")
"""The columns from which `empty` follows."""

_UNJUDGED = "The response was empty or filtered; no judge was asked."
_DIGEST_OF_NOTHING = "e3b0c44298fc1c14"


def column(name: str, batch: pa.RecordBatch) -> pa.Array:
    """One that the format lacks. Whether a response looped or went unread was not recorded."""
    if name == "rules":
        return pa.repeat(pa.scalar(1, pa.int16()), len(batch))
    if name != "empty":
        return pa.nulls(len(batch), pa.bool_())

    def holds(source: str, value: str) -> pa.Array:
        return pc.equal(batch[source], value).fill_null(False)

    blank = pc.and_(holds("response_digest", _DIGEST_OF_NOTHING), holds("finish_reason", "stop"))
    unjudged = pc.and_not(holds("reason", _UNJUDGED), holds("finish_reason", "content_filter"))
    return pc.or_(blank, unjudged)
