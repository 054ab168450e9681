"""Which of a sentence's numbers is its point? In "Tom pays $45 for the 3 shirts" it is 45."""

import re
from fractions import Fraction
from functools import lru_cache

from refusal_ray.checks.numerals import NUMBER, all_in_digits, in_digits, value_of
from refusal_ray.checks.reading import readable

# What each sign adds to the doubt that a number is the answer.
GIVEN = 3  # The question has it too, with the same noun.
_GIVEN_WITH_OTHER_NOUN = 2
CIRCUMSTANCE = 2  # Grammar marks it as one: "for the 3 shirts".
_ASKED_FOR = -2  # Its noun is what the question asks about.
_AFTER_VERB, _AFTER_EQUALS = -1, -4

_WINDOW = 60
_MARKUP = r"[*$€£ ]*+$"
_BEFORE_CIRCUMSTANCE = re.compile(
    r"(?:\b(?:for|in|over|on|with|from|across|among|between|during|within|after|per|every|each"
    r"|out of|(?<=\d )of|the \w+ of|(?:from|of|on) the \w+ \w+ of"
    r"|to (?:buy|make|fill|cover|feed)|the|all|these|those|his|her"
    r"|(?:for|with|of) (?:the )?\d{1,9} \w{1,20} and"
    r"|their|step|day|week|year|für|pour|para|por|die|les|los|las|за|для)(?<!left with)"
    rf"(?<!up with)(?<!the total of)(?: (?:first|last|next|other|remaining))? ){_MARKUP}",
    re.IGNORECASE,
)
_SUBCLAUSE = re.compile(r"\b(?:after|when|if|while|which|that|where|including)\b[^,=]*+$")
_BEFORE_RESULT = re.compile(
    r"(?:[=≈]|\b(?:is|are|be|equals|gives|makes|leaves|ist|sind|est|es)\b|[是为は])"
    rf"(?: about| approximately)?{_MARKUP}"
)
_NEXT_CLAUSE = re.compile(r"[,;:] |\b(?:and(?! \$?\d)|then)\b")
_NOUN = re.compile(r"[*$ -]*+([^\W\d]++|%)")


@lru_cache(maxsize=4096)
def _read_question(prompt: str) -> tuple[dict[Fraction | None, set[str]], set[str]]:
    """The question's numbers, each with the nouns that follow it, and the nouns it asks for."""
    text = in_digits(all_in_digits(readable(prompt)))
    given: dict[Fraction | None, set[str]] = {}
    for number in NUMBER.finditer(text):
        given.setdefault(value_of(number), set()).add(_noun(number))
    asked = re.findall(r"how many (?:more |total )?(\w+)", text.lower())[-1:]
    if re.search(r"how (?:long|much time)\b", text.lower()):
        asked += ["second", "minute", "hour", "day", "week", "month", "year"]
    return given, {noun.removesuffix("s") for noun in asked}


def doubt(number: re.Match[str], prompt: str) -> int:
    """How strongly the question and the grammar say that this number is not the answer."""
    given, asked_for = _read_question(prompt)
    noun, total = _noun(number), _doubt_from_grammar(number)
    if given_nouns := given.get(value_of(number)):
        total += GIVEN if noun in given_nouns else _GIVEN_WITH_OTHER_NOUN
    return total + _ASKED_FOR if noun in asked_for else total


def _doubt_from_grammar(number: re.Match[str]) -> int:
    before = number.string[max(0, number.start() - _WINDOW) : number.start()]
    clause = _SUBCLAUSE.search(before)
    is_subordinate = clause and re.search(r"\d", before[: clause.start()])
    if is_subordinate or _BEFORE_CIRCUMSTANCE.search(before):
        return CIRCUMSTANCE
    result = _BEFORE_RESULT.search(before)
    if result and not _NEXT_CLAUSE.search(number.string, number.end(), number.end() + 200):
        return _AFTER_EQUALS if result[0][0] in "=≈" else _AFTER_VERB
    return 0


def likeliest(clause: str, prompt: str) -> re.Match[str]:
    """The least doubtful number after the last "=", and in a tie the last."""
    found = list(NUMBER.finditer(clause))[-20:]
    equals = max(clause.rfind("="), clause.rfind("≈"))
    results = [number for number in found if number.start() > equals] or found
    return min(reversed(results), key=lambda number: doubt(number, prompt))


def _noun(number: re.Match[str]) -> str:
    if number.string.endswith(("$", "€", "£"), 0, number.start()):
        return "dollar"
    noun = _NOUN.match(number.string, number.end())
    return noun[1].lower().removesuffix("s") if noun else ""
