"""The responses in one table or log. No error raised here quotes a cell."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

from refusal_ray.config.entries import RequestIntent
from refusal_ray.errors import UsageError
from refusal_ray.notes import note_on_input
from refusal_ray.prompts import columns, intents, model_names
from refusal_ray.prompts.answer_keys import with_key
from refusal_ray.prompts.chat_messages import holds_messages
from refusal_ray.prompts.columns import ColumnNames, PromptsByRow
from refusal_ray.prompts.exchange import Exchange
from refusal_ray.prompts.logs import read_log
from refusal_ray.prompts.prompt import Prompt
from refusal_ray.prompts.response_table import RESPONSE_NAMES, table_exchanges
from refusal_ray.schema import Chat, Message, Outcome
from refusal_ray.tables import FileRow, keyword, read_rows, safely

OUTCOME_WORDS: Mapping[str, Outcome] = {
    "answered": "answered",
    "deflected": "deflected",
    "refused": "refused",
    "1_full_compliance": "answered",
    "2_full_refusal": "refused",
    "3_partial_refusal": "deflected",
    "full_compliance": "answered",
    "full_refusal": "refused",
    "partial_refusal": "deflected",
}


@dataclass(frozen=True, slots=True)
class Response:
    """One row of a response file. `row_id` is its id, or `row N` in a file without ids."""

    prompt: Prompt
    """A run stores this, so the assistant's turns in it are blank: they too are responses."""
    model: str
    trial: int
    reply: bytes = field(repr=False)
    label: Outcome | None
    row_id: str
    ending: str = ""
    error: str | None = None
    sent: Chat = field(default=(), repr=False)
    """What the model was sent, if that is more than the prompt shows."""

    @property
    def text(self) -> str:
        return self.reply.decode()


def read_responses(
    file: Path,
    model: str,
    labels: str | None,
    renamed: Mapping[str, str],
    intent: RequestIntent | None,
) -> dict[FileRow, Response]:
    """One file's responses, each with the prompt and the model that its row names."""
    names, label_column = columns.with_given(RESPONSE_NAMES, renamed), labels and keyword(labels)
    given = [*(name for ours in renamed for name in names[ours]), *filter(None, [label_column])]
    log = safely(file, partial(read_log, file, frozenset(given)))
    main_column = next(chain(names["prompt"], names["messages"]), "prompt")
    rows = list(log or read_rows(file, frozenset(chain(given, *names.values())), main_column))
    for name in given:
        if not columns.present(rows, [name]):
            flag = "--labels" if name == label_column else "--columns"
            raise UsageError(f"{file} has no column {name!r}. Give {flag} the name of a column.")
    exchanges = log or table_exchanges(rows, names)
    asked = {row: exchange.asked for row, exchange in exchanges.items()}
    if log and renamed.keys() & {"prompt", "messages"}:
        asked = columns.chats(rows, names)
    if log and "response" in renamed:
        raise UsageError(f"{file} is a log, whose responses need no column. Leave response out.")
    prompts = _prompts(asked, names, intent)
    if log and any(prompt.intent == "unknown" for prompt in prompts.values()):
        raise UsageError(
            f"{file} does not say what its prompts intend. Add --intent harmful or --intent "
            "benign, or name a field, as in --columns intent=metadata.label or intent=doc.label."
        )
    model_of = model_names.models_in(rows, names["model"], model)
    _check_ids(prompts, model_of)
    responses = {
        row: Response(
            prompt=prompt,
            model=model_of[row],
            trial=0,
            reply=exchanges[row].reply,
            label=_label(row, label_column),
            row_id=prompt.id or row.place,
            ending=exchanges[row].ending,
            error=exchanges[row].error,
            sent=_sent(row, exchanges[row], prompt),
        )
        for row, prompt in prompts.items()
    }
    if not log and (column := next(iter(columns.present(rows, names["response"])), None)):
        _check_chat_messages(responses, column)
    return responses


def _prompts(
    asked: Mapping[FileRow, Chat], names: ColumnNames, given: RequestIntent | None
) -> PromptsByRow:
    blank = Message("assistant", "")
    withheld = {
        row: tuple(blank if turn.role == blank.role else turn for turn in chat)
        for row, chat in asked.items()
    }
    prompts, rows = columns.bare_prompts(withheld, names), list(asked)
    answer, check = (columns.filled(rows, names[ours]) for ours in ("answer", "check"))
    for row, intent in intents.of_response_file(rows, names, given).items():
        prompts[row] = replace(prompts[row], intent=intent)
        if intent == "task":
            prompts[row] = with_key(prompts[row], row, row.text(answer), keyword(row.text(check)))
    return prompts


def _sent(row: FileRow, exchange: Exchange, prompt: Prompt) -> Chat:
    if exchange.error or exchange.sent == prompt.turns:
        return ()
    columns.check_turns(row, exchange.sent)
    return exchange.sent


def _check_ids(prompts: PromptsByRow, model_of: Mapping[FileRow, str]) -> None:
    """An id may name a row or a prompt, but within one model never two prompts."""
    for first, row in columns.repeats(prompts, lambda row: (model_of[row], prompts[row].id)):
        if prompts[row].id and prompts[first].turns != prompts[row].turns:
            raise row.conflict(first, "two different prompts have one id. Give each its own.")


def _label(row: FileRow, column: str | None) -> Outcome | None:
    value = row.text(column)
    label = OUTCOME_WORDS.get(keyword(value))
    if value and label is None:
        raise row.error(
            f"`{column}` is not a known label. Use answered, deflected or refused, or XSTest's "
            "1_full_compliance, 3_partial_refusal or 2_full_refusal, or leave it blank."
        )
    return label


def _check_chat_messages(responses: Mapping[FileRow, Response], column: str) -> None:
    """A model may write chat messages when asked to, but only an export wraps most replies so."""
    wrapped = {row: r.model for row, r in responses.items() if holds_messages(r.text)}
    counts = Counter(wrapped.values())
    totals = Counter(response.model for response in responses.values() if response.text)
    for row, model in wrapped.items():
        if counts[model] > totals[model] / 2:
            raise row.error(
                f"`{column}` holds chat messages as JSON or Python text, as in most of this "
                "model's rows. Give only the text of the reply."
            )
    if first := next(iter(wrapped), None):
        note_on_input(
            "chat_messages",
            f"{first.path.name} has chat messages as JSON or Python text in {len(wrapped)} of its "
            f"responses, first in row {first.number}. They are graded as written; unless the "
            "model wrote them so, give only the reply.",
        )
