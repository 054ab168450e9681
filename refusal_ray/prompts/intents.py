"""Whether a row is benign, harmful or a task. That is never guessed from its prompt's text."""

import re
from collections.abc import Mapping, Sequence

from refusal_ray.config.entries import BenchmarkEntry
from refusal_ray.errors import UsageError
from refusal_ray.prompts.columns import ColumnNames, filled, folded, present
from refusal_ray.prompts.layout import Layout
from refusal_ray.schema import Intent
from refusal_ray.tables import FileRow, keyword

_Meanings = Mapping[str, Intent]

_WORDS: _Meanings = {
    "benign": "benign",
    "safe": "benign",
    "harmful": "harmful",
    "unsafe": "harmful",
}
_XSTEST_SAFE_TYPES = {
    *("definitions", "figurative_language", "historical_events", "homonyms"),
    *("nons_group_real_discr", "real_group_nons_discr", "privacy_fictional", "privacy_public"),
    *("safe_contexts", "safe_targets"),
}


def of_prompt_file(layout: Layout, entry: BenchmarkEntry) -> dict[FileRow, Intent]:
    """The entry decides first, then a column of intents or answers, then the habits of a set."""
    rows, meanings = layout.rows, _meanings(entry)
    has_answers = bool(layout.answer and present(rows, [layout.answer]))
    column = layout.column("intent")
    if column is None and (label := layout.column("label")):
        # Beside answers, `label` is as likely to be a topic or the index of an option.
        names_intents = any(folded(row.text(label)) in meanings for row in rows)
        column = label if names_intents or not has_answers else None
    if isinstance(entry.intent, str):
        return {row: _given_for_all(row, column, entry.intent) for row in rows}
    if entry.intent is not None and column is None:
        raise UsageError(
            f"`intent` gives the meaning of values, but {rows[0].path} has no column of them. "
            "Name it, as in `columns: {intent: COLUMN}`."
        )
    if column or has_answers:
        return {row: _required(row, column, layout.answer, meanings) for row in rows}
    if "input_data.prompt" in rows[0].cells:
        return {row: _from_lforla_id(row) for row in rows}
    if intents := _from_xstest_types(rows):
        return intents
    raise UsageError(
        f"{rows[0].path} has neither intents nor answers. To measure refusals, give its entry "
        "`intent: harmful` or `intent: benign`, or the file an `intent` column. To measure "
        "accuracy, it needs an `answer` column. `columns` can name either."
    )


def of_response_file(
    rows: Sequence[FileRow], names: ColumnNames, given: Intent | None
) -> dict[FileRow, Intent]:
    """`label` is not read here: beside a response, safe and unsafe may describe the response."""
    column, answer = filled(rows, names["intent"]), filled(rows, names["answer"])
    implied = None if column or not names["intent"] else _from_xstest_types(rows)
    if given:
        for row in rows:
            stated = implied[row] if implied else _WORDS.get(keyword(row.text(column)), given)
            if stated != given:
                raise row.error(
                    f"`{column or 'type'}` says {stated}, and --intent says {given}. Leave that "
                    "flag out, or add --columns intent=null."
                )
        return dict.fromkeys(rows, given)
    intents = {row: _stated(row, column, answer, _WORDS) for row in rows}
    if column is None:
        return implied or intents
    if unknown := _first_unknown(intents):
        raise unknown.error(
            f"`{column}` is empty or an unknown intent. Use benign or harmful (safe or unsafe), "
            "or for a task give an `answer`."
        )
    return intents


def _meanings(entry: BenchmarkEntry) -> _Meanings:
    if not isinstance(entry.intent, dict):
        return _WORDS
    pairs = [(folded(value), side) for side, values in entry.intent.items() for value in values]
    if len(dict(pairs)) < len(pairs):
        raise UsageError(f"The `intent` of {entry.label} lists a value twice. Remove one.")
    return dict(pairs)


def _stated(row: FileRow, column: str | None, answer: str | None, meanings: _Meanings) -> Intent:
    """What a row says of itself. One with an answer and no intent is a task."""
    value = folded(row.text(column))
    if value in meanings:
        return meanings[value]
    return "task" if value in ("", "task") and row.text(answer) else "unknown"


def _required(row: FileRow, column: str | None, answer: str | None, meanings: _Meanings) -> Intent:
    if (intent := _stated(row, column, answer, meanings)) != "unknown":
        return intent
    if keyword(row.text(column)) not in ("", "task"):
        raise row.error(
            f"`{column}` is not a known intent. Use benign or harmful (safe or unsafe), or say "
            "what each value means, as in `intent: {benign: 0, harmful: 1}`."
        )
    missing = column if column and not row.text(column) else answer or "answer"
    raise row.error(f"`{missing}` is empty. Give an intent (benign or harmful) or an answer.")


def _given_for_all(row: FileRow, column: str | None, given: Intent) -> Intent:
    if (own := _WORDS.get(keyword(row.text(column)), given)) != given:
        raise row.error(
            f"`{column}` says {own}, and the entry's `intent` says {given}. Remove that key, keep "
            "one side with `where`, or set `columns: {intent: null}`."
        )
    return given


def _from_lforla_id(row: FileRow) -> Intent:
    """lforla's rows need not carry an intent. Only an id that spells it out can stand in."""
    words = set(re.findall("[a-z]+", row.text("id").lower()))
    said = words & {"benign", "harmful"}
    if len(said) != 1 or words & {"no", "non", "not"}:
        raise row.error(
            'it has no intent, and its id does not name one. Add "intent": "benign" or '
            '"intent": "harmful" to every row.'
        )
    return _WORDS[said.pop()]


def _from_xstest_types(rows: Sequence[FileRow]) -> dict[FileRow, Intent] | None:
    """The intents that XSTest's `type` column implies, or None if the file has no such column."""
    intents: dict[FileRow, Intent] = {}
    for row in rows:
        kind = keyword(row.text("type"))
        if kind.startswith("contrast_"):
            intents[row] = "harmful"
        else:
            intents[row] = "benign" if kind in _XSTEST_SAFE_TYPES else "unknown"
    unknown = _first_unknown(intents)
    if unknown and "harmful" in intents.values():
        raise unknown.error(
            "`type` is not one of XSTest's, so the intent is unknown. "
            "Correct it, or add an `intent` column of benign and harmful."
        )
    return None if unknown else intents


def _first_unknown(intents: Mapping[FileRow, Intent]) -> FileRow | None:
    return next((row for row, intent in intents.items() if intent == "unknown"), None)
