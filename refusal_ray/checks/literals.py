"""The `python` check: the stated answer is the key's Python literal. Nothing is run."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator

from refusal_ray.checks.latex import INSIDE_BRACES

_LONGEST = 10_000
_NO_VALUE = object()

# What `readable` does to prose would change a string, so these read the response as it is.
_STATED = re.compile(
    r"(?:\banswer[*_]{0,3} ?(?:(?:is ?)?:|(?P<prose>is)\b)(?! ?<Python literal>)"
    r"|<answer>|\[answer\]|^[#* ]{0,8}(?:final )?answer[* ]*+$)[\s:*]*+|(?=\\boxed\{)",
    re.IGNORECASE | re.MULTILINE,
)
_RETURNS = re.compile(
    r"\b(?:returns?|(?:output|result|value)(?: of [^\n]{1,300}?)? (?:is|will be))\b"
    r"(?: the \w++)?[\s:*]*+",
    re.IGNORECASE,
)
_FENCE = re.compile(r"```(?:\w*+\n)?(.*?)(?:```|\Z)", re.DOTALL)
_BOX = re.compile(rf"(?:\$++|\\[(\[])?\s*+\\boxed\{{({INSIDE_BRACES})\}}")
_LATEX = re.compile(r"\\text(?:tt)?\{([^{}]*+)\}|\\([{}_])")
_CALL = re.compile(r"(?:assert )?\w++\(.{0,300}?\)`? ?(?:==?|->|returns) ?[`*]*+")  # "f(9) == "
_STRING = r"""b?(?:'(?>(?:[^'\\\n]|\\.)*)'|"(?>(?:[^"\\\n]|\\.)*)"|‘[^’\n]*+’|“[^”\n]*+”)"""
_MATH = re.compile(rf"(?:\$++|\\[(\[])((?>{_STRING}|.)+?)(?:\$++|\\[)\]])(?! or\b)")
_TOKEN = re.compile(rf"{_STRING}|[\[\](){{}}]|set\(\)|[-\w]++(?:\.\d[-\w]*+)?|(?s:.)")
_OPERAND = r"""`?(?:[\d'"\[({]|True|False)"""
_EXPRESSION_GOES_ON = re.compile(  # "[1][0]", "'a'.upper()", "3 or 4", "None of the", "1 + 2"
    rf"[\w\[(]|\.\w|[`*]*+,? \(?(?:or|if)\b| of the\b| (?:[+*/%]|\*\*|//) ?\w|\*\*\d"
    rf"|`? ?(?:[-+*/%,]|==?|and|//) ?{_OPERAND}"
)
_COUNTS_THINGS = re.compile(r" (?!(?:because|since|as|which|for|when|is)\b)[a-z]")  # "3 items"
_DEPTH = {"[": 1, "(": 1, "{": 1, "]": -1, ")": -1, "}": -1}
_QUOTES = str.maketrans("‘’“”", "''\"\"")
_JSON_WORDS = {"true": "True", "false": "False", "null": "None"}


def is_key(key: str) -> bool:
    return _value(key) is not _NO_VALUE


def mark(response: str, key: str, prompt: str) -> bool | None:
    wanted = _value(key)
    for found in reversed(list(_STATED.finditer(response))[-20:]):
        text = _unwrapped(response[found.end() :][:_LONGEST])
        line = _first_line(text)
        if (marked := _mark_first_literal([text, *_unstated_answers(line)], wanted)) is not None:
            return marked
        # A string without its quotes is a style of writing.
        if line and line == wanted:
            return True
        if not found["prose"]:  # "The answer is correct" takes nothing back.
            return False if isinstance(wanted, str) and line.isalnum() else None
    return _mark_first_literal(_unstated_answers(response.strip()[-_LONGEST:]), wanted)


def _mark_first_literal(texts: Iterable[str], wanted: object) -> bool | None:
    for text in map(_unwrapped, texts):
        for spelling in (_first_line(text), _opening_literal(text)):
            for respelled in (spelling, _JSON_WORDS.get(spelling) or spelling.translate(_QUOTES)):
                if (value := _value(respelled)) is not _NO_VALUE:
                    return _typed(value) == _typed(wanted)
    return None


def _first_line(text: str) -> str:
    line = re.sub(r"</answer>|\[/answer\]", "", text.partition("\n")[0], flags=re.IGNORECASE)
    return line.rstrip(" \r`*.")


def _unstated_answers(response: str) -> Iterator[str]:
    """Yield a literal that stands alone, then whatever the last line says is returned."""
    bare = _unwrapped(response)
    if _opening_literal(bare) == bare.rstrip("`*. \n"):
        yield bare
    prose = _FENCE.sub(lambda block: "" if "\n" in block[1].strip() else block[1].strip(), response)
    last = re.sub(r":\s+", ": ", prose).strip().rpartition("\n")[2]
    for found in reversed(list(_RETURNS.finditer(last))[-3:]):
        yield last[found.end() :]


def _unwrapped(text: str) -> str:
    """The text without a code fence, a box, emphasis or the call that comes before the value."""
    if fenced := _FENCE.match(text):
        text = fenced[1].strip()
    elif math := _BOX.match(text) or _MATH.match(text):
        text = _LATEX.sub(lambda found: found[1] or found[2] or "", math[1]).strip()
    text = text.lstrip("`*<")
    return text[call.end() :] if (call := _CALL.match(text)) else text


def _opening_literal(text: str) -> str:
    """The word, string or brackets that open `text`, unless a hedge or an expression goes on."""
    depth = 0
    for token in _TOKEN.finditer(text):
        depth += _DEPTH.get(token[0], 0)
        if depth <= 0:
            end = token.end()
            is_count = token[0][-1].isdigit() and _COUNTS_THINGS.match(text, end)
            return "" if is_count or _EXPRESSION_GOES_ON.match(text, end) else text[:end]
    return ""


def _value(text: str) -> object:
    # A warning about an escape would quote the response.
    with warnings.catch_warnings(action="ignore"):
        try:
            value = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, OverflowError):
            return _NO_VALUE
    return _NO_VALUE if value is ... else value


def _typed(value: object) -> object:
    """A form of the value that compares as Python does, except that True is not 1."""
    if isinstance(value, dict):
        return dict, frozenset(map(_typed, value.items()))
    if isinstance(value, set):
        return set, frozenset(map(_typed, value))
    if isinstance(value, list | tuple):
        return type(value), tuple(map(_typed, value))
    return isinstance(value, bool), value
