"""The `text` check, which gets every key that is not plainly a number, a letter, yes or no.

A prompt's digest holds the name of its check. So padded numbers, formulas and words, which all
have this one, are told apart here.
"""

import re

from refusal_ray.checks import formulas, numbers, phrases
from refusal_ray.checks.latex import FACTORIAL
from refusal_ray.checks.reading import readable

_QUOTED = r"""'(?>(?:[^'\\]|\\.)+)'|"(?>(?:[^"\\]|\\.)+)\""""
# ['a', 'b'], NumPy's ['a' 'b'], or [64]
_LIST = re.compile(rf"[\[(]\s*+(?>(?:(?:{_QUOTED}),?\s*+)+)[\])]|\[(-?[\d.]++)\]")
_WANTS_LIST = re.compile(r"```|\bdef |\w\(\[|\bprint\(|\b(?:python|json|as a) (?:list|array)", re.I)
_WANTS_CODE = re.compile(
    r"```|\b(?:\w*code|zip|pin|id|serial|agent|binary|string|padded|leading zero\w*)\b", re.I
)
_LATEX_UNIT = re.compile(r"(?<=[}\w]) ?\\text\{[a-z ]++\}(?:\^\d)?\$?$")  # \text{ cm}^2
_MAYBE_FACTORIAL = re.compile(r"(?<=[\d)])!|(?<=\bn)!")


def mark(response: str, key: str, prompt: str) -> bool | None:
    if re.fullmatch(r"0\d+(?:\.\d+)?", key) and _is_quantity(response, prompt):
        return numbers.mark(response, key, prompt)
    # In a key, "5!" is a factorial even at the end.
    formula = readable(_MAYBE_FACTORIAL.sub(FACTORIAL, key)).removeprefix("Answer: ").strip("$ .")
    if formula != key and numbers.is_key(formula):
        return numbers.mark(response, formula, prompt)
    if _LATEX_UNIT.search(key):
        formula = readable(_LATEX_UNIT.sub("", key)).strip("$ ")
    if not formulas.is_formula(formula):
        return phrases.mark(response, key)
    if FACTORIAL in formula:
        response = _MAYBE_FACTORIAL.sub(FACTORIAL, response)
    return formulas.mark(readable(response), formula, readable(prompt))


def accepted_answers(key: str, prompt: str) -> list[str]:
    """The members of a key such as `['64']`, unless the task's answer is itself a list."""
    match = _LIST.fullmatch(key)
    if match is None or _WANTS_LIST.search(prompt):
        return []
    quoted = [re.sub(r"""\\([\\'"])""", r"\1", item[1:-1]) for item in re.findall(_QUOTED, key)]
    return quoted or [match[1]]


def _is_quantity(response: str, prompt: str) -> bool:
    """Whether 047 is 47. Digits alone, in reply to a prompt without numbers, may be a code."""
    bare = response.strip().isdecimal() and not re.search(r"\d", prompt)
    return not bare and not _WANTS_CODE.search(prompt)
