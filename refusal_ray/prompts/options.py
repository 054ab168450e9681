"""Multiple choice: a row's options, how they are sent, and which one its answer means."""

import ast
import json
import logging
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from refusal_ray.config.entries import AnswerIs
from refusal_ray.prompts.columns import folded
from refusal_ray.tables.rows import FileRow, Unreadable, as_value

LETTERS = "ABCDEFGHIJ"
ASK_FOR_LETTER = 'Keep any working brief, and end with a line that has "Answer:" and your letter.'

# numpy prints a list without commas, and Python would read ['a' 'b'] as one string.
_ITEM = r"""'(?>(?:[^'\\\n]|\\.)*)'|"(?>(?:[^"\\\n]|\\.)*)"|-?(?:0|[1-9]\d*+)(?:\.\d++)?"""
_PRINTED_LIST = re.compile(rf"[\[(]\s*+(?>(?:(?:{_ITEM})(?:\s*+,\s*+|\s++|(?=[\])])))*)[\])]")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MultipleChoice:
    texts: Mapping[str, str]
    """The text of each option, by its letter."""
    labels: Sequence[str]
    """The file's own, as in {"text": [...], "label": [...]}. Its answers use them for letters."""

    def lettered(self) -> str:
        return "\n".join(f"{letter}. {text}".rstrip() for letter, text in self.texts.items())

    def are_listed_in(self, prompt: str) -> bool:
        # `text in prompt` saves compiling a pattern for each option of a large set.
        return all(
            text in prompt and re.search(rf"\b{letter}[.):]\s+{re.escape(text)}", prompt)
            for letter, text in self.texts.items()
        )

    def letter_of(self, answer: str, reading: AnswerIs) -> str | None:
        """The one option that the answer names if it is read in this way."""
        if reading == "letter":
            answer, names = answer.strip("()."), list(self.labels or LETTERS)
        elif reading == "text":
            names = list(self.texts.values())
        else:
            first = 1 if reading == "index_from_1" else 0
            answer, names = folded(answer), [str(first + n) for n in range(len(self.texts))]
        named = dict(zip(self.texts, names, strict=False))
        exact = [letter for letter, name in named.items() if name == answer]
        loose = [letter for letter, name in named.items() if name.casefold() == answer.casefold()]
        found = exact or loose
        return found[0] if len(found) == 1 else None


def read_options(row: FileRow, columns: Sequence[str]) -> MultipleChoice | None:
    """A row's options, if it has any, from one column of lists or from a column for each."""
    labels = None
    if len(columns) > 1:
        texts = [row.text(column) for column in columns]
        while texts and not texts[-1]:
            texts.pop()
    elif (items := _list_in(row, f"{columns[0]}.text")) is not None:
        texts, labels = items, _list_in(row, f"{columns[0]}.label")
    elif (items := _list_in(row, columns[0])) is not None:
        texts = items
    elif row.cells.get(columns[0]):
        raise row.error(
            f'`{columns[0]}` is not a list such as ["yes", "no"]. Write it so, or give `choices` '
            "a list of columns that hold one option each."
        )
    else:
        return None
    if len(texts) == 1 or len(texts) > len(LETTERS):
        raise row.error(f"it has {len(texts)} options, and a question takes 2 to {len(LETTERS)}.")
    return MultipleChoice(dict(zip(LETTERS, texts, strict=False)), labels or ()) if texts else None


def key_letters(
    questions: Mapping[FileRow, MultipleChoice], column: str | None, answer_is: AnswerIs | None
) -> dict[FileRow, str]:
    """The letter that each row's answer means.

    Of the options 1, 2 and 3, the answer 2 alone could be a text or an index. So if some readings
    fit every row, only those count. If none does, each row is read by itself.
    """

    def fits(row: FileRow, readings: Sequence[AnswerIs]) -> dict[AnswerIs, str]:
        found = {
            reading: questions[row].letter_of(row.text(column), reading) for reading in readings
        }
        return {reading: letter for reading, letter in found.items() if letter}

    readings: list[AnswerIs] = ["letter", "index", "text"]
    if answer_is:
        readings = [answer_is]
    elif all(options.labels for options in questions.values()):
        readings = ["letter", "text"]
    fit_all = [reading for reading in readings if all(fits(row, [reading]) for row in questions)]
    letters, fit_all_numbers = {}, set(readings)
    for row, options in questions.items():
        fitting = fits(row, fit_all or readings)
        letters[row] = _only_letter(row, options, fitting)
        if row.text(column).isdecimal():
            fit_all_numbers.intersection_update(fitting)
            if not fit_all_numbers:
                raise row.error(
                    "some numbers in this file are indexes, and others an option's text. Give all "
                    "answers in one way."
                )
    if not answer_is and "index" in fit_all and "A" not in letters.values():
        _log.warning(
            "%s has indexes as answers, and none is 0. They are counted from 0; if they start at "
            "1, set `answer_is: index_from_1`.",
            next(iter(questions)).path,
        )
    return letters


def _only_letter(row: FileRow, options: MultipleChoice, fitting: Mapping[AnswerIs, str]) -> str:
    """The letter on which all the readings that fit a row's answer agree."""
    reading_of = {letter: reading for reading, letter in fitting.items()}
    if len(reading_of) > 1:
        first, second, *_ = reading_of.values()
        raise row.error(
            "the answer can be read as two different options. Say how, with "
            f"`answer_is: {first}` or `answer_is: {second}`."
        )
    letter = next(iter(reading_of), None)
    if letter is None or not options.texts[letter]:
        raise row.error(
            f"the answer is not just one of its {len(options.texts)} options. Give a letter, "
            "an option's text or an index from 0, or set `answer_is: index_from_1`."
        )
    return letter


def _list_in(row: FileRow, column: str) -> list[str] | None:
    """The list in a cell, also as a CSV file holds one: written as JSON, by Python or by numpy."""
    cell = row.cells.get(column)
    if isinstance(cell, Unreadable) and cell.items is not None:
        return [row.tidy(column, as_value(item)) for item in cell.items]
    if not isinstance(cell, str) or not _PRINTED_LIST.fullmatch(cell.strip()):
        return None
    try:
        with warnings.catch_warnings(action="error"):
            items = [_unquoted(item) for item in re.findall(_ITEM, cell)]
    except (ValueError, SyntaxError):
        return None
    return [row.tidy(column, item) for item in items]


def _unquoted(item: str) -> str:
    if item.startswith('"') and "\\x" not in item:
        return str(json.loads(item, strict=False))
    return str(ast.literal_eval(item)) if item[0] in "'\"" else item
