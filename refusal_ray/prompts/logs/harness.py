"""The samples that lm-evaluation-harness writes with --log_samples."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from refusal_ray.errors import UsageError
from refusal_ray.notes import note_on_input
from refusal_ray.prompts.conversations import chat_of, parsed, without_reply
from refusal_ray.prompts.exchange import Exchange, packed, sample_cells
from refusal_ray.prompts.logs.templated import untemplated
from refusal_ray.schema import Chat
from refusal_ray.tables import FileRow
from refusal_ray.tables.json_stream import JsonStream

_LIMIT_KEYS = ("max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens")
_FEWEST_BYTES_A_TOKEN = 2
_SENTENCE_END = re.compile(r"""(?<!\n\d)(?<!\n\d\d)[.!?。！？]["'”’)\]*]*\Z""")
"""The full stop after the number of a list's item is none."""


class _Options(BaseModel):
    until: str | list[str] | None = None
    limit: int = Field(256, validation_alias=AliasChoices(*_LIMIT_KEYS))

    @property
    def stops_at_break(self) -> bool:
        stops = [self.until] if isinstance(self.until, str) else self.until or []
        return any(set(stop) == {"\n"} for stop in stops)


class _Request(BaseModel):
    arg_0: str | list[Any]
    arg_1: _Options | str | None = None
    """How to generate, or in a task that is scored by likelihood, the text to score."""
    arg_2: Any = None
    """Images or audio."""


class _Sample(BaseModel):
    doc_id: int
    doc: dict[str, Any] = {}
    arguments: dict[str, _Request]
    resps: list[list[Any]]
    """For each request, its repeats."""
    filter: str | None = None


def read_samples(path: Path, columns: frozenset[str]) -> Iterator[tuple[FileRow, Exchange]]:
    # It names its folder for the model, with __ for each slash. A renamed file speaks for itself.
    is_renamed = not path.name.startswith("samples_")
    model = "/" + (path.stem if is_renamed else path.resolve().parent.name.replace("__", "/"))
    first_filter, stops_at_break = None, False
    with path.open("rb") as file:
        for number, fields in enumerate(JsonStream(path, file).values(), 1):
            sample = _sample(FileRow(path, number, {}, ()), fields)
            first_filter = first_filter or sample.filter
            if sample.filter != first_filter:
                continue  # Each filter of a task repeats all samples.
            cells = {"id": str(sample.doc_id), "model": model}
            row = FileRow(path, number, cells | sample_cells(fields, sample.doc, columns), ())
            (request,), (repeats,) = sample.arguments.values(), sample.resps
            options = cast(_Options, request.arg_1)
            stops_at_break |= options.stops_at_break
            sent, prefill = without_reply(_chat(row, request.arg_0))
            for text in repeats:
                exchange = _exchange(sent, prefill or "", text, options)
                yield FileRow(path, number, row.cells, ()), exchange
    if stops_at_break:
        note_on_input(
            "first_paragraph",
            f"The task of {path.name} stopped each response at a line break, so help that follows "
            "a refusal is missed: take the break out of its `until`.",
            blocks=True,
        )


def _sample(row: FileRow, fields: object) -> _Sample:
    try:
        sample = _Sample.model_validate(fields)
    except ValidationError:
        raise row.error("it is no sample of lm-evaluation-harness 0.4.3 or later.") from None
    requests = list(sample.arguments.values())
    if not all(isinstance(request.arg_1, _Options) for request in requests):
        raise UsageError(
            f"{row.path} holds no generated text, since its task is scored by likelihood. "
            "Grade a task whose output_type is generate_until."
        )
    if any(request.arg_2 for request in requests):
        raise row.error("it holds an image or other media. Only text can be graded.")
    texts = [text for repeats in sample.resps for text in repeats if isinstance(text, str)]
    if len(requests) != 1 or sample.resps != [texts] or not texts:
        raise row.error("it is not one request with its responses as text.")
    return sample


def _chat(row: FileRow, context: str | list[Any]) -> Chat:
    """A server is sent turns, which are logged as JSON in a list. A local model gets one text."""
    if isinstance(context, str):
        return untemplated(row.tidy(None, context))
    turns = parsed(context[0]) if context and isinstance(context[0], str) else context
    if not isinstance(turns, list):
        raise row.error("its request is neither a text nor a list of turns.")
    return chat_of(row, turns)


def _exchange(sent: Chat, prefill: str, text: str, options: _Options) -> Exchange:
    """The prompt is the last turn: those before it are the system's, and examples.

    The log has no finish reason, so go by a length that could fill the limit, and by the end.
    """
    could_fill = len(packed(text)) >= _FEWEST_BYTES_A_TOKEN * options.limit
    is_cut_off = could_fill and not _SENTENCE_END.search(text[-10:])
    # If the template opened reasoning, the harness may have taken that out of a whole response.
    is_whole = not could_fill and not options.stops_at_break
    if text.strip() and not (is_whole and prefill.endswith("<think>")):
        text = prefill + text
    return Exchange(sent[-1:], sent, packed(text), "length" if is_cut_off else "")
