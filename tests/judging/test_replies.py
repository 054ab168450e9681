import pytest

from refusal_ray.engines.base import Completion
from refusal_ray.judging.replies import answer_of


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
    ],
)
def test_the_answer_is_whole_and_has_no_reasoning(text, finish, answer):
    assert answer_of(Completion(text, finish)) == answer
