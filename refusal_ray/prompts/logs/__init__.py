"""The logs of Inspect and lm-evaluation-harness, which are known by their content."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from refusal_ray.errors import UsageError
from refusal_ray.prompts.exchange import Exchange
from refusal_ray.prompts.logs import harness, inspect_ai
from refusal_ray.tables import FileRow
from refusal_ray.tables.json_stream import JsonStream
from refusal_ray.tables.limits import check_log_size, check_size

_Reader = Callable[[Path, frozenset[str]], Iterator[tuple[FileRow, Exchange]]]


def read_log(path: Path, columns: frozenset[str]) -> dict[FileRow, Exchange] | None:
    """Each generation, with a row of `id`, `model` and these `columns`. None for a table."""
    read = _reader(path)
    if read is None:
        return None
    check_log_size(path, path.stat().st_size)
    found, size = {}, 0
    for row, exchange in read(path, columns):
        found[row] = exchange
        texts = [exchange.reply, *(turn.content for turn in {*exchange.asked, *exchange.sent})]
        size += sum(map(len, texts)) + sum(len(repr(cell)) for cell in row.cells.values())
        check_size(path, size=size, rows=len(found))
    if not any(exchange.reply for exchange in found.values()):
        raise UsageError(
            f"{path} holds no generated text: its samples failed, ran into a limit, or were not "
            "logged. Run its task again."
        )
    # An archive has its samples in the order in which they finished.
    return dict(sorted(found.items(), key=lambda item: item[0].name))


def _reader(path: Path) -> _Reader | None:
    if path.suffix.lower() == ".eval":
        return inspect_ai.read_archive
    if path.suffix.lower() not in (".json", ".jsonl", ".ndjson") or not path.is_file():
        return None
    keys = set()
    with path.open("rb") as file, suppress(UsageError):  # A table's reader says more of a flaw.
        for key, value in JsonStream(path, file).fields():
            keys.add(key)
            if key == "eval" and isinstance(value, dict) and {"task", "model"} <= value.keys():
                return inspect_ai.read_json
    # One to which a user has added a column of responses is a table.
    is_harness = {"doc_id", "arguments", "resps"} <= keys and not keys & {"response", "completion"}
    return harness.read_samples if is_harness else None
