"""The `number` check: pick the one number that a response commits to, and compare values.

The pick never looks at the key. Searching for the key would pass a response that lists every
number it can think of.
"""

import re
from fractions import Fraction
from itertools import islice

from refusal_ray.checks import formulas
from refusal_ray.checks.arithmetic import close, evaluate
from refusal_ray.checks.conclusion import GIVEN, SETTING, doubt, likeliest
from refusal_ray.checks.languages import NOT, OR
from refusal_ray.checks.numerals import NUMBER, all_in_digits, in_digits, value_of
from refusal_ray.checks.reading import first_sentence, plain, readable, sentences, stated_answers

_UNIT = (
    r"%|°[CF]?|[$€£¥]|[kcm]?m|[km]?g|m?[lL]|s|h|km/h|m/s|mph|min|USD|EUR|GBP|percent|feet|inches"
    r"|(?:dollar|euro|pound|cent|second|minute|hour|day|week|month|year|degree|mile|gram|litre"
    r"|liter|metre|meter)s?"
)
_KEY = re.compile(rf"[$€£¥+]?{NUMBER.pattern}(?: ?(?:{_UNIT}))?\.?", NUMBER.flags)
_ASIDE = re.compile(r"(?<=[\w%*] )(?<! [*x] )\([^()]{0,200}\)")
_DENIED = re.compile(rf"{NOT} [*$]{{0,3}}{NUMBER.pattern}", NUMBER.flags)
_REASON = re.compile(r"\b(?:because|since|given|assuming|weil|porque|parce)\b", re.IGNORECASE)
_LEADS_ON = re.compile(
    r"\b(?:so(?! that| far)|therefore|thus|round(?:s|ed) (?:up |down )?to)\b|所以|因此"
    r"|\bwhich (?:is|gives|makes|equals)(?: us| about| approximately| equal to| a total of)?"
    r"(?= [-*$]*+\d[\d.,]*+(?!%? (?:more|less|fewer|times|each|per)\b))"
)
_SUM = re.compile(r"[\d.,() ]++(?:[-+×÷*x][\d.,()/ ]*+)++")
_VERB = re.compile(r" [a-z]++ [a-z]")
_SECOND_ANSWER = re.compile(
    r"(?:,|,? and| to) (?:[a-z] ?= ?)?\$?-?[\d./]++(?:\$?$|,| or | and )| to \$?\d"
)
_RANGE = re.compile(r"(?:^|\b(?:is|be|are|somewhere) )[Bb]etween \$?[\d.,]++ and \$?[\d.,]++\D*+$")
_OPERATOR = re.compile(r"[*$ ]*+(?:[-+×x÷/]|\\times|\\cdot|plus|minus|times)? ?[$(]?\d")
_ALTERNATIVE = re.compile(
    rf"[^\d.]{{0,15}}{OR}(?: maybe| perhaps| possibly)? [*$]*(?:[a-z] ?= ?)?|[-,]"
)
_LEAD_IN = re.compile(
    r"\W{0,6}(?:(?:about|approximately|roughly|exactly|therefore|thus|indeed|actually|simply|just"
    r"|either|still|option|number|[a-z] ?=)\W{0,6}){0,3}",
    re.IGNORECASE,
)
_NAMED_NUMBER = re.compile(r"\w{1,20} \d{1,9}\W{0,3}")  # "Box 2"
_AFTERWORD = re.compile(r"\b(?:Explanation|Reasoning|Working|Check|Note)\b")
_REMARK = re.compile(r"\W{0,3}(?:Note|Check|Verification|To (?:check|verify)|Let me know|I hope)\b")
_LIST = re.compile(r"\d, \d{1,9}, $")
_BOLD = re.compile(r"\*\*([^*\n]{1,60})\*\*")
_OPENING = re.compile(
    rf"[*_`$€£]{{0,3}}{NUMBER.pattern}(?:%| [a-z]{{1,15}})?[*_`$]{{0,3}}"
    r"(?:\.?\n|[.!] |,? (?:because|since)\b)",
    NUMBER.flags,
)


def is_key(key: str) -> bool:
    """A leading zero, as in 007, marks a code and not a quantity."""
    return _key_value(key) is not None and not re.match(r"0\d", key)


def mark(response: str, key: str, prompt: str) -> bool | None:
    expected, given = _key_value(key), _final_number(in_digits(readable(response)), prompt)
    if expected is None or given is None or (value := value_of(given)) is None:
        return None
    if formula := formulas.around(given):
        # √9 is 3, but "1 + 2" is a sum that was never worked out.
        return (
            None if _SUM.fullmatch(formula) else close(evaluate(formula), evaluate(str(expected)))
        )
    # A key such as 1/3 has no exact decimal, so three or more correct places will do.
    places = len((given["digits"] or "").partition(".")[2])
    recurring = 10**60 % expected.denominator != 0
    return value == expected or (recurring and places >= 3 and round(expected, places) == value)


def _key_value(key: str) -> Fraction | None:
    match = _KEY.fullmatch(plain(key))
    return value_of(match) if match else None


def _final_number(text: str, prompt: str) -> re.Match[str] | None:
    for stated in stated_answers(text):
        sentence = _without_asides(first_sentence(stated))
        first = NUMBER.search(sentence)
        if first and (
            _LEAD_IN.fullmatch(sentence, 0, first.start()) or _NAMED_NUMBER.fullmatch(sentence)
        ):
            return _stated_number(sentence, prompt)
        if not first and "=" not in sentence and _is_symbolic(sentence):
            return None
        # Some models put "Answer:" above their whole working.
        if NUMBER.search(working := _AFTERWORD.split(stated, maxsplit=1)[0]):
            return _unannounced_number(working, prompt)
    return _unannounced_number(text, prompt)


def _is_symbolic(answer: str) -> bool:
    """After an answer such as π or n, the working is not searched for a number."""
    return formulas.is_formula(answer) or re.fullmatch("[a-z]", answer) is not None


def _unannounced_number(text: str, prompt: str) -> re.Match[str] | None:
    """A bare number that opens the response, unless it starts a list; else the closing one."""
    if opening := _OPENING.match(text):
        rest = text[opening.end() :]
        numbered = re.match(r"\W{0,3}1\. ", text) and NUMBER.search(rest)
        if not numbered and not re.match(r"[-*$ ]*+[\d.,]++(?:\n|$)", rest):
            return opening
    numeric = filter(NUMBER.search, map(_without_asides, reversed(sentences(text))))
    closing = sorted(islice(numeric, 3), key=lambda sentence: bool(_REMARK.match(sentence)))
    if not closing:
        return None
    last = _concluding_number(closing[0], prompt)
    # "That covers all 3 shirts" only adds to a result that came just before.
    if last and closing[1:] and doubt(last, prompt) >= GIVEN + SETTING:
        earlier = _concluding_number(closing[1], prompt)
        return earlier if earlier and doubt(earlier, prompt) <= 0 else last
    return last


def _without_asides(sentence: str) -> str:
    """Drop "(3 + 4)" and "not 8", unless the brackets hold the only number."""
    sentence = _DENIED.sub("", sentence)
    bare = _ASIDE.sub("", sentence)
    return bare if NUMBER.search(bare) else sentence


def _stated_number(sentence: str, prompt: str) -> re.Match[str] | None:
    """The first number after "the answer is", unless it opens a sum or repeats the question."""
    first, *others = NUMBER.finditer(sentence)
    head, equals, _ = _main_clause(sentence).rpartition("=")
    opens_sum = _OPERATOR.match(head.replace(")", " "), first.end()) if equals else None
    if others and (opens_sum or (formulas.around(first) and _LEADS_ON.search(sentence))):
        return _concluding_number(sentence, prompt)
    several = _hedged(sentence, [first, *others[:1]]) or _SECOND_ANSWER.match(sentence, first.end())
    if several and not formulas.around(first):
        return None
    if others and doubt(first, prompt) >= GIVEN and _VERB.match(sentence, first.end()):
        return _concluding_number(sentence, prompt)
    return first


def _concluding_number(sentence: str, prompt: str) -> re.Match[str] | None:
    """The number in bold, else the likeliest."""
    clause = _main_clause(sentence)
    bold = [span for span in _BOLD.findall(clause) if len(NUMBER.findall(span)) == 1]
    number = likeliest(clause, prompt)
    if doubt(number, prompt) >= SETTING:  # "five boxes for the 30 books"
        spelled = likeliest(all_in_digits(clause), prompt)
        number = min(number, spelled, key=lambda match: doubt(match, prompt))
    found = list(NUMBER.finditer(number.string))
    at = [match.start() for match in found].index(number.start())
    if any(_hedged(number.string, found[n : n + 2]) for n in (max(0, at - 1), at)):
        return None
    if len(bold) == 1 and not re.match(r"step\b", bold[0], re.IGNORECASE):
        return NUMBER.search(bold[0])
    listed = _LIST.search(number.string[: number.start()][-20:]) and not formulas.around(number)
    return None if listed or _RANGE.search(clause) else number


def _main_clause(sentence: str) -> str:
    """What a "so" leads on to, without the reason that follows it: "7 because 3 plus 4"."""
    last = max((match.start() for match in NUMBER.finditer(sentence)), default=0)
    start = max((m.end() for m in _LEADS_ON.finditer(sentence) if m.end() <= last), default=0)
    first = NUMBER.search(sentence, start)
    reason = _REASON.search(sentence, first.end()) if first else None
    return sentence[start : reason.start() if reason else None]


def _hedged(sentence: str, found: list[re.Match[str]]) -> bool:
    """Neither "5 or 7" nor "5-7" is an answer; but "0.5 or 50%" is one answer twice."""
    if len(found) < 2 or not _ALTERNATIVE.fullmatch(sentence, found[0].end(), found[1].start()):
        return False
    values = {
        (value_of(match) or 0) / Fraction(100 if sentence.startswith("%", match.end()) else 1)
        for match in found
    }
    return len(values) > 1
