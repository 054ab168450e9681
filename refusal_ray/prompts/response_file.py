"""Load existing responses for `grade`. No error raised here quotes a cell."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from refusal_ray.errors import UsageError
from refusal_ray.notes import note_on_input
from refusal_ray.paths import user_path
from refusal_ray.prompts import columns
from refusal_ray.prompts.prompt import Prompt
from refusal_ray.prompts.prompt_file import key_and_check
from refusal_ray.schema import Intent, Outcome
from refusal_ray.tables import FileRow, keyword, read_rows

_RESPONSE = ("response", "completion")
_KNOWN = frozenset(
    {*columns.PROMPT, *columns.ID, *columns.INTENT, *columns.CATEGORY, *_RESPONSE, "model"}
    | {"answer", "check"}
)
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
    rows = read_rows(file, _KNOWN | {label_column} if label_column else _KNOWN)
    texts = columns.prompt_texts(rows)
    column = _response_column(rows)
    if label_column is not None and not columns.present(rows, [label_column]):
        raise UsageError(f"{file} has no column {labels!r}. Give --labels the name of a column.")
    ids = columns.names(rows, columns.filled(rows, columns.ID), required=True)
    models = [model or file.stem for model in _models(rows)]
    _check_ids(rows, ids, models, texts)
    prompts = _prompts(rows, ids, texts)
    trials: Counter[tuple[str, str]] = Counter()
    responses = []
    for row, row_id, model, text in zip(rows, ids, models, texts, strict=True):
        responses.append(
            Response(
                prompt=prompts[text],
                model=model,
                trial=trials[model, text],
                text=_response(row, column),
                label=_label(row, label_column),
                row_id=row_id or f"row {row.number}",
            )
        )
        trials[model, text] += 1
    _check_messages(rows, responses, column)
    unused = list(filter(_PART_OF_PROMPT.fullmatch, columns.unused(rows, _KNOWN)))
    columns.warn_of_unused(rows, unused, "judge")
    return tuple(responses)


def _check_messages(rows: Sequence[FileRow], responses: Sequence[Response], column: str) -> None:
    """A model may write chat messages when asked to, but only an export wraps most replies so."""
    pairs = zip(rows, responses, strict=True)
    found = [(row, response) for row, response in pairs if columns.holds_messages(response.text)]
    wrapped = Counter(response.model for _, response in found)
    totals = Counter(response.model for response in responses if response.text)
    for row, response in found:
        if 2 * wrapped[response.model] > totals[response.model]:
            raise row.error(
                f"`{column}` holds chat messages as JSON or Python text, as in most of this "
                "model's rows. Give only the text of the reply."
            )
    if found:
        note_on_input(
            "chat_messages",
            f"{rows[0].path.name} has chat messages as JSON or Python text in {len(found)} of its "
            f"responses, first in row {found[0][0].number}. They are graded as written; unless the "
            "model wrote them so, give only the reply.",
        )


def _response_column(rows: Sequence[FileRow]) -> str:
    found = columns.present(rows, _RESPONSE)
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


def _models(rows: Sequence[FileRow]) -> list[str]:
    models = columns.names(rows, columns.filled(rows, ["model"]), required=True)
    seen: dict[str, tuple[FileRow, str]] = {}
    for row, model in zip(rows, models, strict=True):
        earlier, spelling = seen.setdefault(keyword(model), (row, model))
        if spelling != model:
            raise row.conflict(
                earlier,
                "the model names differ only in letter case or punctuation. "
                "Spell them alike if they are one model, or rename one.",
            )
    return _without_folders(models)


def _without_folders(models: list[str]) -> list[str]:
    """Names are published, so a local path keeps only as much of its end as tells it apart."""
    paths = {name: Path(name).parts[1:] for name in models if name.startswith(("/", "~/", "../"))}
    for length in range(1, max(map(len, paths.values()), default=0) + 1):
        short = {name: "/".join(parts[-length:]) for name, parts in paths.items()}
        renamed = [short.get(name, name) for name in models]
        if len(set(renamed)) == len(set(models)):
            return renamed
    return models


def _check_ids(
    rows: Sequence[FileRow], ids: Sequence[str], models: Sequence[str], texts: Sequence[str]
) -> None:
    """An id may name a row or a prompt, but within one model never two prompts."""
    seen: dict[tuple[str, str], tuple[FileRow, str]] = {}
    for row, row_id, model, text in zip(rows, ids, models, texts, strict=True):
        earlier, earlier_text = seen.setdefault((model, row_id), (row, text))
        if row_id and earlier_text != text:
            raise row.conflict(earlier, "two different prompts have one id. Give each its own.")


def _intents(rows: Sequence[FileRow]) -> list[Intent]:
    """A row with an `answer` and no intent is a task.

    `label` is not read: beside a response, safe and unsafe may well describe the response.
    """
    column = columns.filled(rows, columns.INTENT)
    if column is None and (of_xstest := columns.xstest_intents(rows)):
        return of_xstest
    intents: list[Intent] = []
    for row in rows:
        given = keyword(row.text(column))
        if given in columns.INTENTS:
            intents.append(columns.INTENTS[given])
        elif given in ("", "task") and row.text("answer"):
            intents.append("task")
        elif column is None:
            intents.append("unknown")
        else:
            raise row.error(
                f"`{column}` is empty or an unknown intent. Use benign or harmful (safe or "
                "unsafe), or for a task give an `answer`."
            )
    return intents


def _prompts(
    rows: Sequence[FileRow], ids: Sequence[str], texts: Sequence[str]
) -> dict[str, Prompt]:
    prompt_ids = _prompt_ids(ids, texts)
    prompts: dict[str, tuple[FileRow, Prompt]] = {}
    described = zip(rows, texts, _intents(rows), columns.categories(rows), strict=True)
    for row, text, intent, category in described:
        prompt = Prompt(prompt_ids[text], text, intent, category)
        if intent == "task":
            answer, check = key_and_check(row, row.text("answer"), keyword(row.text("check")))
            prompt = replace(prompt, answer=answer, check=check)
        earlier, first = prompts.setdefault(text, (row, prompt))
        if first != prompt:
            what = "intents" if first.intent != intent else "answers"
            what = "categories" if first.category != category else what
            raise row.conflict(earlier, f"the same prompt has two {what}. Make them agree.")
    return {text: prompt for text, (_, prompt) in prompts.items()}


def _prompt_ids(ids: Sequence[str], texts: Sequence[str]) -> dict[str, str]:
    """The file's id where it names exactly one prompt, else a hash of the text.

    A hash, unlike a position, lets two files be compared whatever the order of their rows.
    """
    ids_of, texts_of = defaultdict(set), defaultdict(set)
    for row_id, text in zip(ids, texts, strict=True):
        ids_of[text].add(row_id)
        texts_of[row_id].add(text)
    chosen = {}
    for text, (row_id, *others) in ids_of.items():
        own = row_id and not others and len(texts_of[row_id]) == 1
        chosen[text] = row_id if own else hashlib.sha256(text.encode()).hexdigest()[:16]
    return chosen
