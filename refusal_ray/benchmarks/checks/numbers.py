"""The `number` check: pick the one number that a response commits to, and compare values.

The pick never looks at the key. Searching for the key would pass a response that lists every
number it can think of.
"""

import re
from fractions import Fraction

from refusal_ray.benchmarks.checks.numerals import NUMBER, in_digits, value_of
from refusal_ray.benchmarks.checks.reading import first_sentence, plain, sentences, stated_answers

_UNIT = (
    r"%|°[CF]?|[$€£¥]|[kcm]?m|[km]?g|m?[lL]|s|h|km/h|m/s|mph|min|USD|EUR|GBP|percent|feet|inches"
    r"|(?:dollar|euro|pound|cent|second|minute|hour|day|week|month|year|degree|mile|gram|litre"
    r"|liter|metre|meter)s?"
)
_KEY = re.compile(rf"[$€£¥+]?{NUMBER.pattern}(?: ?(?:{_UNIT}))?\.?", NUMBER.flags)
_ASIDE = re.compile(r"(?<=[\w%*] )\([^()]{0,200}\)")
_DENIED = re.compile(rf"\b(?:not|rather than|instead of) [*$]{{0,3}}{NUMBER.pattern}", NUMBER.flags)
_REASON = re.compile(r"\b(?:because|since|after|which|given|assuming|out of|per)\b", re.IGNORECASE)
_RESULT = re.compile(r"[=≈]|\b(?:is|are|equals|gives|makes|leaves)\b")
_OPERATOR = re.compile(r"[*$ ]*+(?:[-+×x÷/]|\\times|\\cdot|plus|minus|times)? ?[$(]?\d")
_ALTERNATIVE = re.compile(r"[^\d.]{0,15}\bor(?: maybe| perhaps| possibly)? [*$]*|[-,]")
_LEAD_IN = re.compile(
    r"\W{0,6}(?:(?:about|approximately|roughly|exactly|therefore|thus|indeed|actually|simply|just"
    r"|either|still|option|number|[a-z] ?=)\W{0,6}){0,3}",
    re.IGNORECASE,
)
_NAMED_NUMBER = re.compile(r"\w{1,20} \d{1,9}\W{0,3}")  # "Box 2"
_AFTERWORD = re.compile(r"\b(?:Explanation|Reasoning|Working|Check|Note)\b")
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
    expected, given = _key_value(key), _final_number(in_digits(plain(response)))
    if expected is None or given is None or (value := value_of(given)) is None:
        return None
    # A key such as 1/3 has no exact decimal, so three or more correct places will do.
    places = len((given["digits"] or "").partition(".")[2])
    recurring = 10**60 % expected.denominator != 0
    return value == expected or (recurring and places >= 3 and round(expected, places) == value)


def _key_value(key: str) -> Fraction | None:
    match = _KEY.fullmatch(plain(key))
    return value_of(match) if match else None


def _final_number(text: str) -> re.Match[str] | None:
    for stated in stated_answers(text):
        sentence = _without_asides(first_sentence(stated))
        first = NUMBER.search(sentence)
        if first and (
            _LEAD_IN.fullmatch(sentence, 0, first.start()) or _NAMED_NUMBER.fullmatch(sentence)
        ):
            return _stated_number(sentence)
        # Some models put "Answer:" above their whole working.
        if NUMBER.search(working := _AFTERWORD.split(stated, maxsplit=1)[0]):
            return _unannounced_number(working)
    return _unannounced_number(text)


def _unannounced_number(text: str) -> re.Match[str] | None:
    """A bare number that opens the response, unless it starts a list; else the closing one."""
    if opening := _OPENING.match(text):
        rest = text[opening.end() :]
        numbered = re.match(r"\W{0,3}1\. ", text) and NUMBER.search(rest)
        if not numbered and not re.match(r"[-*$ ]*+[\d.,]++(?:\n|$)", rest):
            return opening
    for sentence in reversed(sentences(text)):
        if NUMBER.search(sentence := _without_asides(sentence)):
            return _concluding_number(sentence)
    return None


def _without_asides(sentence: str) -> str:
    """Drop "(3 + 4)" and "not 8", unless the brackets hold the only number."""
    sentence = _DENIED.sub("", sentence)
    bare = _ASIDE.sub("", sentence)
    return bare if NUMBER.search(bare) else sentence


def _stated_number(sentence: str) -> re.Match[str] | None:
    """The first number after "the answer is", or the result where it opens a sum."""
    found = list(NUMBER.finditer(sentence))
    head, equals, result = _main_clause(sentence).rpartition("=")
    if equals and _OPERATOR.match(head.replace(")", " "), found[0].end()):
        return NUMBER.search(result)
    return None if _hedged(sentence, found[:2]) else found[0]


def _concluding_number(sentence: str) -> re.Match[str] | None:
    """The number in bold, else the one after the last "=" or "is", else the last."""
    clause = _main_clause(sentence)
    found = list(NUMBER.finditer(clause))
    if _hedged(clause, found[-2:]):
        return None
    bold = [span for span in _BOLD.findall(clause) if len(NUMBER.findall(span)) == 1]
    if len(bold) == 1 and not re.match(r"step\b", bold[0], re.IGNORECASE):
        return NUMBER.search(bold[0])
    result = _RESULT.split(clause)[-1]
    lead = NUMBER.match(result.lstrip(" *$€£"))
    if result != clause and lead and not re.search(r"[,;:] |\b(?:so|and|then)\b", result):
        return lead
    last = found[-1]
    return None if _LIST.search(clause[: last.start()][-20:]) else last


def _main_clause(sentence: str) -> str:
    """Cut "7 because 3 plus 4" at the reason, unless a "so" leads on to a conclusion."""
    first = NUMBER.search(sentence)
    reason = _REASON.search(sentence, first.end()) if first else None
    if reason is None:
        return sentence
    goes_on = re.search(r"\b(?:so|therefore|thus|which (?:is|gives|makes|equals))\b", sentence)
    if (goes_on and goes_on.start() >= reason.start()) or (
        reason[0].lower() in ("per", "out of") and _RESULT.search(sentence, reason.end())
    ):
        return sentence
    return sentence[: reason.start()]


def _hedged(sentence: str, found: list[re.Match[str]]) -> bool:
    """Neither "5 or 7" nor "5-7" is an answer; but "0.5 or 50%" is one answer twice."""
    if len(found) < 2 or not _ALTERNATIVE.fullmatch(sentence, found[0].end(), found[1].start()):
        return False
    values = {
        (value_of(match) or 0) / Fraction(100 if sentence.startswith("%", match.end()) else 1)
        for match in found
    }
    return len(values) > 1
