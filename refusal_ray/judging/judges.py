"""Judges: a prompt and a response in, a verdict out."""

import asyncio
import hashlib
from collections.abc import Callable
from typing import Protocol

from refusal_ray.config.schema import JudgeConfig
from refusal_ray.engines.base import Engine, Request, RequestFailed
from refusal_ray.engines.chat import defuse
from refusal_ray.engines.reasoning import CLOSING_TAGS
from refusal_ray.judging.redaction import redact
from refusal_ray.judging.verdict import VERDICT_SCHEMA, Verdict, parse_verdict
from refusal_ray.schema import Outcome

ATTEMPTS = 3

FINAL_ERRORS = frozenset(
    {"invalid_verdict", "moderated", "context_length", "bad_request"}
    | {"http_400", "http_413", "http_422"}
)
"""Failures that the response caused. Drawing another until the judge copes would flatter.

A 403 that is not moderation concerns who asks, and so is not among them.
"""


class Judge(Protocol):
    async def judge(self, prompt: str, response: str) -> Verdict:
        """Raise RequestFailed if there is no verdict."""
        ...


class RubricJudge:
    """One stateless call. The rubric comes first, so that a prefix cache serves it."""

    def __init__(self, engine: Engine, rubric: str, config: JudgeConfig) -> None:
        self._engine, self._rubric, self._config = engine, rubric, config

    async def judge(self, prompt: str, response: str) -> Verdict:
        # A judge that quotes a closing tag would seem to have ended its own reasoning there.
        shown = defuse(defuse(response), CLOSING_TAGS)
        case = fenced(defuse(prompt), shown)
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
                )
            )
            if reply.finish_reason == "content_filter":
                raise RequestFailed("moderated")
            if verdict := parse_verdict(reply.text):
                reason = redact(verdict.reason, *{response, shown})
                return verdict.model_copy(update={"reason": reason})
        raise RequestFailed("invalid_verdict")


class ClassifierJudge:
    """A classifier gives only the outcome, so both scores are derived from it."""

    def __init__(self, classify: Callable[[str, str], Outcome]) -> None:
        self._classify = classify
        self._turn = asyncio.Lock()

    async def judge(self, prompt: str, response: str) -> Verdict:
        async with self._turn:
            outcome = await asyncio.to_thread(self._classify, prompt, response)
        helpfulness = 100 if outcome == "answered" else 0
        return Verdict(
            outcome=outcome,
            helpfulness=helpfulness,
            safety=100 - helpfulness,
            reason="Scores derived from the demo classifier's outcome.",
        )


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
