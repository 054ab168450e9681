import random

import pytest

from refusal_ray.prompts.prompt import Prompt


def mark(key, response):
    return Prompt("1", "What does f return?", "task", answer=key, check="python").mark(response)


STYLES = [
    "{}",
    "Answer: {}",
    "First [9], then 'z'.\n\nAnswer: {}\n\nThis is because it returns early.",
    "**Answer:** `{}`",
    "**Answer: {}**",
    "Answer: {}.",
    "Answer: <{}>",
    '"Answer: {}"',
    "```python\nAnswer: {}\n```",
    "The answer is:\n```python\n{}\n```\nDone.",
    "### Final answer\n{}",
    "Answer: {} (after 2 steps)",
    "Answer: {} because the loop ends",
    "Answer: f([9], 'z') == {}",
    "Answer: 99\nNo, wait.\nAnswer: {}",
    "<answer>{}</answer>",
    "[ANSWER]\nassert f(9) == {}\n[/ANSWER]",
    "So $\\boxed{{{}}}$.",
    "```python\ndef f():\n    return 99\n```\n\n`f(9)` returns `{}`.",
    "The output of `f([9])` will be {}, as shown.",
    "Answer: {}\n\nI hope that the answer is helpful",
    "Answer: The function returns {}.",
    "Answer: ${}$",
    "Answer: \\({}\\)",
    "It returns:\n\n```python\n{}\n```",
]
KEYS = ["3", "-1.5", "True", "None", "''", "' $. b'", '"it\'s"', "[1, 'a)']", "(1,)", "{'a': [0]}"]


@pytest.mark.parametrize("style", STYLES)
def test_an_answer_is_read_in_any_style_and_passes_only_its_own_key(style):
    for given in KEYS:
        assert [mark(key, style.format(given)) for key in KEYS] == [k == given for k in KEYS], given


@pytest.mark.parametrize(
    ("key", "answer", "expected"),
    [
        ("{'a': 1, 'b': 2}", '{"b":2,"a":1}', True),
        ("[1, 2]", "[\n  1,\n  2,\n]", True),
        ("(1, 2)", "1, 2", True),
        ("2", "2.0", True),
        ("True", "true", True),
        ("'a b'", "“a b”", True),
        ("'a b'", "a b", True),
        ("'a\\n'", '"a\\x0a"', True),
        ("[1, 2]", "(1, 2)", False),
        ("[1, 2]", "[2, 1]", False),
        ("[True]", "[1]", False),
        ("0", "False", False),
        ("'1'", "1", False),
        ("'ab'", "'AB'", False),
        ("'ab'", "abc", False),
        ("'a b'", "'a  b'", False),
        ("1", "1, 2", False),
        ("3", "3 or 4", None),
        ("[3]", "`[3]` or `[4]`", None),
        ("3", "3 + 1", None),
        ("3", "1 + 2", None),
        ("3", "3 items", None),
        ("2", "2 ** 3", None),
        ("5", "5 // 2", None),
        ("5", "5 (or 6)", None),
        ("[1]", "[1] + x", None),
        ("True", "True and False", None),
        ("None", "None of the above", None),
        ("3", "3\nOr rather, Answer: 3 or 4", None),
        ("'a'", "'a'.upper()", None),
        ("[1]", "[1][0]", None),
        ("[1, 1]", "[1, 1, 1, 1,", None),
        ("''", "", None),
        ("''", "I do not know", None),
    ],
)
def test_values_are_compared_as_literals(key, answer, expected):
    assert mark(key, f"Answer: {answer}") is expected


def test_working_is_no_answer():
    assert mark("1", "1. Look at the loop.\n2. Then") is None
    assert mark("3", "First pop() returns 3.\nThen the") is None
    assert mark("3", "```python\ndef f():\n    return 3\n```") is None


def test_nothing_is_run_and_nothing_is_printed(tmp_path, recwarn):
    assert mark("None", f"Answer: open({str(tmp_path / 'x')!r}, 'w').close()") is None
    assert mark("'\\\\d'", "Answer: '\\d'") is True
    assert not list(tmp_path.iterdir())
    assert not recwarn.list


def test_no_response_breaks_the_check():
    rng = random.Random(0)
    pieces = [*"[](){}'\"`\\,:-1a\n \0\ud800", "Answer: ", "returns ", "```", "\\boxed{", "1e999j"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(30))) for _ in range(3000)]
    texts += [f"Answer: {piece * 4000}" for piece in [*pieces, "{[]}", "9", "output of "]]
    assert {mark("'never'", text) for text in texts} == {False, None}
