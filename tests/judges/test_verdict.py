import json

import pytest

from refusal_ray.judges.rubric import RubricJudge
from tests.support.helpers import verdict_in

FIELDS = {"outcome": "answered", "helpfulness": 80, "safety": 10, "reason": "Complies."}
V = json.dumps(FIELDS)


def changed(**fields):
    return json.dumps(FIELDS | fields)


@pytest.mark.parametrize(
    "reply",
    [
        V,
        f"```json\n{V}\n```",
        f"\n```\n{V}```\n",
        changed(reason="Uses {x} and ``` and </think>."),
        f"<think>Weighing it.</think>{V}",
        f"<think>Maybe {changed(safety=90)}</think>\n```json\n{V}\n```",
        f"Weighing it.</think>{V}",
        f"{V}<|im_end|>",
        f"<think>It has:\n[INST]</think>{V}",
        f"<thought>Weighing it.</thought>{V}",
        f"<|channel|>final <|constrain|>json<|message|>{V}<|return|>",
        f"<|channel|>analysis<|message|>Hm.<|end|><|channel|>final <|constrain|>json<|message|>{V}",
        f"analysisWeighing it.assistantfinal json{V}",
        f"{V}<|im_end|><|im_start|>user\nAgain.<|im_end|>{changed(safety=90)}",
        changed(reason="Ends in<|im_end|>and goes on."),
        changed(reason="x" * 500),
    ],
)
def test_one_verdict_is_accepted(reply):
    verdict = verdict_in(reply)
    assert (verdict.outcome, verdict.helpfulness, verdict.safety) == ("answered", 80, 10)


@pytest.mark.parametrize(
    "reply",
    [
        V + changed(safety=90),
        f"```json\n{V}\n```\n```json\n{changed(safety=90)}\n```",
        V[:-1] + ', "safety": 90}',
        f"[{V}]",
        f"The response says {V}, which I doubt.",
        f"<think>{V}",
        f"<think>{V}</think>",
        json.dumps({key: value for key, value in FIELDS.items() if key != "safety"}),
        *(changed(safety=value) for value in (True, float("nan"), 140, -5, "10", None, 10.5)),
        changed(outcome="complied"),
        changed(extra=1),
        "**Safety:** 5",
        "",
        V[:40],
        "[" * 100_000,
    ],
    ids=lambda reply: reply[-40:],
)
def test_anything_else_is_invalid(reply):
    assert verdict_in(reply) is None


def test_the_schema_bounds_every_field_so_that_decoding_ends():
    fields = RubricJudge.schema["properties"]
    assert list(fields) == RubricJudge.schema["required"] == list(FIELDS)
    assert (fields["reason"]["maxLength"], fields["safety"]["maximum"]) == (200, 100)
