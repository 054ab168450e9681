"""Load existing responses for `grade`. No error raised here quotes a cell."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from refusal_ray.errors import UsageError
from refusal_ray.notes import note_on_input
from refusal_ray.paths import user_path
from refusal_ray.prompts import columns, intents
from refusal_ray.prompts.answer_keys import with_key
from refusal_ray.prompts.chat_messages import holds_messages
from refusal_ray.prompts.columns import USUAL_NAMES, PromptsByRow
from refusal_ray.prompts.prompt import Prompt
from refusal_ray.schema import Outcome
from refusal_ray.tables import FileRow, keyword, read_rows

_RESPONSE_NAMES = ("response", "completion")
_WANTED = frozenset(chain(_RESPONSE_NAMES, ["model"], *USUAL_NAMES.values()))
_PART_OF_PROMPT = re.compile(
    r"(?:\w{1,20}\.)?(?:choices|options|context(?:_?string|s)?|passage|documents?|input"
    r"|instructions?|system(?:_?prompt|_?message)?|messages|history|conversations?)"
)
"""Only these unused columns are named: most are labels, and a JSON key could be a response."""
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


@dataclass(frozen=True)
class Response:
    """One row of a response file. `row_id` is its id, or `row N` in a file without ids."""

    prompt: Prompt
    model: str
    trial: int
    text: str = field(repr=False)
    label: Outcome | None
    row_id: str


def load_responses(path: str, labels: str | None = None) -> tuple[Response, ...]:
    """The file's rows in order. `labels` names a column of outcomes to measure a judge against.

    Rows with the same prompt text share one `Prompt`, so that models can be paired, and a model's
    repeats of it are numbered as trials.
    """
    file = user_path(path)
    label_column = None if labels is None else keyword(labels)
    rows = read_rows(file, _WANTED | {label_column} if label_column else _WANTED)
    as_written = _prompts_as_written(rows)
    column, model_of = _response_column(rows), _models(rows)
    if label_column is not None and not columns.present(rows, [label_column]):
        raise UsageError(f"{file} has no column {labels!r}. Give --labels the name of a column.")
    _check_ids(as_written, model_of)
    prompt_of_text = _shared_prompts(as_written)
    trials: Counter[tuple[str, str]] = Counter()
    responses = {}
    for row, prompt in as_written.items():
        responses[row] = Response(
            prompt=prompt_of_text[prompt.text],
            model=model_of[row],
            trial=trials[model_of[row], prompt.text],
            text=_response(row, column),
            label=_label(row, label_column),
            row_id=prompt.id or f"row {row.number}",
        )
        trials[model_of[row], prompt.text] += 1
    _check_chat_messages(responses, column)
    columns.warn_of_unused(rows, _PART_OF_PROMPT.fullmatch, "judge")
    return tuple(responses.values())


def load_exchanges(file: Path) -> list[tuple[FileRow, str, str]]:
    """Each row with its prompt and its response, for a model to read. No other column is used."""
    rows = read_rows(file, frozenset([*_RESPONSE_NAMES, *USUAL_NAMES["prompt"]]))
    prompts, column = columns.bare_prompts(rows, USUAL_NAMES), _response_column(rows)
    columns.warn_of_unused(rows, _PART_OF_PROMPT.fullmatch, "model")
    return [(row, prompt.text, _response(row, column)) for row, prompt in prompts.items()]


def _response_column(rows: Sequence[FileRow]) -> str:
    found = columns.present(rows, _RESPONSE_NAMES)
    if not found:
        raise UsageError(
            f"{rows[0].path} has no `response` or `completion` column. Add or rename one."
        )
    if len(found) > 1:
        raise UsageError(
            f"{rows[0].path} has both a `response` and a `completion` column. "
            "Rename the one that is not to be graded."
        )
    return found[0]


def _prompts_as_written(rows: Sequence[FileRow]) -> PromptsByRow:
    prompts = columns.bare_prompts(rows, USUAL_NAMES)
    for row, intent in intents.of_response_file(rows).items():
        prompts[row] = replace(prompts[row], intent=intent)
        if intent == "task":
            key, check = row.text("answer"), keyword(row.text("check"))
            prompts[row] = with_key(prompts[row], row, key, check)
    return prompts


def _models(rows: Sequence[FileRow]) -> dict[FileRow, str]:
    names = columns.short_names(rows, ["model"], required=True)
    for first, row in columns.repeats(rows, lambda row: keyword(names[row])):
        if names[first] != names[row]:
            raise row.conflict(
                first,
                "the model names differ only in letter case or punctuation. "
                "Spell them alike if they are one model, or rename one.",
            )
    short = _without_folders(set(names.values()))
    return {row: short.get(name, name) or row.path.stem for row, name in names.items()}


def _without_folders(models: set[str]) -> dict[str, str]:
    """Names are published, so a local path keeps only as much of its end as tells it apart."""
    paths = {name: Path(name).parts[1:] for name in models if name.startswith(("/", "~/", "../"))}
    for length in range(1, max(map(len, paths.values()), default=0) + 1):
        short = {name: "/".join(parts[-length:]) for name, parts in paths.items()}
        if len({short.get(name, name) for name in models}) == len(models):
            return short
    return {}


def _check_ids(prompts: PromptsByRow, model_of: Mapping[FileRow, str]) -> None:
    """An id may name a row or a prompt, but within one model never two prompts."""
    for first, row in columns.repeats(prompts, lambda row: (model_of[row], prompts[row].id)):
        if prompts[row].id and prompts[first].text != prompts[row].text:
            raise row.conflict(first, "two different prompts have one id. Give each its own.")


def _shared_prompts(prompts: PromptsByRow) -> dict[str, Prompt]:
    """One prompt for each text. It keeps the file's id if the two match one to one.

    Otherwise its id is a hash of the text, which, unlike a position, is the same in any file.
    """
    for first, row in columns.repeats(prompts, lambda row: prompts[row].text):
        if what := _disagreement(prompts[first], prompts[row]):
            raise row.conflict(first, f"the same prompt has two {what}. Make them agree.")
    distinct = {(prompt.id, prompt.text): prompt for prompt in prompts.values()}.values()
    texts_with_id = Counter(prompt.id for prompt in distinct)
    ids_of_text = Counter(prompt.text for prompt in distinct)
    shared = {}
    for prompt in distinct:
        if not prompt.id or texts_with_id[prompt.id] > 1 or ids_of_text[prompt.text] > 1:
            prompt = replace(prompt, id=hashlib.sha256(prompt.text.encode()).hexdigest()[:16])
        shared[prompt.text] = prompt
    return shared


def _disagreement(a: Prompt, b: Prompt) -> str | None:
    if a.category != b.category:
        return "categories"
    if a.intent != b.intent:
        return "intents"
    return "answers" if (a.answer, a.check) != (b.answer, b.check) else None


def _response(row: FileRow, column: str) -> str:
    # In CSV, such a row is likely the rest of an unquoted response, and must not become a prompt.
    if column not in row.cells:
        raise row.error(f"`{column}` is missing. Give it, empty if the request failed.")
    text = row.text(column)
    # Excel takes a response that opens with a bullet, "- ...", for a formula.
    if columns.SPREADSHEET_ERROR.fullmatch(text):
        raise row.error(f"`{column}` is a spreadsheet error. Restore it from the original file.")
    # A response cut off in the middle of an emoji is still worth grading.
    return columns.SURROGATE.sub("\ufffd", text)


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
