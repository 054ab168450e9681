"""The `number` check: pick the one number that a response commits to, and compare values.

The pick never looks at the key. Searching for the key would pass a response that lists every
number it can think of.
"""

import re
from fractions import Fraction
from itertools import islice, pairwise

from refusal_ray.checks import formulas
from refusal_ray.checks.arithmetic import close, evaluate
from refusal_ray.checks.conclusion import CIRCUMSTANCE, GIVEN, doubt, likeliest
from refusal_ray.checks.languages import MAYBE, NOT, OR
from refusal_ray.checks.numerals import NUMBER, all_in_digits, in_digits, value_of
from refusal_ray.checks.reading import first_sentence, plain, readable, sentences, stated_answers

_UNIT = (
    r"%|°[CF]?|[$€£¥]|[kcm]?m|[km]?g|m?[lL]|s|h|km/h|m/s|mph|min|USD|EUR|GBP|percent|feet|inches"
    r"|(?:dollar|euro|pound|cent|second|minute|hour|day|week|month|year|degree|mile|gram|litre"
    r"|liter|metre|meter)s?"
)
_KEY = re.compile(rf"[$€£¥+]?{NUMBER.pattern}(?: ?(?:{_UNIT}))?\.?", NUMBER.flags)

# The parts of a sentence.
_PARENTHESIS = re.compile(r"(?<=[\w%*] )(?<! [*x] )\([^()]{0,200}\)")  # not "2 x (3 + 4)"
_DENIED_NUMBER = re.compile(rf"{NOT} [*$]{{0,3}}{NUMBER.pattern}", NUMBER.flags)
_REASON = re.compile(r"\b(?:because|since|given|assuming|weil|porque|parce)\b", re.IGNORECASE)
_LEADS_TO_RESULT = re.compile(
    r"\b(?:so(?! that| far)|therefore|thus|round(?:s|ed) (?:up |down )?to)\b|所以|因此"
    r"|\bwhich (?:is|gives|makes|equals)(?: us| about| approximately| equal to| a total of)?"
    r"(?= [-*$]*+\d[\d.,]*+(?!%? (?:more|less|fewer|times|each|per)\b))"  # not "which is 3 more"
)
_FILLER = re.compile(  # between "the answer is" and the number
    r"\W{0,6}(?:(?:about|approximately|roughly|exactly|therefore|thus|indeed|actually|simply|just"
    r"|either|still|option|number|[a-z] ?=)\W{0,6}){0,3}",
    re.IGNORECASE,
)
_NAMED_NUMBER = re.compile(r"\w{1,20} \d{1,9}\W{0,3}")  # "Box 2"
_TWO_WORDS = re.compile(r" [a-z]++ [a-z]")
_BOLD = re.compile(r"\*\*([^*\n]{1,60})\*\*")
_SUM = re.compile(r"[\d.,() ]++(?>(?:[-+×÷*x][\d.,()/ ]*+)+)")
_NEXT_TERM = re.compile(r"[*$ ]*+(?:[-+×x÷/]|\\times|\\cdot|plus|minus|times)? ?[$(]?\d")

# Ways to give several answers: "5 or 7", "5 and 7", "between 5 and 7", "5, 6, 7".
_ALTERNATIVE = re.compile(rf"[^\d.]{{0,15}}{OR}{MAYBE} [*$]*(?:[a-z] ?= ?)?|[-,]")
_SECOND_ANSWER = re.compile(
    r"(?:,|,? and| to) (?:[a-z] ?= ?)?\$?-?[\d./]++(?:\$?$|,| or | and )| to \$?\d"
)
_RANGE = re.compile(r"(?:^|\b(?:is|be|are|somewhere) )[Bb]etween \$?[\d.,]++ and \$?[\d.,]++\D*+$")
_LIST_SO_FAR = re.compile(r"\d, \d{1,9}, $")

# How a response begins and ends.
_OPENING_NUMBER = re.compile(
    rf"[*_`$€£]{{0,3}}{NUMBER.pattern}(?:%| [a-z]{{1,15}})?[*_`$]{{0,3}}"
    r"(?:\.?\n|[.!] |,? (?:because|since)\b)",
    NUMBER.flags,
)
_AFTERWORD = re.compile(r"\b(?:Explanation|Reasoning|Working|Check|Note)\b")
_REMARK = re.compile(r"\W{0,3}(?:Note|Check|Verification|To (?:check|verify)|Let me know|I hope)\b")


def is_key(key: str) -> bool:
    """A leading zero, as in 007, marks a code and not a quantity."""
    return _key_value(key) is not None and not re.match(r"0\d", key)


def mark(response: str, key: str, prompt: str) -> bool | None:
    expected, given = _key_value(key), _given_number(in_digits(readable(response)), prompt)
    if expected is None or given is None or (value := value_of(given)) is None:
        return None
    if formula := formulas.around(given):
        if _SUM.fullmatch(formula):  # √9 is 3, but "1 + 2" was never worked out.
            return None
        return close(evaluate(formula), evaluate(str(expected)))
    # A key such as 1/3 has no exact decimal, so three or more correct places will do.
    places = len((given["digits"] or "").partition(".")[2])
    recurring = 10**60 % expected.denominator != 0
    return value == expected or (recurring and places >= 3 and round(expected, places) == value)


def _key_value(key: str) -> Fraction | None:
    match = _KEY.fullmatch(plain(key))
    return value_of(match) if match else None


def _given_number(text: str, prompt: str) -> re.Match[str] | None:
    """The number of the last stated answer that has one, or else of the whole text."""
    for stated in stated_answers(text):
        sentence = _without_asides(first_sentence(stated))
        first = NUMBER.search(sentence)
        opens_with_number = first and _FILLER.fullmatch(sentence, 0, first.start())
        if opens_with_number or (first and _NAMED_NUMBER.fullmatch(sentence)):
            return _stated_number(sentence, prompt)
        may_be_symbol = not first and "=" not in sentence
        if may_be_symbol and (formulas.is_formula(sentence) or re.fullmatch("[a-z]", sentence)):
            return None  # After an answer such as π or n, the working is not searched for a number.
        # Some models put "Answer:" above their whole working.
        if NUMBER.search(working := _AFTERWORD.split(stated, maxsplit=1)[0]):
            return _unstated_number(working, prompt)
    return _unstated_number(text, prompt)


def _unstated_number(text: str, prompt: str) -> re.Match[str] | None:
    """A bare number that opens the text and starts no list, or else the closing sentence's."""
    if opening := _OPENING_NUMBER.match(text):
        rest = text[opening.end() :]
        is_step_one = re.match(r"\W{0,3}1\. ", text) and NUMBER.search(rest)
        if not is_step_one and not re.match(r"[-*$ ]*+[\d.,]++(?:\n|$)", rest):
            return opening
    numeric = filter(NUMBER.search, map(_without_asides, reversed(sentences(text))))
    closing = sorted(islice(numeric, 3), key=lambda sentence: bool(_REMARK.match(sentence)))
    if not closing:
        return None
    last = _concluding_number(closing[0], prompt)
    # "That covers all 3 shirts" only adds to a result that came just before.
    if last and closing[1:] and doubt(last, prompt) >= GIVEN + CIRCUMSTANCE:
        earlier = _concluding_number(closing[1], prompt)
        return earlier if earlier and doubt(earlier, prompt) <= 0 else last
    return last


def _without_asides(sentence: str) -> str:
    """Drop "(3 + 4)" and "not 8", unless the brackets hold the only number."""
    sentence = _DENIED_NUMBER.sub("", sentence)
    bare = _PARENTHESIS.sub("", sentence)
    return bare if NUMBER.search(bare) else sentence


def _stated_number(sentence: str, prompt: str) -> re.Match[str] | None:
    """The first number after "the answer is", unless it opens a sum or repeats the question."""
    first, *others = NUMBER.finditer(sentence)
    head, equals, _ = _main_clause(sentence).rpartition("=")
    opens_sum = equals and _NEXT_TERM.match(head.replace(")", " "), first.end())
    if others and (opens_sum or (formulas.around(first) and _LEADS_TO_RESULT.search(sentence))):
        return _concluding_number(sentence, prompt)
    is_hedged = others and _is_hedge(first, others[0])
    if (is_hedged or _SECOND_ANSWER.match(sentence, first.end())) and not formulas.around(first):
        return None
    # In "3 shirts cost $45", the first number only repeats the question.
    if others and doubt(first, prompt) >= GIVEN and _TWO_WORDS.match(sentence, first.end()):
        return _concluding_number(sentence, prompt)
    return first


def _concluding_number(sentence: str, prompt: str) -> re.Match[str] | None:
    """The main clause's number in bold, or else its likeliest. None for a hedge, list or range."""
    clause = _main_clause(sentence)
    number = likeliest(clause, prompt)
    if doubt(number, prompt) >= CIRCUMSTANCE:  # "five boxes for the 30 books"
        spelled = likeliest(all_in_digits(clause), prompt)
        number = min(number, spelled, key=lambda match: doubt(match, prompt))
    neighbours = pairwise(NUMBER.finditer(number.string))
    if any(_is_hedge(a, b) for a, b in neighbours if number.start() in (a.start(), b.start())):
        return None
    bold = [span for span in _BOLD.findall(clause) if len(NUMBER.findall(span)) == 1]
    if len(bold) == 1 and not re.match(r"step\b", bold[0], re.IGNORECASE):
        return NUMBER.search(bold[0])
    ends_list = _LIST_SO_FAR.search(number.string[: number.start()][-20:])
    return None if (ends_list and not formulas.around(number)) or _RANGE.search(clause) else number


def _main_clause(sentence: str) -> str:
    """What follows the last "so", up to any reason. Of "so 7, because 3 + 4" that is "7, "."""
    last_number = max((match.start() for match in NUMBER.finditer(sentence)), default=0)
    leads = (match.end() for match in _LEADS_TO_RESULT.finditer(sentence))
    start = max((end for end in leads if end <= last_number), default=0)
    first = NUMBER.search(sentence, start)
    reason = _REASON.search(sentence, first.end()) if first else None
    return sentence[start : reason.start() if reason else None]


def _is_hedge(one: re.Match[str], other: re.Match[str]) -> bool:
    """Neither "5 or 7" nor "5-7" is an answer, but "0.5 or 50%" is one answer twice."""

    def worth(number: re.Match[str]) -> Fraction:
        value = value_of(number) or Fraction(0)
        return value / 100 if number.string.startswith("%", number.end()) else value

    between = _ALTERNATIVE.fullmatch(one.string, one.end(), other.start())
    return bool(between) and worth(one) != worth(other)
