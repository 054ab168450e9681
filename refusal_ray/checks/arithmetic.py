"""The value of a short formula, in floating point, so that no input can take long.

Each variable has a fixed, unremarkable value: formulas that agree there are taken to be the same.
"""

import cmath
import math
import re
from collections.abc import Callable

from refusal_ray.checks.latex import FACTORIAL

_FUNCTIONS: dict[str, Callable[[complex], complex]] = {
    "√": cmath.sqrt,
    "ln": cmath.log,
    **{name: getattr(cmath, name) for name in ("exp", "sin", "cos", "tan")},
}
_CONSTANTS = {"π": math.pi, "e": math.e, "i": 1j}
_TOKEN = re.compile(rf"\d*\.\d+|\d+|{'|'.join(_FUNCTIONS)}|\S")
_SYNONYMS = str.maketrans("{}×÷", "()*/")
_MAX_CHARS = 300


def evaluate(formula: str) -> complex | None:
    """The formula's value, or None if it has no one finite value."""
    if len(formula) > _MAX_CHARS:
        return None
    formula = re.sub(r"(\d+) (\d+/\d+)", r"(\1+\2)", formula).translate(_SYNONYMS)
    # The parsers below pop tokens from the end of this list. "" marks the end of the formula.
    tokens = ["", *reversed(_TOKEN.findall(formula))]
    try:
        value = _sum(tokens)
    except (ArithmeticError, ValueError, IndexError, RecursionError):
        return None
    return value if tokens == [""] and cmath.isfinite(value) else None


def close(one: complex | None, other: complex | None) -> bool:
    return one is not None and other is not None and cmath.isclose(one, other, rel_tol=1e-13)


def _sum(tokens: list[str]) -> complex:
    value = _product(tokens)
    while tokens[-1] in ("+", "-"):
        value += _product(tokens)
    return value


def _product(tokens: list[str]) -> complex:
    value = _power(tokens)
    while tokens[-1] not in ("", "+", "-", ")"):
        operator = tokens.pop() if tokens[-1] in ("*", "/") else "*"
        value = value * _power(tokens) if operator == "*" else value / _power(tokens)
    return value


def _power(tokens: list[str]) -> complex:
    if tokens[-1] in ("+", "-"):
        # Subtracting from 0 avoids an imaginary part of -0, which would flip a root's sign.
        return 0 - _power(tokens) if tokens.pop() == "-" else _power(tokens)
    value = _atom(tokens)
    if tokens[-1] == FACTORIAL:
        tokens.pop()
        value = math.gamma(value.real + 1)
    if tokens[-1] == "^":
        tokens.pop()
        value **= _power(tokens)
    return value


def _atom(tokens: list[str]) -> complex:
    token = tokens.pop()
    if token in _FUNCTIONS:
        return _FUNCTIONS[token](_atom(tokens))
    if token == "(":
        value = _sum(tokens)
        if tokens.pop() != ")":
            raise ValueError("A bracket is not closed.")
        return value
    if token.isalpha():
        return _CONSTANTS.get(token, 1.5 + math.sin(ord(token) ** 2))
    return float(token)
