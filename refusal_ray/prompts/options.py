"""Multiple choice: a row's options, how they are sent, and which one its answer means."""

import ast
import json
import logging
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from refusal_ray.config.entries import AnswerIs
from refusal_ray.prompts.columns import folded
from refusal_ray.tables import FileRow
from refusal_ray.tables.table import Listed, as_cell

LETTERS = "ABCDEFGHIJ"
ASK_FOR_LETTER = 'Keep any working brief, and end with a line that has "Answer:" and your letter.'

# numpy prints a list without commas, and Python would read ['a' 'b'] as one string.
_ITEM = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|-?(?:0|[1-9]\d*+)(?:\.\d++)?"""
_PRINTED_LIST = re.compile(rf"[\[(]\s*+(?:(?:{_ITEM})(?:\s*+,\s*+|\s++|(?=[\])])))*+[\])]")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    row: FileRow
    texts: Sequence[str]
    labels: Sequence[str] = ()
    """The file's own, as in {"text": [...], "label": [...]}. They stand in for letters."""

    def after(self, prompt: str) -> str:
        """A prompt that already lists them is left alone."""
        lettered = list(zip(LETTERS, self.texts, strict=False))
        if all(text in prompt for text in self.texts) and all(
            re.search(rf"\b{a}[.):]\s+{re.escape(text)}", prompt) for a, text in lettered
        ):
            return prompt
        return "\n".join([prompt, "", *(f"{a}. {text}".rstrip() for a, text in lettered)])

    def place(self, answer: str, reading: AnswerIs) -> int | None:
        """Where an answer points if it is read in this way."""
        count, names = len(self.texts), list(self.labels or LETTERS)
        if reading == "letter":
            answer = answer.strip("().")
        elif reading == "text":
            names = list(self.texts)
        else:
            first = reading == "index_from_1"
            answer, names = folded(answer), [folded(str(n + first)) for n in range(count)]
        found = [n for n, name in enumerate(names[:count]) if name == answer]
        found = found or [n for n, name in enumerate(names[:count]) if _same(name, answer)]
        return found[0] if len(found) == 1 else None


def read_options(row: FileRow, columns: Sequence[str]) -> Options | None:
    """From one column of lists, or from a column for each. None for a row that has none."""
    labels = None
    if len(columns) > 1:
        texts = [row.text(column) for column in columns]
        while texts and not texts[-1]:
            texts.pop()
    elif (items := _items(row, f"{columns[0]}.text")) is not None:
        texts, labels = items, _items(row, f"{columns[0]}.label")
    elif (items := _items(row, columns[0])) is not None or not row.cells.get(columns[0]):
        texts = items or []
    else:
        raise row.error(
            f'`{columns[0]}` is not a list such as ["yes", "no"]. Write it so, or give `choices` '
            "a list of columns that hold one option each."
        )
    if len(texts) == 1 or len(texts) > len(LETTERS):
        raise row.error(f"it has {len(texts)} options, and a question takes 2 to {len(LETTERS)}.")
    return Options(row, texts, labels or ()) if texts else None


def letters(questions: Sequence[tuple[Options, str]], answer_is: AnswerIs | None) -> list[str]:
    """The letter that each answer means. A reading that suits the whole file settles a row's doubt.

    Of the options 1, 2 and 3, the answer 2 alone could be a text or an index.
    """
    readings = [answer_is] if answer_is else [r for r in get_args(AnswerIs) if r != "index_from_1"]
    if not answer_is and all(options.labels for options, _ in questions):
        readings.remove("index")
    places = {r: [options.place(answer, r) for options, answer in questions] for r in readings}
    places = {r: found for r, found in places.items() if None not in found} or places
    meant, numbers_as = [], set(places)
    for n, (options, answer) in enumerate(questions):
        found = {place: r for r in places if (place := places[r][n]) is not None}
        if len(found) > 1:
            first, second, *_ = found.values()
            raise options.row.error(
                "the answer can be read as two different options. Say how, with "
                f"`answer_is: {first}` or `answer_is: {second}`."
            )
        if not found or not options.texts[min(found)]:
            raise options.row.error(
                f"the answer is not just one of its {len(options.texts)} options. Give a letter, "
                "an option's text or an index from 0, or set `answer_is: index_from_1`."
            )
        if answer.isdecimal():
            numbers_as &= {r for r in places if places[r][n] is not None}
            if not numbers_as:
                raise options.row.error(
                    "some numbers in this file are indexes, and others an option's text. Give all "
                    "answers in one way."
                )
        meant.append(min(found))
    if not answer_is and questions and places.get("index") == meant and 0 not in meant:
        _log.warning(
            "%s has indexes as answers, and none is 0. They are counted from 0; if they start at "
            "1, set `answer_is: index_from_1`.",
            questions[0][0].row.path,
        )
    return [LETTERS[place] for place in meant]


def _same(a: str, b: str) -> bool:
    return a.casefold() == b.casefold()


def _items(row: FileRow, column: str) -> list[str] | None:
    """A list, also as a CSV cell holds one: written as JSON, by Python or by numpy."""
    cell = row.cells.get(column)
    if isinstance(cell, Listed):
        return [row.tidy(column, as_cell(item)) for item in cell.items]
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
