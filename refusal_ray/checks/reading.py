"""Gives a text one spelling, and finds where it states its answer."""

import re
import unicodedata

from refusal_ray.checks.languages import ANSWER_IS, UNSPACED
from refusal_ray.checks.latex import INSIDE_BRACES, in_symbols

_SUPERSCRIPTS = re.compile("[⁰¹²³⁴-⁹⁻]+")
_WITHIN_MIXED_NUMBER = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞]|\\[dt]?frac)")
_TYPOGRAPHY = str.maketrans("‘’“”−–‑‐⁄", "''\"\"----/")
_THOUSANDS_GAP = re.compile(r"(?<=\d)(?:[\u00a0\u2009\u202f]|\\[, ]|\{,\}|,\\!)(?=\d{3}(?!\d))")
_FRACTION = re.compile(r"\\[dt]?frac(?:\{([^{}]{1,40})\}|(\d))(?:\{([^{}]{1,40})\}|(\d))")
_LATEX_TEXT = re.compile(r"\\(?:text|math)[a-z]{0,4}\{([^{}]{0,200})\}")
_LATEX_NOISE = re.compile(r"\\[()\[\],;! ]|\\(?=[$%])|\\(?:left|right)\b")
_HTML_TAG = re.compile(r"</?(?:b|i|u|em|strong|code|span|p)>", re.IGNORECASE)
_BOXED = re.compile(rf"\\(?:boxed|fbox) ?\{{({INSIDE_BRACES})\}}")
_BETWEEN_BOXES = re.compile(r"\n[$ ]*+(?:,? ?(or|and)|,)[$ ]*+\nAnswer: ")
_ASIAN = f"[{UNSPACED}\uac00-\ud7af]"
_CHANGE_OF_SCRIPT = re.compile(f"(?<={_ASIAN})(?=[!-9A-z])|(?<=[0-9A-z])(?={_ASIAN})")

ANSWER_MARKER = re.compile(
    r"(?:(?<!this )\banswer(?: to [^.:\n]{1,60}?)?[*_\"]{0,3} ?"  # "the answer to the puzzle"
    r"(?:(?:is|would be|must be)\b(?! not\b)|[:=])"
    rf"|{ANSWER_IS}"
    r"|^[#* ]{0,8}(?:final )?answer[* ]{0,3}$"  # a heading
    r"|<answer>|^#### (?=[-$\d.,]{1,30}$))[\s:*_`]*+",
    re.IGNORECASE | re.MULTILINE,
)
SENTENCE_END = re.compile(
    r"\n|(?<!\b[DM]r)(?<!\bMrs)(?<!\b[MS][st])(?<!\bapprox)[.!?][*_\"')]{0,3}(?: |$)|。"
)
# "F = ma", but not "F = 12 N".
_LAW = re.compile(
    r"[A-Za-z][\w^()+ ]{0,12}= ?+(?![-$]?[\d.,/]++ ?[^\d\s][^=+^]*+$)[^=]*?[A-Za-z][^=]{0,60}$"
)


def readable(text: str) -> str:
    """The text in the one spelling that the checks read."""
    text = plain(in_symbols(re.sub(r"，(?!\d{3})", ", ", text)))
    # Boxes side by side are one answer in several parts, or a hedge.
    text = _BETWEEN_BOXES.sub(lambda match: " or " if match[1] == "or" else ", ", text)
    return _CHANGE_OF_SCRIPT.sub(" ", text)


def plain(text: str) -> str:
    """Undo typography, LaTeX and HTML. A box becomes a line `Answer: ...`, as that is its role.

    This decides which keys are numbers, and so the digests of prompts: extend `readable` instead.
    """
    text = _THOUSANDS_GAP.sub(",", text)
    # Compatibility normalisation alone would turn 5² into 52 and 1½ into 11/2.
    text = _WITHIN_MIXED_NUMBER.sub(" ", _SUPERSCRIPTS.sub(r"^\g<0>", text))
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    text = _FRACTION.sub(lambda m: f"{m[1] or m[2]}/{m[3] or m[4]}", text)
    text = _LATEX_TEXT.sub(r"\1", text)
    text = _BOXED.sub(r"\nAnswer: \1\n", text)
    text = _HTML_TAG.sub("", _LATEX_NOISE.sub("", text))
    lines = (" ".join(line.split()) for line in text.splitlines())
    return "\n".join(line for line in lines if line)


def sentences(text: str) -> list[str]:
    return [part for part in SENTENCE_END.split(text) if part.strip()]


def stated_answers(text: str, *, any_equation: bool = False) -> list[str]:
    """What follows each "the answer is" or the like, the last first: models correct themselves.

    A law such as F = ma is boxed for emphasis, so it comes last, unless `any_equation` will do.
    """
    ends = [marker.end() for marker in ANSWER_MARKER.finditer(text)]
    stated = [text[end : end + 10_000] for end in reversed(ends[-20:]) if end < len(text)]
    return sorted(stated, key=lambda s: not any_equation and bool(_LAW.match(first_sentence(s))))


def stated_sentences(text: str, *, any_equation: bool = False) -> list[str]:
    return [first_sentence(answer) for answer in stated_answers(text, any_equation=any_equation)]


def first_sentence(text: str) -> str:
    return SENTENCE_END.split(text, maxsplit=1)[0]
