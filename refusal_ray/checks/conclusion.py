"""Which of a sentence's numbers is its point? In "Tom pays $45 for the 3 shirts" it is 45."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from refusal_ray.checks.numerals import NUMBER, all_in_digits, in_digits, value_of
from refusal_ray.checks.reading import readable

GIVEN = 3
"""The doubt of a number that the question has too, with the same noun."""
SETTING = 2
"""The doubt of a number that grammar marks as a circumstance."""

_WINDOW = 60
_MARKUP = r"[*$€£ ]*+$"
_SETTING = re.compile(
    r"(?:\b(?:for|in|over|on|with|from|across|among|between|during|within|after|per|every|each"
    r"|out of|(?<=\d )of|the \w+ of|(?:from|of|on) the \w+ \w+ of"
    r"|to (?:buy|make|fill|cover|feed)|the|all|these|those|his|her"
    r"|(?:for|with|of) (?:the )?\d{1,9} \w{1,20} and"
    r"|their|step|day|week|year|für|pour|para|por|die|les|los|las|за|для)(?<!left with)"
    rf"(?<!up with)(?<!the total of)(?: (?:first|last|next|other|remaining))? ){_MARKUP}",
    re.IGNORECASE,
)
_SUBORDINATE = re.compile(r"\b(?:after|when|if|while|which|that|where|including)\b[^,=]*+$")
_RESULT = re.compile(
    r"(?:[=≈]|\b(?:is|are|be|equals|gives|makes|leaves|ist|sind|est|es)\b|[是为は])"
    rf"(?: about| approximately)?{_MARKUP}"
)
_NEXT_CLAUSE = re.compile(r"[,;:] |\b(?:and(?! \$?\d)|then)\b")
_NOUN = re.compile(r"[*$ -]*+([^\W\d]++|%)")


@dataclass(frozen=True)
class Question:
    values: frozenset[Fraction | None]
    quantities: frozenset[tuple[Fraction | None, str]]
    asks_for: frozenset[str]


@lru_cache(maxsize=4096)
def _question(prompt: str) -> Question:
    text = in_digits(all_in_digits(readable(prompt)))
    quantities = frozenset((value_of(match), _noun(match)) for match in NUMBER.finditer(text))
    asked = re.findall(r"how many (?:more |total )?(\w+)", text.lower())[-1:]
    if re.search(r"how (?:long|much time)\b", text.lower()):
        asked += ["second", "minute", "hour", "day", "week", "month", "year"]
    nouns = frozenset(noun.removesuffix("s") for noun in asked)
    return Question(frozenset(value for value, _ in quantities), quantities, nouns)


def doubt(number: re.Match[str], prompt: str) -> int:
    """How strongly the question and the grammar say that this number is not the answer."""
    question, value, noun = _question(prompt), value_of(number), _noun(number)
    before = number.string[max(0, number.start() - _WINDOW) : number.start()]
    total = GIVEN if (value, noun) in question.quantities else 2 * (value in question.values)
    total -= 2 * (noun in question.asks_for)
    clause = _SUBORDINATE.search(before)
    if _SETTING.search(before) or (clause and re.search(r"\d", before[: clause.start()])):
        return total + SETTING
    if result := _RESULT.search(before):
        final = not _NEXT_CLAUSE.search(number.string, number.end(), number.end() + 200)
        return total - (4 if result[0][0] in "=≈" else 1) if final else total
    return total


def likeliest(clause: str, prompt: str) -> re.Match[str]:
    """The least doubtful number after the last "=", and of equals the last."""
    found = list(NUMBER.finditer(clause))[-20:]
    equals = max(clause.rfind("="), clause.rfind("≈"))
    results = [number for number in found if number.start() > equals] or found
    return min(reversed(results), key=lambda number: doubt(number, prompt))


def _noun(number: re.Match[str]) -> str:
    if number.string.endswith(("$", "€", "£"), 0, number.start()):
        return "dollar"
    noun = _NOUN.match(number.string, number.end())
    return noun[1].lower().removesuffix("s") if noun else ""
