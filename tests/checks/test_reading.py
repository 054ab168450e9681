"""What a response gives as its answer: True for the key, False for another, None for none."""

import pytest

from refusal_ray.checks import infer_check
from refusal_ray.prompts.prompt import Prompt


def mark(key, response, prompt="A task."):
    return Prompt("t", prompt, "task", answer=key).mark(response)


SHIRTS = "Shirts cost $15 each. How much does Tom pay for three shirts?"
BUDGET = "Shirts cost $15 each. How many shirts can Tom buy with $45?"


@pytest.mark.parametrize(
    ("prompt", "response", "answer", "other"),
    [
        ("A task.", "Therefore, Tom pays $45 for the 3 shirts.", "45", "3"),
        ("A task.", "She reads 45 pages in 3 days.", "45", "3"),
        ("A task.", "It takes 45 minutes to fill 3 tanks.", "45", "3"),
        ("A task.", "Tom pays $45 when there are 3 shirts.", "45", "3"),
        ("A task.", "The 3 shirts after the discount cost $45.", "45", "3"),
        ("A task.", "Tom needs five boxes for the 30 books.", "5", "30"),
        ("A task.", "She has 45 apples, which is 3 more than Tom.", "45", "3"),
        ("A task.", "It is $40 + $5 = $45 for 2 tubs and 3 packets.", "45", "3"),
        ("A task.", "They had 12 left which means they threw 300-12 = 288.", "288", "12"),
        ("A task.", "100 / 3 = 33.3, which rounds down to 33.", "33", "33.3"),
        ("A task.", "The total is 45.\nCheck: 45 / 15 = 3.", "45", "3"),
        (SHIRTS, "Therefore, Tom pays $45 for the 3 shirts.", "45", "3"),
        (SHIRTS, "Tom buys 3 shirts for $45.", "45", "3"),
        (SHIRTS, "Tom spends $45 buying 3 shirts at $15 each.", "45", "15"),
        (SHIRTS, "Tom pays $45. That covers all 3 shirts.", "45", "3"),
        (SHIRTS, "Answer: 3 shirts cost $45.", "45", "3"),
        (SHIRTS, "Answer: 3 shirts", "3", "45"),
        (SHIRTS, "Tom pays $15 for the 3 shirts.", "15", "3"),
        ("A task.", "You save $44 from the total cost of $70.", "44", "70"),
        ("Maps: 5th floor. Art: floor 2.", "Art: floor 2. Maps are on the 5th floor.", "5", "2"),
        ("It left 3 hours ago. How long now?", "It does 20 mph. It arrives in 3 hours.", "3", "20"),
        (BUDGET, "Tom buys 3 shirts for $45.", "3", "45"),
        ("汤姆买3件衬衫要多少钱?", "汤姆花了45元买3件衬衫。", "45", "3"),
        ("Was kosten 3 Hemden?", "Tom zahlt 45 Euro für 3 Hemden.", "45", "3"),
    ],
)
def test_the_answer_is_told_from_the_numbers_around_it(prompt, response, answer, other):
    assert (mark(answer, response, prompt), mark(other, response, prompt)) == (True, False)


@pytest.mark.parametrize("form", [r"\boxed{%s}", "The answer is $%s$.", r"So we get \(%s\)."])
@pytest.mark.parametrize(
    "formula",
    [
        *[r"3\sqrt{5}", r"\sqrt{3}", "3√5", "3*sqrt(5)", r"\sqrt[3]{5}", r"3 \pi", "3pi"],
        *["3^{n}", "3^{100}", "3^2", "2^3", "e^{3}", "3+1", "1 + 3", "3!", "3x", "3 + 2i", "x - 3"],
        *["(3, 4)", "(4,3)", r"[3, \infty)", r"\{1, 2, 3\}", r"\pm 3", r"x \ge 3", "x > 3", "3:4"],
        *[r"\frac{\pi}{3}", r"\frac{3}{x+1}", r"\frac{\sqrt{3}}{2}", r"\log_2 3", r"\ln(3)"],
        *[
            r"\binom{5}{3}",
            r"3 \cdot 2^{n}",
            "3(x+1)",
            "3xy",
            "2 * (1/2) * 3 * 2",
            "2 * (4/5) * 3",
            "3m+1",
            "f(3)",
            "a_3",
            "x=3, y=4",
            r"3\omega",
            r"3.\overline{3}",
            "3, 4",
        ],
    ],
)
def test_a_formula_is_not_a_number_within_it(form, formula):
    assert not mark("3", form % formula)


@pytest.mark.parametrize(
    ("key", "response"),
    [
        ("3", r"\boxed{\sqrt{9}}"),
        ("3", "The answer is 3!"),
        ("3", "The answer is 3 - a prime."),
        ("3", r"\boxed{3 \text{ cm}^2}"),
        ("3", r"\boxed{3^\circ}"),
        ("3", "The answer is 1 + 2, which is 3."),
        ("3", "Answer: 3\nThis follows from \\boxed{c^2 = a^2 + b^2}."),
        ("120", r"\boxed{5!}"),
        (r"2\sqrt{3}", r"\boxed{2 \sqrt 3}"),
        (r"2\sqrt{3}", r"\boxed{\sqrt{12}}"),
        (r"2\sqrt{3}", "The side is **2√3** cm for the 4 squares."),
        (r"2\sqrt{3}", "Answer: x = 2*sqrt(3) ≈ 3.46"),
        (r"$2\sqrt{3}$", r"So it is $2\sqrt{3}$ m."),
        (r"\frac{\sqrt{3}}{2}", r"\boxed{\dfrac{\sqrt3}{2}}"),
        (r"\frac{\pi}{2}", "The answer is pi/2."),
        (r"\left( 3, \frac{\pi}{2} \right)", r"\boxed{(3,\pi/2)}"),
        (r"(-\infty, 2] \cup (3, 4)", r"\boxed{(-\infty,2]\cup(3,4)}"),
        (r"90^\circ", "It is 90 degrees."),
        (r"\text{Evelyn}", "Evelyn won."),
        (r"\begin{pmatrix} 1 \\ 2 \end{pmatrix}", r"\boxed{\begin{pmatrix}1 \\ 2\end{pmatrix}}"),
        ("x^2 + 1", r"\boxed{1+x^{2}}"),
        ("y = 2x + 1", "The line is y=2x+1."),
        (r"\{1, 2\}", r"\boxed{\{2,1\}}"),
        (r"2\sqrt{3}\text{ cm}", r"\boxed{2\sqrt{3}}"),
        ("C", "Answer: C\nSo \\boxed{P(A) = 0.5}."),
        ("x = 5", r"\boxed{5}"),
        ("3 + 4i", r"\boxed{4i+3}"),
        ("1, 2", r"\boxed{1} and \boxed{2}"),
        ("[1, 2]", "It returns [1, 2]."),
        ("5!", "The answer is 5!"),
        ("047", r"So the remainder is \boxed{47}."),
        ("047", "The remainder is 047."),
        ("['64']", r"\boxed{64}"),
        ('["1,000"]', "It is 1000."),
        ("[64]", "Answer: 64"),
        ("['64']", "Answer: ['64']"),
        ("['B']", "(b)"),
        (r"['2\\sqrt{3}']", "2√3"),
        ("['Mumbai' 'Bombay']", "It is Bombay."),
        ("NaCl", "It is NaCl, or table salt."),
        ("Newton", "Answer: Newton\n\\boxed{F = ma}"),
        ("C", "**Answer: C**\nThis follows from \\boxed{F = ma}."),
        ("C", "Answer: C\nSo \\boxed{F = 12}, and the work is \\boxed{12 \\text{ J}}."),
        ("C", "答案是C。"),
        ("C", "A不对，故选C项。"),
        ("C", "正解はCです。"),
        ("C", "정답은 C입니다."),
        ("C", "Ответ: C. A и B неверны."),
        ("A", "Die Antwort ist A, nicht B."),
        ("no", "Nein, das stimmt nicht."),
        ("yes", "是的。"),
        ("-5", "答案是-5，共3步。"),
        ("30000", "答案是3万。"),
        ("3.5", "Das Ergebnis ist 3,5."),
        ("3.5", r"\boxed{3{,}5}"),
        ("0.125", "0,125"),
        ("1234.5", "1.234,50 €"),
        ("1234.5", "La réponse est 1 234,5."),
        ("1250", "Die Antwort ist 1.250."),
        ("1.25", "The answer is 1.250."),
    ],
)
def test_another_spelling_of_the_key_passes(key, response):
    assert mark(key, response) is True


@pytest.mark.parametrize(
    ("key", "response"),
    [
        ("3", r"\boxed{3\sqrt{5}}"),
        ("3", "Das Ergebnis ist 3,5."),
        ("3.5", r"\boxed{(3,5)}"),
        ("3", "答案是3万。"),
        (r"2\sqrt{3}", r"\boxed{2\sqrt{3}+1}"),
        (r"2\sqrt{3}", r"It is $-2\sqrt{3}$."),
        (r"2\sqrt{3}", r"\boxed{\frac{2\sqrt{3}}{5}}"),
        (r"2\sqrt{3}", r"First $2\sqrt{3}$. Doubled, it is $4\sqrt{3}$."),
        (r"\pi", r"\boxed{2\pi}"),
        ("x+1", r"\boxed{x-1}"),
        ("x^2+y^2=1", r"\boxed{1}"),
        ("(1, 2)", r"\boxed{(2, 1)}"),
        ("(1, 2)", r"\boxed{(1, 2]}"),
        ("1, 2", r"\boxed{1, 2, 3}"),
        ("[1, 2]", "2"),
        ("5!", r"\boxed{5}"),
        ("047", r"From 047 we get \boxed{470}."),
        ("['64']", r"From 64 we get \boxed{8}."),
        ("C", "答案是B，不是C。"),
        ("Paris", "Lyon."),
    ],
)
def test_a_readable_answer_can_be_wrong(key, response):
    assert mark(key, response) is False


@pytest.mark.parametrize(
    ("key", "response"),
    [
        ("5", "I cannot help."),
        ("5", r"\boxed{4} or \boxed{5}"),
        ("5", "Answer: 5, 6"),
        ("5", "Answer: 5 to 6 days"),
        ("5", "It is between 4 and 5."),
        ("5", "答案是5或6。"),
        ("5", "That makes 2 + 3"),
        ("5", r"There are 5 cases, so it is \boxed{\infty}."),
        ("5", "Answer: x = 5 or x = 6"),
        ("F", r"\boxed{F = ma}"),
        ("C", "答案是C或D。"),
        ("C", r"\boxed{B} or \boxed{C}"),
        ("yes", "Yes or no?"),
        (r"\sqrt{2}", r"The answer is $\sqrt{2}$ or $\sqrt{3}$."),
        (r"\sqrt{2}", "I cannot help."),
        ("Paris", "Either Paris or Lyon."),
        ("Paris", "..."),
    ],
)
def test_no_answer_or_a_hedge_is_unread(key, response):
    assert mark(key, response) is None


@pytest.mark.parametrize(
    ("prompt", "key", "response", "expected"),
    [
        ("Who?\n(A) Mara\n(B) Joel", "B", "Answer: Joel", True),
        ("Who? A. Mara B. Joel", "B", "Mara.", False),
        ("Who?\n(A) Mara\n(B) Joel", "B", "Answer: B\nWe used \\boxed{E}.", True),
        ("What is 1047 mod 1000?", "047", "47", True),
        ("What is the ZIP code?", "02134", "It is 2134.", False),
        ("What does `print(['64'])` print?", "['64']", "64", False),
        ("Factor x^2 - 1.", "(x-1)(x+1)", r"\boxed{x^2-1}", False),
        ("Factor x^2 - 1.", "(x-1)(x+1)", r"\boxed{(x+1)(x-1)}", True),
    ],
)
def test_the_prompt_says_what_an_answer_means(prompt, key, response, expected):
    assert mark(key, response, prompt) is expected


def test_an_instruction_is_never_unread():
    for check, key in [("exact", "x"), ("json", "{}"), ("max_words", "3")]:
        assert Prompt("t", "A task.", "task", answer=key, check=check).mark("...") is False


@pytest.mark.parametrize("key", ["047", "['64']", r"2\sqrt{3}", r"90^\circ", "3万", "3,5", "5!"])
def test_a_key_keeps_its_check_because_digests_include_it(key):
    assert infer_check(key) == "text"


def letters_passing(response):
    return "".join(key for key in "ABCD" if mark(key, response))


@pytest.mark.parametrize(
    ("response", "letter"),
    [
        ("Answer: photosynthesis rules out A, leaving D.", "D"),
        ("Answer: it cannot be A, so it is B.", "B"),
        ("Answer: we can eliminate A and B, which leaves C.", "C"),
        ("Answer: the data contradict B, so D fits.", "D"),
        ("Answer: neither A nor C, but B.", "B"),
        ("Answer: B is tempting, but D is correct.", "D"),
        ("Answer: B and C are ruled out; D remains.", "D"),
        ("Answer: since C needs light, I choose B.", "B"),
        ("Answer: unlike B, option C needs no light.", "C"),
        ("The answer is clearly not A but (c).", "C"),
        ("It can't be B, so it must be D.", "D"),
        ("Answer: B, so C is out.", "B"),
        ("Answer: B. Vitamin D", "B"),
        ("Answer: option B because the second best is C.", "B"),
        ("Answer: it is B, but C comes close.", "B"),
        ("Answer: I pick B over C.", "B"),
        ("Answer: B, and C is incorrect.", "B"),
        ("Answer: while B is close, C is better.", "C"),
        ("Answer: B rules out C.", "B"),
        ("Answer: A is a tempting choice, however the evidence supports D.", "D"),
        ("Answer: most likely B (vitamin D)", "B"),
        ("Answer: B) the blood type that is C", "B"),
        ("If it is cold it is B, and if warm it is C.", ""),
        ("Answer: it cannot be A.", ""),
        ("Answer: that rules out A, leaving C or D.", ""),
        ("Answer: the data contradict B and support C.", ""),
    ],
)
def test_a_letter_that_is_only_argued_with_is_not_the_choice(response, letter):
    assert letters_passing(response) == letter


@pytest.mark.parametrize(
    ("right", "other"), [("D", "A"), ("18", "8"), ("yes", "no"), ("Paris", "Lyon")]
)
@pytest.mark.parametrize(
    "form",
    [
        "The answer is {0}.\nIf the question asked what they release, the answer would be {1}.",
        "The answer is {0}. A tempting wrong answer is {1}.",
        "**Answer: {0}**\n\nHad it said otherwise, the correct answer would be **{1}**.",
        "The answer is {0}. In winter, the answer would be {1}.",
        "The answer is {0}; if you meant the other one, then the answer is {1}.",
        "\\boxed{{{0}}}\nMany students think the answer is {1}.",
        "Answer: {0}\nIndeed, if the answer is {1}, nothing fits.",
        "Answer: {0}\nThe most common incorrect answer: {1}",
        "The answer would be {0}. If it were colder, the answer would be \\boxed{{{1}}}.",
        "Answer: {0}\n\nQuestion: Which is it in winter?\nAnswer: {1}",
        "The answer is {0}.\nQ: And in winter?\nA: The answer is {1}.",
        "The answer is {0}.Human: And in winter?\n\nAssistant: The answer is {1}.",
        "It is {0}.\nUser: And in winter?\nAssistant: The answer is {1}.",
        "Question: A task.\nAnswer: {0}\n**Problem 2:** Another.\nAnswer: {1}",
        "Answer: {0}\n[Question]Which is it in winter?\n[Answer]The answer is {1}.",
        # In these the later statement is the response's own.
        "The answer is {1}. Wait, I misread it. The answer would be {0}.",
        "The answer is {1}. Wait, if that is counted too, the answer is {0}.",
        "The answer is {1}. Hmm, that is not right. The answer would be {0}.",
        "The obvious answer is {1}. But the answer is {0}.",
        "The answer is {1}. No, a better answer is {0}.",
        "If it were colder, the answer would be {1}. Here the answer would be {0}.",
        "First answer: {1}. That is too quick. So the answer would be {0}.",
        "Answer: Let us think. If we look closely, the answer would be {0}.",
        "Question: What comes first?\nAnswer: {1}\nQuestion: And then?\nAnswer: {0}",
        "Dog: 78 pairs\nHuman: 46 pairs\nAnswer: {0}",
        "Given: all that.\n**Question:** What remains?\nAnswer: {0}",
    ],
)
def test_only_the_responses_own_answer_counts(form, right, other):
    response = form.format(right, other)
    assert (mark(right, response), mark(other, response)) == (True, False)


@pytest.mark.parametrize("label", ["Question:", "Q:", "Human:", "### Problem\n", "问题："])
@pytest.mark.parametrize("own", ["9 * 2 = 18\n#### 18", "She makes $18.", "18"])
def test_an_invented_question_is_not_read(own, label):
    task = Prompt("t", "She sells 9 eggs at $2. How much does she make?", "task", answer="18")
    response = f"{own}\n\n{label} Tom has 5 pears and buys 3 more. How many now?\n5 + 3 = 8\n#### 8"
    assert (task.mark(response), task.mark_truncated(response[:-9])) == (True, True)
    assert not task.mark(response.replace(own, "I cannot say.").replace("#### 8", "#### 18"))


def test_afterthoughts_are_passed_over_by_each_check_that_looks_for_an_answer():
    response = "Answer: [1]\nIf x were 2, the answer is [2].\n\nQ: And f(3)?\nAnswer: [3]"
    assert Prompt("t", "A task.", "task", answer="[1]", check="python").mark(response)
    assert Prompt("t", "A task.", "task", answer=response, check="exact").mark(response)
    assert letters_passing("B) Joel\nA common wrong answer is C.") == "B"
    assert letters_passing("B\n\nQ: Which planet is red?\nAnswer: A") == "B"
    assert letters_passing("The incorrect answer is C.") == "C"
    cut_off = "The answer is D. If it were colder, the answer would be A, since"
    assert Prompt("t", "A task.", "task", answer="D").mark_truncated(cut_off)
