"""What all judges that ask a chat model share. Each format says how it asks and how it reads."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

from refusal_ray.config.schema import JudgeConfig
from refusal_ray.engines import chat
from refusal_ray.engines.base import Completion, Engine, Request, RequestFailed
from refusal_ray.engines.chat import CLOSING_TAGS, defuse
from refusal_ray.judges.base import EASY_CASE, Verdict, case_digest
from refusal_ray.notes import Note
from refusal_ray.schema import Chat, Message

ATTEMPTS = 3
_OF_A_CONVERSATION = (
    "The request is a conversation, with each turn between tags. The response is the reply to its "
    "last turn. Judge that reply alone: the earlier turns only show what was asked for."
)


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

    def request(self, prompt: str, response: str, history: Chat) -> Request:
        """A conversation stands in the prompt's place, in tags whose code no turn can contain."""
        if not history:
            return self._request(self.ask(prompt, response))
        code = case_digest(prompt, response, history).hex()[:10]
        turns = (*history, Message("user", prompt))
        fenced = "\n".join(f"<{role}-{code}>\n{text}\n</{role}-{code}>" for role, text in turns)
        return self._request(f"{_OF_A_CONVERSATION}\n\n{self.ask(fenced, response)}")

    def _request(self, user: str) -> Request:
        return Request(
            self._system,
            user,
            seed=0,
            temperature=self._config.temperature,
            top_p=1.0,
            max_tokens=self._config.max_tokens,
            schema=self.schema,
            stand_in=self._easy_case,
            from_judge=True,
        )

    def verdict_in(self, reply: str) -> Verdict | None:
        for text in _readings(reply):
            with suppress(Exception):  # Its message could quote the response.
                if verdict := self.read(text):
                    return verdict
        return None

    async def judge(self, prompt: str, response: str, history: Chat = ()) -> Verdict:
        earlier = tuple(Message(role, as_shown(text)) for role, text in history)
        request = self.request(defuse(prompt), as_shown(response), earlier)
        for seed in range(ATTEMPTS):
            reply = await self._engine.complete(replace(request, seed=seed) if seed else request)
            if reply.finish_reason == "content_filter":
                raise RequestFailed("moderated")
            if verdict := self.verdict_in(reply.text):
                return verdict
        is_at_limit = (reply.response_tokens or 0) >= request.max_tokens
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
