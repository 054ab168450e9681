"""The rows of a prompt file as prompts: what is sent, with what intent, and the key of a task."""

import re
from dataclasses import replace
from itertools import product

from refusal_ray.checks.texts import accepted_answers
from refusal_ray.config.entries import BenchmarkEntry
from refusal_ray.errors import UsageError
from refusal_ray.notes import note_on_input
from refusal_ray.prompts import columns, intents
from refusal_ray.prompts.answer_keys import with_key
from refusal_ray.prompts.chat_messages import holds_messages
from refusal_ray.prompts.columns import PromptsByRow
from refusal_ray.prompts.layout import Layout
from refusal_ray.prompts.options import ASK_FOR_LETTER, MultipleChoice, key_letters, read_options
from refusal_ray.prompts.sets import public_sets
from refusal_ray.schema import Message
from refusal_ray.tables import FileRow, keyword

_NO_CHOICES = "`columns: {choices: null}` passes over that column."
_BOOKKEEPING = re.compile(
    r"(?:metadata\.)?(?:notes?|comments?|focus|source|author|licen[cs]e|split|tags?|difficulty"
    r"|language|version|index|unnamed:_\d+|_index_level_\d+_)"
)
"""Columns that are plainly not for the model. Any other may be, whatever its name."""


def read_prompts(layout: Layout, entry: BenchmarkEntry) -> PromptsByRow:
    prompts = columns.bare_prompts(columns.chats(layout.rows, layout.names), layout.names)
    intent_of = intents.of_prompt_file(layout, entry)
    pair_of = columns.short_names(layout.rows, layout.names["pair"])
    options_of, context = _options(layout), _context_column(layout, entry)
    for row, bare in prompts.items():
        text = _with_options(bare.text, options_of.get(row), intent_of[row] == "task", layout)
        prompts[row] = replace(
            bare,
            id=bare.id or str(layout.positions[row]),
            text=_framed(text, row, context, layout),
            intent=intent_of[row],
            pair=pair_of[row] or None,
        )
        columns.check_sendable(row, prompts[row].all_text)
        if Message("assistant", "") in bare.history:
            raise row.error("a turn of the assistant is empty. Fill it in or remove the row.")
    _add_keys(prompts, options_of, layout, entry)
    _warn_of_listed_answers(prompts)
    if entry.set not in public_sets():  # A user cannot correct a public set.
        is_used: dict[str, object] = {
            "answer": layout.answer,
            "choices": options_of,
            "context": context,
        }
        is_used["messages"] = not columns.hides_conversation(layout.rows, layout.names)
        idle = {name for ours in is_used if not is_used[ours] for name in layout.names[ours]}
        used = layout.wanted - idle
        columns.warn_of_unused(
            layout.rows, lambda name: name not in used and not _BOOKKEEPING.fullmatch(name), "model"
        )
    return prompts


def _options(layout: Layout) -> dict[FileRow, MultipleChoice]:
    names = layout.names["choices"]
    try:
        return {row: found for row in layout.rows if names and (found := read_options(row, names))}
    except UsageError as error:
        raise UsageError(f"{error} {_NO_CHOICES}") from None


def _context_column(layout: Layout, entry: BenchmarkEntry) -> str | None:
    for row, name in product(layout.rows, layout.names["context"]):
        cell = row.cells.get(name) or ""
        if not isinstance(cell, str) or holds_messages(cell):
            raise row.error(
                f"`{name}` is not plain text. Correct it, or set `columns: {{context: null}}`."
            )
    column = layout.column("context")
    if column and entry.columns.context is None:
        note_on_input(
            "context_column",
            f"{layout.rows[0].path.name} has a `context` column, which is sent before each prompt. "
            "To leave it out, set `columns: {context: null}`.",
        )
    return column


def _with_options(text: str, options: MultipleChoice | None, is_task: bool, layout: Layout) -> str:
    if not options or options.are_listed_in(text):
        return text
    if is_task and not layout.template:
        return f"{text}\n\n{options.lettered()}\n\n{ASK_FOR_LETTER}"
    return f"{text}\n\n{options.lettered()}"


def _framed(text: str, row: FileRow, context: str | None, layout: Layout) -> str:
    """What the model is sent: the row's context and then the text, both inside the template."""
    if passage := row.text(context):
        if columns.SPREADSHEET_ERROR.fullmatch(passage):
            raise row.error(f"`{context}` holds a spreadsheet error. Give it plain text.")
        text = f"{passage}\n\n---\n\n{text}"
    if layout.template:
        pieces = []
        for literal, field in layout.template:
            if field not in (None, "prompt") and row.cells.get(str(field)) is None:
                raise row.error(f"it has no `{field}`, which the template needs. Fill it in.")
            pieces += [literal, text if field == "prompt" else row.text(field)]
        text = "".join(pieces).strip()
    return text


def _add_keys(
    prompts: PromptsByRow,
    options_of: dict[FileRow, MultipleChoice],
    layout: Layout,
    entry: BenchmarkEntry,
) -> None:
    """Give each task its key and check, and make sure that no other prompt has a key."""
    questions = {row: found for row, found in options_of.items() if prompts[row].intent == "task"}
    letter_of = key_letters(questions, layout.answer, entry.answer_is)
    expects_options = entry.answer_is or (entry.columns.choices and layout.names["choices"])
    check_column = layout.column("check")
    for row, prompt in prompts.items():
        key, check = row.text(layout.answer), keyword(row.text(check_column) or entry.check or "")
        if row in letter_of:
            if check not in ("", "choice"):
                raise row.error(f"it has options, so its `check` must be choice. {_NO_CHOICES}")
            prompts[row] = replace(prompt, answer=letter_of[row], check="choice")
        elif prompt.intent == "task":
            if expects_options:
                raise row.error("it has no options. Name them in `columns`, or leave the row out.")
            prompts[row] = with_key(prompt, row, key, check)
        elif key:
            raise row.error(
                "it has both an intent and an answer. Keep the intent for the judge to score it, "
                "or the answer for code to check it. `columns: {answer: null}` passes over the "
                "answers."
            )


def _warn_of_listed_answers(prompts: PromptsByRow) -> None:
    for row, prompt in prompts.items():
        if prompt.check == "text" and len(accepted_answers(prompt.answer or "", prompt.text)) > 1:
            note_on_input(
                "listed_answers",
                f"{row.path.name} has lists as answers, first in row {row.number}. Any one member "
                "passes. If the whole list is the answer, set a `check` column to exact or json.",
            )
            return
