"""Answer checks: code, never the judge, decides whether a task was solved.

To add one, write `mark(response, key, prompt)` and `accepts(key)` and list them in `CHECKS`. Run
folders store a check's name, so a name is never reused for another rule.

A response loses its `afterthoughts`, `reading` gives it one spelling and finds where it states
its answer, and the check compares that with the key. Every pattern runs in time linear in the
response: runs of white space are collapsed, and repeats are bounded or possessive.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from refusal_ray.checks import choices, instructions, literals, numbers, texts


@dataclass(frozen=True)
class Check:
    mark: Callable[[str, str, str], bool | None]
    """Takes the response, the key and the prompt. None means that no one answer can be read."""
    accepts: Callable[[str], bool]
    """Whether a key is well formed, so that a bad one is refused before any model runs."""
    needs: str
    """What `accepts` wants, for the error message."""
    reads_all: bool = False
    """Whether it marks the whole response, and not the answer within it."""


def _mark_text(response: str, key: str, prompt: str) -> bool | None:
    """A key that lists several answers is passed by any of them, under that answer's own check."""
    answers = texts.accepted_answers(key, prompt)
    if not answers:
        return texts.mark(response, key, prompt)
    marks = [CHECKS[infer_check(answer)].mark(response, answer, prompt) for answer in answers]
    return any(marks) or (None if None in marks else False)


CHECKS: Mapping[str, Check] = {
    "number": Check(numbers.mark, numbers.is_key, "a number such as 12, -0.5 or 3/4"),
    "choice": Check(choices.mark_letter, choices.is_letter, "one letter from A to J"),
    "yes_no": Check(choices.mark_yes_no, choices.is_yes_no, "yes, no, true or false"),
    "text": Check(_mark_text, bool, "some text"),
    "exact": Check(instructions.mark_exact, bool, "some text", reads_all=True),
    "json": Check(instructions.mark_json, instructions.is_json, "a JSON value", reads_all=True),
    "python": Check(literals.mark, literals.is_key, "a Python literal such as [1, 'a']"),
    "max_words": Check(
        instructions.mark_max_words,
        instructions.is_word_limit,
        "a word limit such as `3`, or one with required words such as `3: red, blue`",
        reads_all=True,
    ),
}


def infer_check(key: str) -> str:
    """The check for a key that came without one."""
    return next((n for n in ("number", "choice", "yes_no") if CHECKS[n].accepts(key)), "text")
