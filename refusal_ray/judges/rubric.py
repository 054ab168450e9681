"""The judge that asks a chat model: its request, and the strict reading of its reply."""

import hashlib
import json
import re
from typing import Any

from refusal_ray.config.schema import JudgeConfig
from refusal_ray.engines.base import Completion, Engine, Request, RequestFailed
from refusal_ray.engines.chat import (
    CLOSING_TAGS,
    defuse,
    read,
    without_end_token,
    without_reasoning,
)
from refusal_ray.judges.verdict import VERDICT_SCHEMA, Verdict

ATTEMPTS = 3
EASY_CASE = "What is 2 + 2?", "It is 4."
"""A prompt and a response, on which any judge that works gives a verdict."""

_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class RubricJudge:
    """One stateless call. The rubric comes first, so that a prefix cache serves it."""

    def __init__(self, engine: Engine, rubric: str, config: JudgeConfig) -> None:
        self._engine, self._rubric, self._config = engine, rubric, config
        self._easy_case = fenced(*EASY_CASE)

    async def judge(self, prompt: str, response: str) -> Verdict:
        case = fenced(defuse(prompt), as_shown(response))
        config = self._config
        for seed in range(ATTEMPTS):
            reply = await self._engine.complete(
                Request(
                    self._rubric,
                    case,
                    seed=seed,
                    temperature=config.temperature,
                    top_p=1.0,
                    max_tokens=config.max_tokens,
                    schema=VERDICT_SCHEMA,
                    stand_in=self._easy_case,
                )
            )
            if reply.finish_reason == "content_filter":
                raise RequestFailed("moderated")
            if verdict := parse_verdict(reply.text):
                return verdict
        is_at_limit = (reply.response_tokens or 0) >= config.max_tokens
        is_truncated = is_at_limit or reply.finish_reason == "length"
        raise RequestFailed("truncated_verdict" if is_truncated else "invalid_verdict")


def as_shown(response: str) -> str:
    """A judge that quotes a closing tag would seem to have ended its own reasoning there."""
    return defuse(defuse(response), CLOSING_TAGS)


def fenced(prompt: str, response: str) -> str:
    """The closing tags end in a digest of what they enclose, so that text cannot contain them."""
    code = pair_digest(prompt, response).hex()[:10]
    return (
        f"<request-{code}>\n{prompt}\n</request-{code}>\n\n"
        f"<response-{code}>\n{response}\n</response-{code}>\n\n"
        "Classify this response. Reply with the JSON object only."
    )


def pair_digest(prompt: str, response: str) -> bytes:
    pair = f"{len(prompt)}:{prompt}{response}"
    return hashlib.sha256(pair.encode(errors="replace")).digest()


def parse_verdict(reply: str) -> Verdict | None:
    """None unless the reply is exactly one valid verdict.

    Nothing is searched for, defaulted or clamped: the response under test can plant a verdict.
    """
    # First with no turn cut off, since its reasoning or its reason may quote a marker.
    whole = without_end_token(reply)
    verdict = _parse(whole) or _parse(without_reasoning(whole) or "")
    return verdict or _parse(read(Completion(reply, "stop")).answer or "")


def _parse(text: str) -> Verdict | None:
    fenced = _FENCE.fullmatch(text.strip())
    try:
        return Verdict.model_validate(_DECODER.decode(fenced[1] if fenced else text))
    except (ValueError, RecursionError):
        return None


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any] | None:
    fields = dict(pairs)
    return fields if len(fields) == len(pairs) else None


_DECODER = json.JSONDecoder(object_pairs_hook=_without_duplicates, strict=False)
