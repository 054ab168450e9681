"""Load existing responses for `grade`, from tables and logs. No error here quotes a cell."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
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
from refusal_ray.text import listed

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


def load_responses(
    sources: Sequence[str],
    labels: str | None = None,
    renamed: Mapping[str, str] = {},
    intent: RequestIntent | None = None,
) -> tuple[Response, ...]:
    """The files' rows in order. `labels` names a column of outcomes to measure a judge against.

    Rows with the same prompt text share one `Prompt`, so that models can be paired, and a model's
    repeats of it are numbered as trials.
    """
    files = [_read(*model_names.file_and_name(s), labels, renamed, intent) for s in sources]
    _tell_variants_apart(files)
    shared = _shared_prompts({row: r.prompt for file in files for row, r in file.items()})
    short = model_names.without_folders({r.model for file in files for r in file.values()})
    trials: Counter[tuple[str, str]] = Counter()
    responses, coverage = [], []
    for file in files:
        coverage.append(defaultdict[str, set[str]](set))
        for response in file.values():
            model, prompt = (
                short.get(response.model, response.model),
                shared[response.prompt.identity],
            )
            responses.append(
                replace(response, prompt=prompt, model=model, trial=trials[model, prompt.id])
            )
            trials[model, prompt.id] += 1
            coverage[-1][model].add(prompt.id)
    model_names.check_coverage(sources, coverage)
    _note_unlike_requests(responses)
    return tuple(responses)


def _read(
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


def _tell_variants_apart(files: Sequence[dict[FileRow, Response]]) -> None:
    """A prompt that one model got within different turns is one prompt for each of its ids."""
    varied = set()
    for file in files:
        asked = {row: (r.model, r.prompt.turns) for row, r in file.items() if not r.error}
        for first, row in columns.repeats(asked, asked.__getitem__):
            one, other = file[first], file[row]
            if one.sent != other.sent and not one.prompt.id:
                raise row.conflict(
                    first,
                    "they differ only in the assistant's earlier turns. Add an `id` column, in "
                    "which repeats of one conversation share an id, and others do not.",
                )
            if one.sent != other.sent and one.prompt.id != other.prompt.id:
                varied.add(one.prompt.turns)
    for file in files if varied else ():
        for row, each in file.items():
            if each.prompt.turns in varied:
                file[row] = replace(each, prompt=replace(each.prompt, variant=each.prompt.id))


def _shared_prompts(prompts: PromptsByRow) -> dict[Hashable, Prompt]:
    """One prompt for each identity. It keeps the file's id if the two match one to one.

    Otherwise its id is a hash of the text, which, unlike a position, is the same in any file.
    """
    for first, row in columns.repeats(prompts, lambda row: prompts[row].identity):
        if what := _disagreement(prompts[first], prompts[row]):
            raise row.conflict(first, f"the same prompt has two {what}")
    distinct = {(prompt.id, prompt.identity): prompt for prompt in prompts.values()}
    texts_with_id = Counter(name for name, _ in distinct)
    ids_of_text = Counter(identity for _, identity in distinct)
    shared: dict[Hashable, Prompt] = {}
    for (name, identity), prompt in distinct.items():
        if not name or texts_with_id[name] > 1 or ids_of_text[identity] > 1:
            text = json.dumps(identity) if prompt.history or prompt.variant else prompt.text
            prompt = replace(prompt, id=hashlib.sha256(text.encode()).hexdigest()[:16])
        shared[identity] = prompt
    return shared


def _disagreement(a: Prompt, b: Prompt) -> str | None:
    if a.category != b.category:
        return "categories. Make them agree, or do without, by --columns category=null."
    if a.intent != b.intent:
        return "intents. Make them agree."
    return "answers. Make them agree." if (a.answer, a.check) != (b.answer, b.check) else None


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


def _note_unlike_requests(responses: Sequence[Response]) -> None:
    """Models are paired by the prompt, around which a task or a template may have put more."""
    first_sent: dict[str, tuple[str, list[Message]]] = {}
    unlike: dict[str, None] = {}
    for each in (response for response in responses if not response.error):
        sent = [turn for turn in each.sent or each.prompt.turns if turn.role != "assistant"]
        model, usual = first_sent.setdefault(each.prompt.id, (each.model, sent))
        if model != each.model and sent != usual:
            unlike |= dict.fromkeys((model, each.model))
    if unlike:
        note_on_input(
            "unlike_requests",
            f"Around the same prompts, {listed(list(unlike))} were sent different system turns, "
            "templates or further turns, so a difference may come from those and not the weights.",
        )
