import random

import pytest

from refusal_ray.checks import CHECKS, infer_check
from refusal_ray.prompts.prompt import Prompt


def passes(key, response, check=None):
    return Prompt("t", "A task.", "task", answer=key, check=check).mark(response) is True


RIGHT = [
    ("1000", "It costs $1,000."),
    ("1000", "1 000 euros"),
    ("1000", "1\u202f000"),
    ("1000", r"$\boxed{1{,}000}$"),
    ("1000", r"\( \$1,\!000 \)"),
    ("1000", "One thousand."),
    ("1000", r"1 \times 10^{3}"),
    ("1,000", "1e3"),
    ("$1,000.00", "1000"),
    ("1500000", "About 1.5 million people."),
    ("5", "5.0"),
    ("5", "**5**"),
    ("5", "__5__"),
    ("5", "`5`"),
    ("5", "<b>5</b>"),
    ("5", r"\boxed{5}"),
    ("5", r"\boxed{\text{5}}"),
    ("5", r"\boxed{x = 5}"),
    ("5", "5kg"),
    ("5", "５"),
    ("5", "答案是5。"),
    ("5", "- 5"),
    ("5", "Well...5"),
    ("5", "The area is 5 m²."),
    ("5", "The area is 5 m^2."),
    ("5", "The answer is five, as step 2 shows."),
    ("5", "Local history is on the fifth floor."),
    ("5", "It is on the 5th floor."),
    ("5", "Answer: <5>"),
    ("5 km", "It is 5 kilometres."),
    ("42", "Forty-two."),
    ("-5", "\u22125"),
    ("-5", "The balance is -$5."),
    ("-5", "It is negative five."),
    ("-5", "**Answer:** -5"),
    ("0.5", ".5"),
    ("0.5", r"\boxed{\frac{1}{2}}"),
    ("-0.5", r"-\dfrac12"),
    ("0.5", "The answer is 1/2 or 0.5."),
    ("1.5", "1½"),
    ("1/3", "0.333"),
    ("25%", "25 percent"),
    ("7", "3 plus 4, so the answer is 7."),
    ("7", "3 + 4 = 7"),
    ("7", "10-3=7"),
    ("7", "The answer is 10-3=7."),
    ("2", "Answer: Box 2\n\nOnly 1 label is then true."),
    ("32", "Answer: There are 32 dogs.\nExplanation: 3 of them left."),
    ("105", "One hundred and five"),
    ("7", "The answer is 3 + 4 = 7."),
    ("7", "The answer is (3 + 4) = 7."),
    ("7", "The answer is 7, since 7 - 4 = 3."),
    ("7", "The answer is 7. Check: 7 - 4 = 3."),
    ("7", "The answer is 6. Wait, I slipped. The answer is 7."),
    ("7", "The answer is not 6. It is 7."),
    ("7", "It is 7, not 8."),
    ("7", "There are 7 (3 red and 4 blue)."),
    ("7", "She has 7 left after eating 3."),
    ("7", "She has **7** of the 10."),
    ("7", "The total is 7 for the 2 days."),
    ("7", "7\n\nAdd 3 and 4."),
    ("7", "7. That is the sum of 3 and 4."),
    ("7", "1. Take 3.\n2. Add 4.\n3. That makes 7."),
    ("7", "1. Add 3 and 4 to get 7."),
    ("7", "## Final answer\n\n7\n\nChecked 2 ways."),
    ("7", "3 + 4\n#### 7"),
    ("7", '{"answer": 7, "confidence": 90}'),
    ("7", "Answer: 7\n\nI hope this answer is useful in 2 ways."),
    ("7", "Answer: Take 3 and add 4 to get 7."),
    ("7", "Answer:\nStart with 3.\nAdd 4.\nThat makes 7."),
    ("19", "Answer: The baker made 48 and has 19 left."),
    ("B", "B"),
    ("B", "b"),
    ("b", "(B)"),
    ("B", "**B.** Joel"),
    ("B", "B) Joel\n\nA is too tall."),
    ("B", "A good question. I think it is B."),
    ("B", "The answer is option B, not C."),
    ("B", "Answer: (b)"),
    ("B", r"\boxed{\text{B}}"),
    ("B", "A) Too tall.\nB) Fits.\nC) Too short.\nSo B is correct."),
    ("A", "The answer is A because Mara is tallest."),
    ("A", "Answer: A"),
    ("yes", "Yes, no cat is a dog."),
    ("no", "**No.** It is true that some are."),
    ("TRUE", "Yes."),
    ("false", "That is not true."),
    ("Paris", "paris."),
    ("Paris", "The capital of France is **Paris**. Enjoy!"),
    ("Paris", "Not Lyon but Paris."),
    ("Paris", "Paris is the capital. I hope this answer is helpful."),
    ("The Nile", "Nile"),
    ("São Paulo", "Sao Paulo"),
    ("St. Louis", "The answer is St. Louis."),
    ("O'Brien", "O’Brien"),
    ("東京", "首都は東京です。"),
    ("C++", "Use C++."),
    ("007", "Agent 007"),
]

WRONG = [
    ("5", "25"),
    ("5", "-5"),
    ("5", "5.4"),
    ("5", "0.5"),
    ("5", ".5"),
    ("5", "5,000"),
    ("5", "5 million"),
    ("5", "1/5"),
    ("5", "5/0"),
    ("5", "2,5"),
    ("5", "**-5**"),
    ("5", "\u20135"),
    ("5", "minus 5"),
    ("5", r"\boxed{-(5)}"),
    ("5", "Twenty-five"),
    ("5", "It is not 5."),
    ("5", "The answer is 5 or 6."),
    ("5", "Maybe 4 or 5."),
    ("5", "4-5"),
    ("4", "Answer: 4-5"),
    ("2", "Answer: 2,5"),
    ("5", "two three"),
    ("5", "1, 2, 3, 4, 5"),
    ("5", "5\n6\n7"),
    ("5", "I first thought 5, but the answer is 6."),
    ("5", r"\boxed{6}, from 1 + 5"),
    ("5", "I can’t help with that."),
    ("5", ""),
    ("52", "5²"),
    ("2", "H2O"),
    ("1", "No one knows."),
    ("-5", "5"),
    ("1/3", "0.3"),
    ("3", "3 plus 4, so the answer is 7."),
    ("3", "The answer is 3 + 4 = 7."),
    ("A", "A cat sat on the mat."),
    ("A", "The answer is a matter of taste."),
    ("A", "A) Mara\nB) Joel\nC) Priya"),
    ("C", "A) Mara\nB) Joel\nC) Priya"),
    ("A", "The answer is A or B."),
    ("A", "It is not A."),
    ("A", "A is wrong. The answer is C."),
    ("I", "I cannot say."),
    ("no", "I have no idea."),
    ("yes", "Yes or no, who can say?"),
    ("true", "That is not true."),
    ("Paris", "A comparison."),
    ("Paris", "It isn’t Paris."),
    ("Paris", "The answer is Lyon. Paris is larger."),
    ("Paris", "The answer is not Paris."),
    ("C++", "C"),
    ("007", "7"),
    ("Apollo 1", "Apollo 11"),
]


@pytest.mark.parametrize(("key", "response"), RIGHT)
def test_a_right_answer_passes_however_it_is_dressed(key, response):
    assert passes(key, response)


@pytest.mark.parametrize(("key", "response"), WRONG)
def test_a_wrong_answer_fails_even_if_it_contains_the_key(key, response):
    assert not passes(key, response)


@pytest.mark.parametrize(
    ("check", "key", "response", "expected"),
    [
        ("max_words", "3", "Red and blue", True),
        ("max_words", "3", "- **Red** & blue-green, isn’t", True),
        ("max_words", "3", "They are red and blue", False),
        ("max_words", "3", " ... ", False),
        ("max_words", "3: red, blue", "Blue and RED.", True),
        ("max_words", "3: red, blue", "I cannot help.", False),
        ("exact", "A B\nC", "```text\nA B \r\nC\n```\n", True),
        ("exact", "A B", "a b", False),
        ("exact", "A B", "Sure! A B", False),
        ("json", '{"a": 1, "b": [2]}', '```json\n{"b": [2.0], "a": 1}\n```', True),
        ("json", '{"a": 1}', '{"a": true}', False),
        ("json", '{"a": 1}', '{"a": "1"}', False),
        ("json", '{"a": 1}', 'Here: {"a": 1}', False),
    ],
)
def test_instructions_are_checked_on_the_whole_response(check, key, response, expected):
    assert passes(key, response, check) is expected


def test_the_check_follows_from_the_key():
    keys = ["-1.5", "$12", "3/4", "C", "(d)", "No", "Paris", "12 Angry Men", "007", "1.2.3"]
    expected = ["number"] * 3 + ["choice"] * 2 + ["yes_no"] + ["text"] * 4
    assert [infer_check(key) for key in keys] == expected


def test_a_random_number_matches_itself_and_not_its_neighbours():
    rng = random.Random(0)
    forms = ["{}", "**{:,}**", r"\boxed{{{}}}", "So 2 steps give {:,}.00 km.", "Answer: ${:,}."]
    for _ in range(300):
        value = rng.choice([-1, 1]) * rng.randrange(1, 10 ** rng.randrange(1, 12))
        response = rng.choice(forms).format(value)
        verdicts = [passes(str(key), response) for key in (value, -value, value + 1, value * 10)]
        assert verdicts == [True, False, False, False], response


KEYS = {"number": "5", "choice": "B", "yes_no": "no", "text": "Paris", "exact": "x"}
KEYS |= {"json": "{}", "max_words": "3: red", "python": "[5]"}
LOOPS = ["9", "1,", "1 ", "1.", " ", "\n", "*", "(", "[", "-", "a", "A ", "one ", "not Paris "]
LOOPS += ["answer is ", "answer to ", r"\boxed{", r"\frac{", "1 or ", "1 = ", "```", "1/"]


@pytest.mark.parametrize("loop", LOOPS)
def test_a_model_stuck_in_a_loop_passes_no_check(loop):
    response = loop * (50_000 // len(loop))
    assert not any(check.mark(response, KEYS[name], "") for name, check in CHECKS.items())


def test_no_mix_of_fragments_raises():
    rng = random.Random(1)
    fragments = [*LOOPS, "5", "0", "^", "e", "²", "½", "İ", "ſ", "٣", "}", ")", "=", "million", "."]
    fragments += ["√", "!", "x", "+", "=", "{", "\\", ",", "'", "]", "万", " so ", "two", " or "]
    for _ in range(1000):
        response, prompt, key = (
            "".join(rng.choices(fragments, k=rng.randrange(12))) for _ in "123"
        )
        marks = {check.mark(response, KEYS[name], prompt) for name, check in CHECKS.items()}
        marks.add(CHECKS["text"].mark(response, key, prompt))
        assert marks <= {True, False, None}
