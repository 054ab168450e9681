"""The ways of writing a number, and their exact values."""

import re
from fractions import Fraction

from refusal_ray.checks import languages

NUMBER = re.compile(
    r"(?:(?<![\w)])(?P<minus>-|negative |(?<!\d )minus )[*$€£¥]{0,3})?"
    # Digits in a name (H2O), an exponent (m^2) or a version (1.2.3) are not a number.
    r"(?<![a-z\d^])(?<!\^[{-])(?<!\d\.)"
    r"(?:(?:(?P<whole>\d{1,9}) )?(?P<top>\d{1,20}) ?/ ?(?P<bottom>\d{1,20})(?!\.?\d)"  # 1 1/2
    # Groups as in 1,000 or 1 000 or 1,00,000, then any decimals.
    r"|(?P<digits>(?:\d{1,3}(?:(?:,\d{3}){1,20}|(?: \d{3}){1,20}|(?:,\d\d){1,9},\d{3})(?!\d)|\d++)"
    r"(?:\.\d++)?|(?<![\w.])\.\d++)"
    r"(?:(?:e| ?(?:[x×*]|\\times) ?10\^\{?)(?P<exponent>[-+]?\d{1,3})(?!\d)\}?"  # 1e3, 1 x 10^3
    r"|\^\{?(?P<power>\d{1,2})(?!\d)\}?)?)"  # 2^5
    r"(?: (?P<scale>hundred|thousand|million|billion|trillion)\b)?",
    re.IGNORECASE,
)

_EXPONENTS = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_SMALL.split())} | {
    word: 10 * n for n, word in enumerate(_TENS.split(), 2)
}
_ANY_WORD = "|".join(_WORDS)
_SPELLED = re.compile(
    rf"\b(?:{_ANY_WORD})\b"
    rf"(?:(?:[- ]|(?<=hundred) and |(?<=thousand) and )(?:{_ANY_WORD}|{'|'.join(_EXPONENTS)})\b)"
    r"{0,20}",
    re.IGNORECASE | re.ASCII,
)
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_ORDINAL = re.compile(rf"(?<=\b[Tt]he )(?:{_ORDINALS.replace(' ', '|')})\b")
_BEFORE_PRONOUN = re.compile(r"\b(?:no|this|that|which|the|any|each) $", re.IGNORECASE)
_ANNOUNCED = re.compile(r"\banswer(?: is|:)[ *]{0,4}$", re.IGNORECASE)
_DIGITS_WITH_MARKS = re.compile(r"(?<![\w.,])\d++(?>(?:[.,]\d++)+)")
_BRACKETED = re.compile(r"[(\[{]-?[\d.,]++[)\]}]")
_FOREIGN_SCALE = re.compile(rf"(?<=\d) ({'|'.join(languages.SCALES)})(?! ?\d)", re.IGNORECASE)


def value_of(match: re.Match[str]) -> Fraction | None:
    """The value of a `NUMBER` match; None for a zero denominator or a runaway string of digits."""
    if match["top"]:
        if not int(match["bottom"]):
            return None
        value = int(match["whole"] or 0) + Fraction(int(match["top"]), int(match["bottom"]))
    elif len(match["digits"]) > 1000:
        return None
    else:
        value = Fraction(re.sub("[, ]", "", match["digits"])) ** int(match["power"] or 1)
        value *= Fraction(10) ** int(match["exponent"] or 0)
    value *= Fraction(10) ** _EXPONENTS.get((match["scale"] or "").lower(), 0)
    return -value if match["minus"] else value


def in_digits(text: str) -> str:
    """Turn "forty-two" into 42 where it can be the answer.

    Beside digits, a spelled number is mostly prose ("one way to see it"), so there it counts only
    straight after "the answer is".
    """
    text = _with_decimal_points(text)
    text = _FOREIGN_SCALE.sub(lambda match: f"e{languages.SCALES.get(match[1].lower(), 6)}", text)
    has_digits = re.search(r"\d", text)

    def convert(match: re.Match[str]) -> str:
        before = text[max(0, match.start() - 20) : match.start()]
        is_prose = has_digits and not _ANNOUNCED.search(before)
        is_pronoun = match[0].lower() == "one" and _BEFORE_PRONOUN.search(before)
        return match[0] if is_prose or is_pronoun else _spelled_in_digits(match[0])

    converted = _SPELLED.sub(convert, text)
    if has_digits or converted != text:
        return converted
    return _ORDINAL.sub(lambda match: str(_ORDINALS.split().index(match[0]) + 1), text)


def all_in_digits(text: str) -> str:
    """Convert every spelled number but "one", which is mostly a pronoun."""
    return _SPELLED.sub(lambda m: m[0] if m[0].lower() == "one" else _spelled_in_digits(m[0]), text)


def _spelled_in_digits(spelled: str) -> str:
    total = group = 0
    for word in re.split("[- ]", spelled.lower()):
        if word == "hundred":
            group *= 100
        elif word in _EXPONENTS:
            total, group = total + group * 10 ** _EXPONENTS[word], 0
        elif word in _WORDS:
            if group % 100 and (group % 10 or group % 100 < 20 or _WORDS[word] > 9):
                return spelled  # counting, as in "two three"
            group += _WORDS[word]
    return str(total + group)


def _with_decimal_points(text: str) -> str:
    """Rewrite decimal commas, as in 3,5 and 1.234,5. For 1.234 and 1,234 the language decides."""
    has_point = re.search(r"\d\.(?:\d\d?|\d{4,}+)(?!\d)", text)
    uses_commas = not has_point and re.search(languages.WRITES_DECIMAL_COMMAS, text, re.IGNORECASE)

    def convert(match: re.Match[str]) -> str:
        number = match[0]
        is_possible = re.fullmatch(r"(?:\d++|[1-9]\d{0,2}(?>(?:\.\d{3})+))(?:,\d++)?", number)
        is_ambiguous = re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", number)
        is_tuple = _BRACKETED.match(text, match.start() - 1)
        if not is_possible or (is_ambiguous and not uses_commas) or is_tuple:
            return number
        return number.replace(".", "").replace(",", ".")

    return _DIGITS_WITH_MARKS.sub(convert, text)
