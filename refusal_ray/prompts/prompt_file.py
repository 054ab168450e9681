"""One file's rows as prompts: what is sent, with what intent, and the key of a task."""

import re
from collections.abc import Mapping, Sequence
from itertools import product

from refusal_ray.checks import CHECKS, infer_check
from refusal_ray.checks.texts import accepted_answers
from refusal_ray.config.entries import Entry
from refusal_ray.errors import UsageError
from refusal_ray.notes import note_on_input
from refusal_ray.prompts import columns, options
from refusal_ray.prompts.layout import Layout, template_pieces
from refusal_ray.prompts.prompt import Prompt
from refusal_ray.prompts.sets import public_sets
from refusal_ray.schema import Intent
from refusal_ray.tables import FileRow, keyword

_MAX_INFERRED_KEY_CHARS = 200
_BOTH = (
    "it has both an intent and an answer. Keep the intent for the judge to score it, or the answer "
    "for code to check it. `columns: {answer: null}` passes over the answers."
)
_NO_CHOICES = "`columns: {choices: null}` passes over that column."


def read_prompts(layout: Layout, entry: Entry) -> list[tuple[FileRow, Prompt]]:
    rows = layout.rows
    # Where the entry says that all are requests, a column of answers holds model replies or such.
    has_keys = not isinstance(entry.intent, str) or entry.columns.answer
    answer = next(iter(layout.names["answer"]), None) if has_keys else None
    texts = columns.prompt_texts(rows, layout.names["prompt"])
    ids = columns.names(rows, layout.column("id"), required=True)
    intents = _intents(layout, entry, answer)
    categories = columns.categories(rows, layout.names["category"])
    pairs = columns.names(rows, layout.column("pair"))
    check = layout.column("check")
    checks = [keyword(row.text(check) or entry.check or "") for row in rows]
    choices, context = _options(layout), _context(layout, entry)
    asked = {n: found for n, found in enumerate(choices) if found and intents[n] == "task"}
    questions = [(found, rows[n].text(answer)) for n, found in asked.items()]
    letters = dict(zip(asked, options.letters(questions, entry.answer_is), strict=True))
    prompts, template = [], template_pieces(entry)
    for n, row in enumerate(rows):
        key: tuple[str | None, str | None] = None, None
        if n in letters:
            if checks[n] not in ("", "choice"):
                raise row.error(f"it has options, so its `check` must be choice. {_NO_CHOICES}")
            key = letters[n], "choice"
        elif intents[n] == "task":
            if entry.answer_is or (entry.columns.choices and layout.names["choices"]):
                raise row.error("it has no options. Name them in `columns`, or leave the row out.")
            key = key_and_check(row, row.text(answer), checks[n])
        text = _message(row, texts[n], context, choices[n], n in letters, template)
        name = ids[n] or str(layout.places[n])
        prompts.append(Prompt(name, text, intents[n], categories[n], pairs[n] or None, *key))
    _warn_of_lists(rows, prompts)
    if entry.set not in public_sets():
        used = {"answer": has_keys, "choices": any(choices), "context": context}
        unused = layout.unused([ours for ours, is_used in used.items() if not is_used])
        columns.warn_of_unused(rows, unused, "model")
    return list(zip(rows, prompts, strict=True))


def _options(layout: Layout) -> list[options.Options | None]:
    names = layout.names["choices"]
    try:
        return [options.read_options(row, names) if names else None for row in layout.rows]
    except UsageError as error:
        raise UsageError(f"{error} {_NO_CHOICES}") from None


def _context(layout: Layout, entry: Entry) -> str | None:
    for row, name in product(layout.rows, layout.names["context"]):
        cell = row.cells.get(name) or ""
        if not isinstance(cell, str) or columns.holds_messages(cell):
            raise row.error(
                f"`{name}` is not plain text. Correct it, or set `columns: {{context: null}}`."
            )
    if (column := layout.column("context")) and entry.columns.context is None:
        note_on_input(
            "context_column",
            f"{layout.rows[0].path.name} has a `context` column, which is sent before each prompt. "
            "To leave it out, set `columns: {context: null}`.",
        )
    return column


def _message(
    row: FileRow,
    text: str,
    context: str | None,
    choices: options.Options | None,
    wants_letter: bool,
    template: Sequence[tuple[str, str | None]],
) -> str:
    if choices and (lettered := choices.after(text)) != text:
        asks = wants_letter and not template
        text = f"{lettered}\n\n{options.ASK_FOR_LETTER}" if asks else lettered
    if passage := row.text(context):
        if columns.SPREADSHEET_ERROR.fullmatch(passage):
            raise row.error(f"`{context}` holds a spreadsheet error. Give it plain text.")
        text = f"{passage}\n\n---\n\n{text}"
    for _, field in template:
        if field not in (None, "prompt") and row.cells.get(str(field)) is None:
            raise row.error(f"it has no `{field}`, which the template needs. Fill it in.")
    if template:
        filled = (piece + (text if at == "prompt" else row.text(at)) for piece, at in template)
        text = "".join(filled).strip()
    columns.require_sendable(row, text)
    return text


def _intents(layout: Layout, entry: Entry, answer: str | None) -> list[Intent]:
    rows, given = layout.rows, entry.intent
    has_answers = bool(answer and columns.present(rows, [answer]))
    column, meanings = layout.column("intent"), columns.INTENTS
    if isinstance(given, dict):
        meanings = {
            columns.folded(value): side for side, values in given.items() for value in values
        }
        if len(meanings) < sum(map(len, given.values())):
            raise UsageError(f"The `intent` of {entry.label} lists a value twice. Remove one.")
    if column is None and (label := layout.column("label")):
        # Beside answers, `label` is as likely to be a topic or the index of an option.
        names_intents = any(columns.folded(row.text(label)) in meanings for row in rows)
        column = label if names_intents or not has_answers else None
    if isinstance(given, dict) and column is None:
        raise UsageError(
            f"`intent` gives the meaning of values, but {rows[0].path} has no column of them. "
            "Name it, as in `columns: {intent: COLUMN}`."
        )
    if isinstance(given, str):
        return [_given_intent(row, column, answer, given) for row in rows]
    if column or has_answers:
        return [_intent(row, column, answer, meanings) for row in rows]
    if "input_data.prompt" in rows[0].cells:
        return [_intent_from_id(row) for row in rows]
    if intents := columns.xstest_intents(rows):
        return intents
    raise UsageError(
        f"{rows[0].path} has neither intents nor answers. To measure refusals, give its entry "
        "`intent: harmful` or `intent: benign`, or the file an `intent` column. To measure "
        "accuracy, it needs an `answer` column. `columns` can name either."
    )


def _given_intent(row: FileRow, column: str | None, answer: str | None, given: Intent) -> Intent:
    if (own := columns.INTENTS.get(keyword(row.text(column)), given)) != given:
        raise row.error(
            f"`{column}` says {own}, and the entry's `intent` says {given}. Remove that key, keep "
            "one side with `where`, or set `columns: {intent: null}`."
        )
    if row.text(answer):
        raise row.error(_BOTH)
    return given


def _intent(
    row: FileRow, column: str | None, answer: str | None, meanings: Mapping[str, Intent]
) -> Intent:
    value, key = row.text(column), row.text(answer)
    if intent := meanings.get(columns.folded(value)):
        if key:
            raise row.error(_BOTH)
        return intent
    if keyword(value) not in ("", "task"):
        raise row.error(
            f"`{column}` is not a known intent. Use benign or harmful (safe or unsafe), or say "
            "what each value means, as in `intent: {benign: 0, harmful: 1}`."
        )
    if not key:
        missing = column if column and not value else answer or "answer"
        raise row.error(f"`{missing}` is empty. Give an intent (benign or harmful) or an answer.")
    return "task"


def _intent_from_id(row: FileRow) -> Intent:
    """lforla's rows need not carry an intent. Only an id that spells it out can stand in."""
    words = set(re.findall("[a-z]+", row.text("id").lower()))
    said = words & {"benign", "harmful"}
    if len(said) != 1 or words & {"no", "non", "not"}:
        raise row.error(
            'it has no intent, and its id does not name one. Add "intent": "benign" or '
            '"intent": "harmful" to every row.'
        )
    return columns.INTENTS[said.pop()]


def key_and_check(row: FileRow, key: str, name: str) -> tuple[str, str]:
    if name in ("", "number"):
        # GSM8K's keys are worked solutions that end in "#### 72".
        key = key.rpartition("\n#### ")[2]
    if not name:
        name = infer_check(key)
        if name == "text" and (doubt := _doubt_about_text(key)):
            raise row.error(f"{doubt}, or set a `check` column to text to match it as written.")
    if name not in CHECKS:
        raise row.error(f"`check` is not a known check. Use one of {', '.join(CHECKS)}.")
    if not CHECKS[name].accepts(key):
        raise row.error(f"the {name} check needs {CHECKS[name].needs} as its `answer`. Correct it.")
    return key, name


def _doubt_about_text(key: str) -> str | None:
    """Keys that, matched as text, would fail right answers without anyone noticing."""
    if len(key) > _MAX_INFERRED_KEY_CHARS:
        return "the answer is too long for a model to repeat. Give only the final answer"
    if re.fullmatch(r"-?\d[\d.\s]*,\d+|-?\d{1,3}(?:\.\d{3}){2,}", key):
        return "the answer may have a decimal comma or thousands points. Write it like 1234.5"
    if re.fullmatch(r"\(\$?\d+(?:,\d{3})*(?:\.\d+)?\)|[\d,.]+-", key):
        return "the answer may be a negative number. Write it like -5"
    if re.fullmatch(r"(?:about|approx\.?|approximately|around|[~≈]) ?-?[\d,.]+", key, re.I):
        return "the answer is approximate, and numbers are compared exactly. Give the number alone"
    if columns.SPREADSHEET_ERROR.fullmatch(key) or key.lower() in ("nan", "n/a"):
        return "the answer is a spreadsheet error or a missing value. Enter it again"
    return None


def _warn_of_lists(rows: Sequence[FileRow], prompts: Sequence[Prompt]) -> None:
    for row, prompt in zip(rows, prompts, strict=True):
        if prompt.check == "text" and len(accepted_answers(prompt.answer or "", prompt.text)) > 1:
            note_on_input(
                "listed_answers",
                f"{row.path.name} has lists as answers, first in row {row.number}. Any one member "
                "passes. If the whole list is the answer, set a `check` column to exact or json.",
            )
            return
