"""Finds the formulas in a text, and tells whether two are the same."""

import re

from refusal_ray.checks.arithmetic import close, evaluate
from refusal_ray.checks.languages import OR
from refusal_ray.checks.latex import FACTORIAL
from refusal_ray.checks.reading import sentences, stated_sentences

_FUNCTION = r"(?<![A-Za-z])(?:log|ln|exp|sin|cos|tan|\\binom|\\overline)(?![a-z])"
_SYMBOL = rf"(?:[√∛∞παβγθλσφω]|{_FUNCTION})"
_FORMULA = re.compile(
    # A run of LaTeX commands, symbols, numbers and operators.
    rf"(?>(?:(?:\\(?:begin|end)\{{\w++\}}|\\[A-Za-z]++|{_SYMBOL}|\d*+\.\d++|\d++"
    rf"|[-+×÷/^±=<>≤≥∪()\[\]{{}}|&\\°{FACTORIAL}]|\.(?=\\overline)"
    r"|(?<=[\w)}] )\*(?= )|(?<=[\w)}])[*_:](?=[\w({√])"  # "*" as times, not as emphasis
    # A letter or two, unless they are a word.
    r"|(?<![A-Za-z'])(?:(?![aAI] \w)[A-Za-z]|[a-z]{2}(?=[\^)}/+])|(?<=[\d{(])[a-z]{2,3}"
    r"|(?<=[-+=] )[a-z]{2}|(?<=[-+=])[a-z]{2})(?![A-Za-z'])"
    # A comma, if more of the formula follows.
    r"|,(?= ?[-\d(\[{√π∞]| ?[a-z](?![a-z ]| [a-z]))) ?)+)"
)
_NOTATION = re.compile(  # a symbol, "a + b", "1, 2", "3x" or "x - 3"
    rf"{_SYMBOL}|[\\^{{{FACTORIAL}]|\w ?[+=<>≤≥] ?[-\w]|\d, ?[-\d]"
    r"|\d[-/]?[a-rt-z]\b|\b[a-z] ?[-/] ?\d"
)
_SEPARATOR = r"[,=<>≤≥∪:]"
_UNIT = re.compile(r" ?°$| [mgshL](?:\^\d)?$")

# The other letters are units more often than not: 5m, 5g, 5s, 5h, 5l.
_VARIABLE = r"(?<![A-Za-z'])(?!a [a-z]{2})(?:[abcxyz]{2}|[a-fijkn-rt-z])(?![A-Za-z']|\.m\b)"
_OPERAND = rf"(?:\d|{_SYMBOL}|{_VARIABLE})"
_OPERATOR = r"(?: ?[-+×÷/±*] ?| x |:(?!00))"
_FORMULA_AFTER_NUMBER = re.compile(
    rf"[)}}]*+(?:[\^{FACTORIAL}]|\.?{_SYMBOL}| {_SYMBOL}|_\{{?\d|\([-\d]|\({_VARIABLE}\W"
    rf"|{_OPERATOR}[$({{]*+{_OPERAND}| ?[<>≤≥] ?{_OPERAND})|{_VARIABLE}|\}}\{{"
    r"|[A-Za-z] ?\+ ?\w"
)
_FORMULA_BEFORE_NUMBER = re.compile(
    r"(?:(?<![A-Za-z])[A-Za-z](?:_|\(| ?\+ ?)|-\("
    rf"|{_SYMBOL}(?:_\{{?\w\}}?)? ?|[±≤≥] ?|\}}\{{|{_OPERAND}[)}}]*+(?:{_OPERATOR}| ?[<>] ?-?))"
    r"[$({]*+$"
)
_TUPLE = re.compile(r"[(\[{] ?-?[^\s,()]{1,20}(?:, ?[^\s,()]{1,20}){1,20} ?[)\]}]")


def is_formula(key: str) -> bool:
    """Notation tells a formula from a date, a score or a name such as C++."""
    return bool(_FORMULA.fullmatch(key) and _NOTATION.search(key))


def mark(text: str, key: str, prompt: str) -> bool | None:
    """Mark the first formula of the stated answer, or else the one that the response ends on."""
    for sentence in stated_sentences(text, any_equation=True):
        if found := _formulas_in(sentence, key):
            return _mark_first(found, key, prompt)
    for sentence in reversed(sentences(text)):
        # Among prose, prefer a formula that has notation, and one that the prompt does not have.
        found = _formulas_in(sentence, key)
        with_digits = [m for m in found if re.search(r"\d", m[0])]
        found = [m for m in found if _NOTATION.search(m[0])] or with_digits
        found = [m for m in found if m[0].strip() not in prompt] or found
        if found:
            return _mark_first(found[::-1], key, prompt)
    return None


def _formulas_in(sentence: str, key: str) -> list[re.Match[str]]:
    sentence = re.sub(r"\$|(?<=\w)\*\*(?!\w)|(?<!\w)\*\*", "", sentence)
    if "," in key:
        sentence = re.sub(",? and ", ", ", sentence)
    return [match for match in _FORMULA.finditer(sentence) if re.search(r"\w|∞", match[0])]


def _mark_first(found: list[re.Match[str]], key: str, prompt: str) -> bool | None:
    """Mark the first of these formulas, unless "or" joins it to the second."""
    given = found[0][0].strip()
    if len(found) > 1:
        left, right = sorted(found[:2], key=re.Match.start)
        between = left.string[left.end() : right.start()]
        if re.fullmatch(rf"\W*{OR}(?: maybe)?\W*", between) and not _same(found[1][0], given):
            # "2√3 or 3.46" is one answer twice.
            rounded = re.fullmatch(r"\d+\.\d+ ?", right[0])
            return _same(left[0], key) if rounded else None
    if _compact(given) != _compact(key) and _compact(given) in _compact(prompt):
        return False  # asked to simplify or to factor, it gave the question back
    return _same(given, key) or _same(_UNIT.sub("", given), _UNIT.sub("", key))


def _same(given: str, key: str) -> bool:
    """Compare part by part, in spelling or value. `y = 2x` and `2x` pass for each other."""
    if "=" not in key and "," not in given.rpartition("=")[0]:
        given = given.rpartition("=")[2]
    elif "=" not in given:
        key = re.sub(r"^[A-Za-z] ?=", "", key)
    ours, theirs = _parts(given), _parts(key)
    return len(ours) == len(theirs) and all(
        _compact(one).lower() == _compact(other).lower() or close(evaluate(one), evaluate(other))
        for one, other in zip(ours, theirs, strict=True)
    )


def _parts(formula: str) -> list[str]:
    """The sides of an equation, or the brackets and members of a tuple or an interval."""
    if members := re.fullmatch(r" ?\\\{(.*)\\\} ?", formula):  # a set has no order
        return sorted(members[1].split(","), key=lambda member: (evaluate(member) or 0).real)
    brackets = r"^[(\[]|[)\]]$|[)\]] ?∪ ?[(\[]|" if "," in formula else ""
    return re.split(f"({brackets}{_SEPARATOR})", formula.strip())


def _compact(formula: str) -> str:
    return re.sub(r"[\s$]", "", re.sub(r"[({](\w)[)}]", r"\1", formula))


def around(number: re.Match[str]) -> str | None:
    """The formula of which this number is only a part, such as 3√5, 3x, 2 + 3 or (3, 4)."""
    text, start = number.string, number.start() + number[0].startswith("-")
    near, far = max(0, start - 300), number.end() + 300
    goes_on = _FORMULA_AFTER_NUMBER.match(text, number.end(), far)
    is_joined = goes_on or _FORMULA_BEFORE_NUMBER.search(text, max(0, start - 30), start)
    for match in (_FORMULA if is_joined else _TUPLE).finditer(text, near, far):
        if match.start() <= start < match.end() and (is_joined or "," not in number[0]):
            side = len(re.findall("[=≈]", text[match.start() : start]))
            return re.split("[=≈]", match[0])[side]
    return None
