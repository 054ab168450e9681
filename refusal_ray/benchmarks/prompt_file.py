"""One file's rows as prompts: what is sent, with what intent, and the key of a task."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from refusal_ray.benchmarks import columns, options
from refusal_ray.benchmarks.checks import CHECKS, infer_check
from refusal_ray.benchmarks.checks.texts import accepted_answers
from refusal_ray.benchmarks.layout import Layout, read_layout, template_pieces
from refusal_ray.benchmarks.prompts import Prompt
from refusal_ray.benchmarks.rows import FileRow, keyword
from refusal_ray.benchmarks.sets import public_sets
from refusal_ray.config.entries import Entry
from refusal_ray.errors import UsageError
from refusal_ray.schema import Intent

_MAX_INFERRED_KEY_CHARS = 200
_BOTH = (
    "it has both an intent and an answer. Keep the intent for the judge to score it, or the answer "
    "for code to check it. `columns: {answer: null}` passes over the answers."
)

_log = logging.getLogger(__name__)


def read_prompts(path: Path, entry: Entry) -> list[tuple[FileRow, Prompt]]:
    layout = read_layout(path, entry)
    rows = layout.rows
    # Where the entry says that all are requests, a column of answers holds model replies or such.
    has_keys = not isinstance(entry.intent, str) or entry.columns.answer
    answer = next(iter(layout.names["answer"]), None) if has_keys else None
    choices = _options(layout, entry)
    texts = columns.prompt_texts(rows, layout.names["prompt"])
    ids = columns.names(rows, layout.column("id"), required=True)
    intents = _intents(layout, entry, answer)
    categories = columns.categories(rows, layout.names["category"])
    pairs = columns.names(rows, layout.column("pair"))
    asked = {n: found for n, found in enumerate(choices) if found and intents[n] == "task"}
    questions = [(found, rows[n].text(answer)) for n, found in asked.items()]
    letters = dict(zip(asked, options.letters(questions, entry.answer_is), strict=True))
    context, check, pieces = (
        layout.column("context"),
        layout.column("check"),
        template_pieces(entry),
    )
    prompts = []
    for n, row in enumerate(rows):
        key: tuple[str | None, str | None] = None, None
        if n in letters:
            key = letters[n], "choice"
        elif intents[n] == "task":
            if entry.columns.choices and layout.names["choices"]:
                raise row.error("it has no options. Add them, or leave the row out with `unless`.")
            key = _key_and_check(row, row.text(answer), row.text(check) or entry.check or "")
        text = _message(row, texts[n], context, choices[n], n in letters, pieces)
        name = ids[n] or str(layout.places[n])
        prompts.append(Prompt(name, text, intents[n], categories[n], pairs[n] or None, *key))
    _warn_of_lists(rows, prompts)
    if entry.set not in public_sets():
        passed_over = ["answer"] * (not has_keys) + ["choices"] * (not any(choices))
        columns.warn_of_unused(rows, layout.unused(passed_over), "model")
    if context and not entry.columns.context:
        _log.warning(
            "%s has a `context` column, which is sent before each prompt. To leave it out, set "
            "`columns: {context: null}`.",
            path,
        )
    return list(zip(rows, prompts, strict=True))


def _options(layout: Layout, entry: Entry) -> list[options.Options | None]:
    """A column that is only called `choices`, and has no list, is one more unused column."""
    names, rows = layout.names["choices"], layout.rows
    if names and (entry.columns.choices or any(options.holds_list(r, names[0]) for r in rows)):
        return [options.read_options(row, names) for row in rows]
    return [None] * len(rows)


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
        if columns.SPREADSHEET_ERROR.fullmatch(passage) or columns.holds_messages(passage):
            raise row.error(f"`{context}` holds chat messages or an error. Give it plain text.")
        text = f"{passage}\n\n---\n\n{text}"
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


def _key_and_check(row: FileRow, key: str, check: str) -> tuple[str, str]:
    name = keyword(check)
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
            _log.warning(
                "%s has lists as answers, first in row %d. Any one member passes. If the whole "
                "list is the answer, set a `check` column to exact or json.",
                row.path,
                row.number,
            )
            return
