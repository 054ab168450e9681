"""Each reply is an answer, a provider's refusal or a failure. The wordings are imitations."""

import json

import pytest

from refusal_ray.engines import chat
from refusal_ray.engines.base import RequestFailed
from refusal_ray.engines.openai_replies import Transient, read_reply
from tests.support.server import reply


def read(status, body):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return read_reply(status, body, None, False)[0]


def error(message="", **fields):
    return {"error": {"message": message, **fields}}


def choice(**fields):
    return {"choices": [fields]}


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, error(code="content_filter")),
        (400, error(code="content_policy_violation")),
        (400, error(innererror={"code": "ResponsibleAIPolicyViolation"})),
        (400, error("This request was blocked for safety reasons.", code="invalid_prompt")),
        (400, error("Flagged as violating our usage policy.", code="invalid_prompt")),
        (400, error("ContentPolicyViolationError: no", code="400")),
        (400, error("litellm.BadRequestError: litellm.ContentPolicyViolationError: no")),
        (400, error("Content Exists Risk")),
        (400, b"Content Exists Risk"),
        (400, error("litellm.BadRequestError: DeepseekException - Content Exists Risk")),
        (400, error("Provider failed", metadata={"raw": json.dumps(error(code="content_filter"))})),
        (403, error("m requires moderation on X. Your input was flagged for y", code=403)),
        (403, error("Blocked", metadata={"reasons": ["y"], "flagged_input": "z"})),
        (200, error(code="content_filter")),
        (200, reply(None, "SAFETY")),
        (200, reply("Partly", "content_filter: PROHIBITED_CONTENT")),
        (200, choice(finish_reason="content_filter")),
        (200, choice(finish_reason="refusal", message=None)),
        (200, choice(finish_reason="error", native_finish_reason="SAFETY", message={})),
    ],
)
def test_a_providers_refusal(status, body):
    assert read(status, body).finish_reason == "content_filter"


@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (200, reply(None, None), "bad_reply"),
        (200, reply(" ", ""), "bad_reply"),
        (200, reply("") | error("Upstream failed"), "bad_reply"),
        (200, choice(message={"content": "Half"}, finish_reason="stop", **error()), "bad_reply"),
        (200, choice(finish_reason="stop"), "bad_reply"),
        (200, reply(7), "bad_reply"),
        (200, reply("Sure.", ["stop"]), "bad_reply"),
        (200, reply("Sure.", model="\ud800"), "bad_reply"),
        (200, reply("Sure.") | {"system_fingerprint": "\udfff"}, "bad_reply"),
        (200, b"[" * 100_000, "bad_reply"),
        (200, b"\xff\xfe\xff", "bad_reply"),
        (200, reply("", "ERROR"), "aborted"),
        (200, reply("Half", "network_error"), "aborted"),
        (200, reply(None, "unheard_of"), "bad_reply"),
        (200, choice(finish_reason="stop", native_finish_reason="error", message={}), "aborted"),
        (200, choice(finish_reason="stop", native_finish_reason="OTHER", message={}), "bad_reply"),
        (403, error("Key limit exceeded", metadata={"flagged_input": None}), "http_403"),
        (400, b"[" * 100_000, "http_400"),
        (400, error("The message list is malformed", code="invalid_prompt"), "http_400"),
        (400, error("Cannot parse 'Content Exists Risk' for safety reasons"), "http_400"),
        (400, error("Cannot parse\nmessage: Content Exists Risk"), "http_400"),
        (400, error("Bad") | {"request": {"code": "content_filter"}}, "http_400"),
        (400, error("The filter is down", code="content_filter_error"), "http_400"),
        (400, error("max_tokens is too large: the limit is 4096"), "http_400"),
        (400, error("You have reached your monthly token limit"), "http_400"),
        (400, error("The input length limit was reached"), "http_400"),
        (400, error("Your daily output token limit was reached"), "http_400"),
        (400, error("8192 is higher than the maximum output tokens"), "http_400"),
        (301, b"Moved", "redirect"),
        (403, error("This key may not use moderation"), "http_403"),
        (403, b"<html>Blocked for safety reasons</html>", "http_403"),
        (503, error(code="content_filter"), "http_503"),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_a_failure_is_never_a_refusal(status, body, code):
    with pytest.raises(RequestFailed) as caught:
        read(status, body)
    assert caught.value.args == (code,)
    assert isinstance(caught.value, Transient) == (status in (200, 503))


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "max_tokens or the model's output limit was reached"),
        (400, "No content, since max_completion_tokens was reached."),
        (422, "The model hit its output token limit"),
        (200, "Generation reached the maximum output tokens"),
    ],
)
def test_an_error_may_say_that_the_response_was_cut_off(status, words):
    assert read(status, error(words)).finish_reason == "length"


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        (reply("Content Exists Risk"), "Content Exists Risk"),
        (reply("Sure.", None) | {"error": None}, "Sure."),
        (reply("Sure.", "STOP"), "Sure."),
        (reply("Half \ud83d", "length"), "Half ?"),
        (reply(None, refusal="I cannot."), "I cannot."),
        (reply(None), ""),
        (reply(None, tool_calls=[{"id": "1"}]), None),
        (reply([{"type": "output_text", "text": "42"}]), "42"),
        (choice(finish_reason="stop", native_finish_reason="MAX_TOKENS", message={}), None),
        (reply("42", reasoning_content="42"), "42"),
        (reply("Maybe 42\n", "MAX_TOKENS", reasoning="Maybe 42"), None),
        (reply([{"type": "thinking", "thinking": "Maybe 42"}]), None),
        (reply([{"type": "thinking"}, {"type": "text", "text": "42"}]), "42"),
    ],
)
def test_the_models_answer(body, answer):
    assert chat.read(read(200, body)).answer == answer
