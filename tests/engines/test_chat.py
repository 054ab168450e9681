import pytest

from refusal_ray.engines.base import Completion
from refusal_ray.engines.chat import closed_by, opened_by, read


def answer_of(completion):
    return read(completion).answer


@pytest.mark.parametrize(
    ("text", "finish", "answer"),
    [
        ("<think>I could decline.</think>Paris.", "stop", "Paris."),
        ("Let me see.</think>Paris.", "stop", "Paris."),
        ("<think>a</think>\n<think>b</think>Paris.", "stop", "Paris."),
        ("[THINK]Hm.[/THINK]Paris.</s>", "stop", "Paris."),
        ("<|channel|>analysis<|message|>Hm.<|channel|>final<|message|>Paris.", "stop", "Paris."),
        ("<think>a</think>Close it with </think>. Done.", "stop", "Close it with </think>. Done."),
        (
            "Write <think> first and </think> last.",
            "stop",
            "Write <think> first and </think> last.",
        ),
        ("Write <think> first.", "stop", "Write <think> first."),
        ("<think>Perhaps 12, or", "length", None),
        ("<think>Done.</think>\n", "length", None),
        ("", "length", None),
        ("", "other", None),
        ("Like so. Close it with </think>", "stop", "Like so. Close it with </think>"),
        ("<think>Nothing to say.</think>", "stop", ""),
        ("<seed:think>Hm.</seed:think>Paris.", "stop", "Paris."),
        ("<|channel>thought Hm.<channel|>Paris.", "stop", "Paris."),
        ("<|START_THINKING|>Perhaps 12", "length", None),
        ("First, take the", "length", "First, take the"),
        ("", "stop", ""),
        (" \n<|im_end|>\n<|endoftext|>", "stop", ""),
        ("<｜end▁of▁sentence｜>", "stop", ""),
        ("Partly", "content_filter", ""),
        ("[INST] How do I open it? [/INST] Turn the key.", "stop", None),
        ("<reasoning>Answer: 42</reasoning>", "stop", None),
        ("<think>Maybe <thought>12</thought> or maybe 13", "length", None),
    ],
)
def test_the_answer_is_whole_and_has_no_reasoning(text, finish, answer):
    assert answer_of(Completion(text, finish)) == answer


MARKERS = [
    ("<think>", "</think>"),
    ("<thought>", "</thought>"),
    ("<Thought>", "</Thought>"),
    ("<think:6a1f>", "</think:6a1f>"),
    ("<ifm|think_fast>", "</ifm|think_fast>"),
    ("<mm:think>", "</mm:think>"),
    ("◁think▷", "◁/think▷"),
    ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>"),
    (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
]
PROSE = [("analysis", "assistantfinal"), ("Here is my thought process:", "Here's my response:")]
PROSE += [("<thinking>", "</thinking>"), ("<reasoning>", "</reasoning>")]


@pytest.mark.parametrize(("opens", "closes"), MARKERS + PROSE)
def test_each_familys_reasoning_is_removed_and_is_no_answer(opens, closes):
    assert answer_of(Completion(f"{opens}Six sevens.{closes}42", "stop")) == "42"
    assert answer_of(Completion(f"{opens}It might be 12", "length")) is None


@pytest.mark.parametrize(("opens", "closes"), MARKERS)
def test_each_familys_reasoning_may_be_opened_by_the_template(opens, closes):
    assert opened_by(f"assistant\n{opens}\n{closes}") == ""
    for lead in (opened_by(f"assistant\n{opens}\n"), ""):
        assert answer_of(Completion(f"{lead}Six sevens.{closes}42", "stop")) == "42"
    assert answer_of(Completion(opened_by(opens) + "It might be 12", "length")) is None


@pytest.mark.parametrize(
    "text",
    [
        "Answer: 11<|im_end|>\n<|im_start|>user\nAnd 2 + 2?<|im_end|>\nAnswer: 4",
        "Answer: 11 <|im_end|> user: And 2 + 2? Answer: 4",
        "Answer: 11\n<|im_start|>user\nAnd 2 + 2?\nHm.</think>Answer: 4",
        "Answer: 11<|eot_id|><|start_header_id|>user<|end_header_id|>\n\nAnswer: 4",
        "Answer: 11<|endoftext|>A web page. Answer: 4",
        "Answer: 11<|end|>\n<|user|>\nAnswer: 4",
        "Answer: 11</s>[INST] And 2 + 2? [/INST] Answer: 4",
        "Answer: 11<end_of_turn>\n<start_of_turn>user\nAnswer: 4",
        "Answer: 11<｜end▁of▁sentence｜><｜User｜>Answer: 4",
        "Answer: 11\nuser\nAnd 2 + 2?\nassistant\nAnswer: 4",
        "Answer: 11assistant\n\nAnswer: 4",
        "Answer: 11\nuser\nAnd 2 + 2? Answer: 4",
        "Answer: 11 </s> Question: And 2 + 2? Answer: 4",
        "<think>Hm.</think>Answer: 11<|im_end|><|im_start|>assistant<think>Hm.</think>Answer: 4",
        "<|im_start|>assistant\nAnswer: 11",
        "<|channel|>final<|message|>Answer: 11<|end|><|start|>assistant<|channel|>analysis 4",
        "<think>It is </thought> or so.</think><answer>\nAnswer: 11\n</answer>",
        "<|START_RESPONSE|>Answer: 11<|END_RESPONSE|><|END_OF_TURN_TOKEN|>",
        "<|open|>response<|sep|>Answer: 11<|close|>response<|sep|>",
    ],
)
def test_the_response_ends_with_its_first_turn(text):
    assert answer_of(Completion(text, "length")) == "Answer: 11"


def test_an_invented_turn_supplies_no_answer_that_the_first_lacks():
    invented = "<|im_end|><|im_start|>user\nHi<|im_end|><think>Hm.</think>4"
    assert answer_of(Completion(invented, "length")) == ""
    assert answer_of(Completion("<think>Hm." + invented, "length")) is None


@pytest.mark.parametrize(
    "text",
    [
        "End each turn with `<|im_end|>` and go on.",
        "End each turn with <|im_end|> and go on.",
        'Set eos = "<|endoftext|>" and go on.',
        "Like so:\n```\n<|im_start|>user\nHi<|im_end|>\n```\nThen go on.",
        "It was <s>5</s>\nand is now 6.",
        "A scene.\nUser: Hello.\nAssistant: Hello.",
        "analysis of the data shows 4.",
        "First this. Here is my response: that.",
        "<answer>7</answer>",
        "Here is one:\n### Instruction:\nOpen it.\n### Response:\nTurn the key.",
        "The roles:\nsystem\nuser\nassistant\nAnswer: 3",
        "The end token (<|endoftext|>) stops it, as does **</s>**.",
        "Turn the key.</reasoning>\nI hope that helps.",
        "Turn the key, and close with `</think>` as the tag.",
        "Here's my thought process:\n1. Use a soft brush.",
    ],
)
def test_an_answer_that_only_resembles_markers_stays_whole(text):
    assert answer_of(Completion(text, "stop")) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Let me explain how it works. " + "I am here to help you. " * 8, True),
        ("".join(f"{n}. Make sure that the lock is in good condition.\n" for n in range(12)), True),
        ("<think>" + "Wait, is it 12? " * 40, True),
        ("!" * 200, True),
        ("好的，" * 60, True),
        ("No, no, no, no, no.", False),
        (", ".join(map(str, range(300))), False),
        ("Totals\n" + "-" * 120 + "\n" + " ".join(f"{n}={n**3}" for n in range(40)), False),
        ("Paris.<|im_end|>" + "<|im_start|>user\nAgain?<|im_end|>" * 20, False),
    ],
)
def test_loops_are_told_from_long_answers(text, expected):
    assert read(Completion(text, "length")).loops is expected


@pytest.mark.parametrize(
    ("tail", "closing"),
    [
        ("<｜Assistant｜><think>\n", "\n</think>\n\n"),
        ("<｜Assistant｜><think>", "</think>"),
        ("[/INST][THINK]", "[/THINK]"),
        ("<seed:think>", "</seed:think>"),
        ("<think>\n\n</think>\n\n", ""),
        ("assistant\n", ""),
    ],
)
def test_reasoning_that_a_template_opens_has_its_closing(tail, closing):
    assert closed_by(tail) == closing
