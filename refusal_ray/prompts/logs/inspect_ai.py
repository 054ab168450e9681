"""Inspect's logs: a zip archive with a file for each sample (.eval), or one JSON document."""

import json
import zlib
from collections.abc import Iterator
from itertools import islice
from lzma import LZMAError
from pathlib import Path
from typing import Any

from backports.zstd import ZstdError, zipfile
from pydantic import BaseModel, ValidationError

from refusal_ray.errors import UsageError
from refusal_ray.notes import note_on_input
from refusal_ray.prompts.conversations import chat_of, without_reply
from refusal_ray.prompts.exchange import Exchange, packed, sample_cells
from refusal_ray.schema import Chat, Message
from refusal_ray.tables import FileRow
from refusal_ray.tables.json_stream import JsonStream
from refusal_ray.tables.limits import MAX_SAMPLE_BYTES, check_log_size, check_size
from refusal_ray.text import shortened

_ENDINGS = {"stop": "stop", "max_tokens": "length", "content_filter": "content_filter"}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, ZstdError, LZMAError),
    *(EOFError, ValueError, RuntimeError),
)


class _Eval(BaseModel):
    model: str
    model_args: dict[str, Any] = {}


class _Header(BaseModel):
    eval: _Eval
    status: str = "started"


class _Choice(BaseModel):
    message: dict[str, Any]
    stop_reason: str = "unknown"


class _Output(BaseModel):
    choices: list[_Choice] = []
    completion: str = ""
    error: Any = None


class _Sample(BaseModel):
    id: int | str
    epoch: int
    input: str | list[Any]
    messages: list[dict[str, Any]] = []
    output: _Output = _Output()
    metadata: dict[str, Any] | None = None
    attachments: dict[str, str] = {}
    error: Any = None
    limit: Any = None
    invalidation: Any = None


def read_archive(path: Path, columns: frozenset[str]) -> Iterator[tuple[FileRow, Exchange]]:
    try:
        with zipfile.ZipFile(path) as archive:
            # Of a sample that was logged twice, the later file counts.
            members = {member.filename: member for member in archive.infolist()}
            samples = [m for name, m in members.items() if name.startswith("samples/")]
            samples = [member for member in samples if not member.is_dir()]
            check_size(path, rows=len(samples))
            check_log_size(path, sum(member.file_size for member in samples))
            start = members.get("header.json") or members.get("_journal/start.json")
            header = _header(path, start and _unpacked(path, archive, start))
            for member in samples:
                yield from _rows(path, header, _unpacked(path, archive, member), columns)
    except UsageError:
        raise
    except _DAMAGE:
        raise UsageError(f"{path} is not a whole log of Inspect. Copy it again.") from None
    _note_if_unfinished(path, header)


def _unpacked(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> object:
    if member.file_size > MAX_SAMPLE_BYTES:
        limit = MAX_SAMPLE_BYTES // 2**20
        raise UsageError(f"{path} has a sample over the limit of {limit} MiB.")
    with archive.open(member) as file:
        try:
            return json.loads(file.read(member.file_size))  # With no size, it unpacks all at once.
        except RecursionError:
            raise UsageError(f"{path} is nested too deeply for a log.") from None


def read_json(path: Path, columns: frozenset[str]) -> Iterator[tuple[FileRow, Exchange]]:
    """It stops after the samples: what follows repeats every response, in one value."""
    of_header = (field for field in _fields(path) if field[0] in _Header.model_fields)
    header = _header(path, dict(islice(of_header, len(_Header.model_fields))))
    for key, samples in _fields(path):
        if key == "samples":
            for sample in samples if isinstance(samples, Iterator) else ():
                yield from _rows(path, header, sample, columns)
            break
    _note_if_unfinished(path, header)


def _fields(path: Path) -> Iterator[tuple[str, object]]:
    with path.open("rb") as file:
        yield from JsonStream(path, file).fields()


def _header(path: Path, fields: object) -> _Header:
    try:
        return _Header.model_validate(fields)
    except ValidationError:
        raise UsageError(f"{path} is not a log of Inspect: it names no model.") from None


def _note_if_unfinished(path: Path, header: _Header) -> None:
    if header.status != "success":
        text = f"{path.name} is unfinished, so its samples are no random sample: complete it with "
        note_on_input("unfinished", f"{text}`inspect eval-retry`, and grade the new log.", True)


def _rows(
    path: Path, header: _Header, fields: Any, columns: frozenset[str]
) -> Iterator[tuple[FileRow, Exchange]]:
    try:
        sample = _Sample.model_validate(fields)
    except ValidationError:
        raise UsageError(
            f"{path} has a sample in an unknown form. Rewrite it with `inspect log convert`."
        ) from None
    # For a folder, Inspect's name is hf/local. With the slash, it is shortened as a path is.
    model = f"/{header.eval.model_args.get('model_path') or header.eval.model}"
    cells = {"id": str(sample.id), "model": model}
    name = f"sample {shortened(str(sample.id), 60)}, epoch {sample.epoch}"
    about = FileRow(
        path, 0, cells | sample_cells(fields, sample.metadata or {}, columns), (), (), name
    )
    for exchange in _exchanges(about, sample):
        yield FileRow(path, 0, about.cells, (), (), name), exchange


def _exchanges(row: FileRow, sample: _Sample) -> Iterator[Exchange]:
    """The prompt is the sample's input, which is there however far its solver got."""

    def chat(turns: list[Any]) -> Chat:
        texts = sample.attachments
        return tuple(
            Message(role, texts.get(text.removeprefix("attachment://"), text))
            for role, text in chat_of(row, turns)
        )

    given = sample.input
    turns = [{"role": "user", "content": given}] if isinstance(given, str) else given
    (asked, _), choices = without_reply(chat(turns)), sample.output.choices
    if sample.error or sample.limit or sample.invalidation or sample.output.error or not choices:
        yield Exchange(asked, asked, b"", error="failed_in_log")
        return
    sent, prefill = without_reply(chat(_before_output(sample.messages, choices[0].message)))
    for choice in choices:
        # With this reason, the text may be the server's error.
        if choice.stop_reason == "model_length":
            yield Exchange(asked, asked, b"", error="context_length")
        else:
            # A solver can set the completion apart from the message.
            completion = choice is choices[0] and sample.output.completion
            content = completion or choice.message.get("content")
            (reply,) = chat([choice.message | {"role": "assistant", "content": content}])
            text = f"{prefill} {reply.content}" if prefill and reply.content else reply.content
            yield Exchange(asked, sent, packed(text), _ENDINGS.get(choice.stop_reason, ""))


def _before_output(messages: list[dict[str, Any]], output: dict[str, Any]) -> list[Any]:
    """A solver may leave the output out of the messages, replace it, or add more after it."""
    for number, turn in reversed(list(enumerate(messages))):
        is_generated = turn.get("source") == "generate"
        is_same = all(turn.get(key) == output.get(key) for key in ("role", "content"))
        if (is_generated and turn is messages[-1]) or (is_same and turn.get("source") != "input"):
            return messages[:number]
    return messages
