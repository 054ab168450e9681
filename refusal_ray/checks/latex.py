"""Writes the LaTeX and ASCII spellings of mathematics in one way. Braces stay as brackets."""

import re

FACTORIAL = "¡"
"""Stands for a "!" that cannot be the end of a sentence."""

INSIDE_BRACES = r"[^{}]*+"
"""Matches text whose braces are balanced, up to eight deep."""
for _ in range(8):
    INSIDE_BRACES = rf"(?>(?:[^{{}}]|\{{{INSIDE_BRACES}\}})*)"

_SYMBOLS = {
    **{"pi": "π", "theta": "θ", "alpha": "α", "beta": "β", "gamma": "γ", "lambda": "λ"},
    **{"omega": "ω", "phi": "φ", "sigma": "σ", "infty": "∞"},
    **{"times": "×", "cdot": "×", "div": "÷", "pm": "±", "sqrt": "√", "cup": "∪"},
    **{"approx": "≈", "le": "≤", "leq": "≤", "ge": "≥", "geq": "≥", "lt": "<", "gt": ">"},
    **{name: name for name in ("log", "ln", "exp", "sin", "cos", "tan")},
    **{"dfrac": r"\frac", "tfrac": r"\frac", "dbinom": r"\binom", "mbox": r"\text"},
    **{"quad": " ", "qquad": " ", "displaystyle": "", "left": "", "right": ""},
}
_SPELLINGS = [
    (r"\^\{?\\circ\}?", "°"),
    (r"\^\{(?:\\text\{)?(st|nd|rd|th)\}?\}", r"\1"),  # 5^{th}
    (r"(?<![A-Za-z])sqrt(?= ?[(\d])|(?:\bsquare root of|(?<=\d )root) (?=\d)", "√"),
    (r"(?<=\d) squared\b", "^2"),
    (r"(?<=\d) ?pi\b|(?<=\d\*)pi\b|\bpi(?= ?[/^])", "π"),
    (r"(?<=[\w)])\*\*(?=\d)", "^"),
    (r"(?<=[\d)]) ?[·⋅] ?", "×"),
    (r"<=", "≤"),
    (r"(?<![a-z]{2})>=", "≥"),
    (r"(?<=\d)\{,\}(?!\d{3}(?!\d))", ","),  # a decimal comma
    (r"(?<=[\dn)])!(?=[}$/×]|\\[)\]]| ?[=+×/] ?\d)", FACTORIAL),
    (rf"√\[(\d)\]\{{({INSIDE_BRACES})\}}", r"{{\2}^{1/\1}}"),  # a cube root
    (r"(?<=\d) (?=[xyzn][}^$])", ""),  # "3 x^2"
]
_ARGUMENT = rf" ?(\{{{INSIDE_BRACES}\}}|\w)"
_FRACTION = re.compile(rf"\\frac{_ARGUMENT}{_ARGUMENT}")


def in_symbols(text: str) -> str:
    text = re.sub(r"\\([a-z]++)", lambda match: _SYMBOLS.get(match[1], match[0]), text)
    for pattern, symbol in _SPELLINGS:
        text = re.sub(pattern, symbol, text)
    for _ in range(3):  # fractions within fractions
        text = _FRACTION.sub(_fraction, text)
    return text


def _fraction(match: re.Match[str]) -> str:
    """Write a division, except for whole numbers, whose fraction may be part of a mixed number."""
    top, bottom = match[1].strip("{ }"), match[2].strip("{ }")
    if top.removeprefix("-").isdecimal() and bottom.isdecimal():
        return rf"\frac{{{top}}}{{{bottom}}}"
    return f"{{{match[1]}/{match[2]}}}"
