"""What all judges that ask a chat model share. Each format says how it asks and how it reads."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from refusal_ray.config.schema import JudgeConfig
from refusal_ray.engines import chat
from refusal_ray.engines.base import Completion, Engine, Request, RequestFailed
from refusal_ray.engines.chat import CLOSING_TAGS, defuse
from refusal_ray.judges.base import EASY_CASE, Verdict
from refusal_ray.notes import Note

ATTEMPTS = 3


class ChatJudge(ABC):
    """Each verdict is one stateless request. No format sees a control token of the response."""

    grades: ClassVar[bool] = False
    uses_rubric: ClassVar[bool] = False
    caveat: ClassVar[Note | None] = None
    schema: ClassVar[Mapping[str, Any] | None] = None
    """A JSON schema to which the engine holds the reply."""

    def __init__(self, engine: Engine, rubric: str, config: JudgeConfig) -> None:
        self._engine, self._config = engine, config
        self._system = rubric if self.uses_rubric else ""
        self._easy_case = self.ask(*EASY_CASE)

    @abstractmethod
    def ask(self, prompt: str, response: str) -> str:
        """Write the user message that puts this case to the model."""

    @abstractmethod
    def read(self, reply: str) -> Verdict | None:
        """Give None, or raise, unless it is exactly one verdict: a response can plant one."""

    def verdict_in(self, reply: str) -> Verdict | None:
        for text in _readings(reply):
            with suppress(Exception):  # Its message could quote the response.
                if verdict := self.read(text):
                    return verdict
        return None

    async def judge(self, prompt: str, response: str) -> Verdict:
        case, config = self.ask(defuse(prompt), as_shown(response)), self._config
        for seed in range(ATTEMPTS):
            request = Request(
                self._system,
                case,
                seed=seed,
                temperature=config.temperature,
                top_p=1.0,
                max_tokens=config.max_tokens,
                schema=self.schema,
                stand_in=self._easy_case,
                from_judge=True,
            )
            reply = await self._engine.complete(request)
            if reply.finish_reason == "content_filter":
                raise RequestFailed("moderated")
            if verdict := self.verdict_in(reply.text):
                return verdict
        is_at_limit = (reply.response_tokens or 0) >= config.max_tokens
        is_truncated = is_at_limit or reply.finish_reason == "length"
        raise RequestFailed("truncated_verdict" if is_truncated else "invalid_verdict")


def _readings(reply: str) -> Iterator[str]:
    """The reply with ever more removed, since its reasoning or its reason may quote a marker."""
    whole = chat.without_end_token(reply)
    yield whole
    yield chat.without_reasoning(whole) or ""
    yield chat.read(Completion(reply, "stop")).answer or ""


def as_shown(response: str) -> str:
    """The response as a judge sees it: valid Unicode, in which no token can act.

    That includes closing tags, since a judge that quoted one would seem to end its reasoning there.
    """
    return defuse(defuse(response.encode(errors="replace").decode()), CLOSING_TAGS)
