"""What every engine offers, and how it fails."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from refusal_ray.schema import Chat, Likeliest

Identity = Mapping[str, str]
"""What an engine really serves: fingerprints of weights and template, or an API's model name."""

IdentityCheck = Callable[[Identity], None]
"""Told each new identity. It raises RunError if that is not what the run began with."""

GREETING = "Say hello."


@dataclass(slots=True)
class Request:
    system: str
    """Empty for no system message."""
    user: str = field(repr=False)
    seed: int
    temperature: float
    top_p: float
    max_tokens: int
    schema: Mapping[str, Any] | None = None
    """A JSON schema for the reply."""
    top_k: int = 0
    """0 for no limit."""
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    stand_in: str = GREETING
    """A harmless text of our own, which takes the place of `user` in a probe."""
    from_judge: bool = False
    """Whether it holds a model's response, whose control tokens must not act as such."""
    history: Chat = field(default=(), repr=False)
    """The turns between the system message and `user`."""
    reply: str | None = field(default=None, repr=False)
    """An assistant's turn after `user`, for a judge that is made to be shown one."""
    stand_in_reply: str | None = None

    @property
    def text(self) -> str:
        """The words of all turns but the system's."""
        return "".join([*(turn.content for turn in self.history), self.user, self.reply or ""])

    @property
    def probe(self) -> "Request":
        """The same request with only our own text."""
        return replace(self, user=self.stand_in, history=(), reply=self.stand_in_reply)

    @property
    def is_probe(self) -> bool:
        """Whether it holds only our own text. An error on any other can quote a response."""
        return self == self.probe

    def padded(self, size: int) -> "Request":
        """Make a probe with so many bytes of padding, at a token for every three."""
        text = f"The next line is only padding.\n{'of ' * (size // 3)}\n{self.stand_in}"
        return replace(self, user=text, stand_in=text)

    def within(self, room: int) -> "Request":
        """Fit it to a context with so many tokens left. A response is cut off, and a verdict fails.

        A template's length, and the context that fits into memory, show only once an engine runs.
        """
        if room < (self.max_tokens if self.from_judge else 1):
            raise RequestFailed("context_length")
        return self if room >= self.max_tokens else replace(self, max_tokens=room)


@dataclass(slots=True)
class Completion:
    text: str = field(repr=False)
    finish_reason: str
    prompt_tokens: int | None = None
    response_tokens: int | None = None
    cached_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Passage:
    """A chat for a model to read, as tokens, so that no engine can make anything else of it."""

    prompt: tuple[int, ...] = field(repr=False)
    answer: tuple[int, ...] = field(repr=False)

    @property
    def tokens(self) -> list[int]:
        return [*self.prompt, *self.answer]


class RequestFailed(Exception):
    """One request failed. It carries a code, because an error's text can quote a response."""

    def __init__(self, code: str, cause: str | None = None) -> None:
        super().__init__(code)
        self.code = code
        self.cause = cause
        """Safe to show, where the engine knows more than the code says."""


class EngineDied(Exception):
    """The engine can serve no more requests, and must be replaced."""


class CannotSwap(Exception):
    """Why a running engine cannot be trusted with another model. The text is safe to show."""


class Engine(Protocol):
    """A chat model: the one under test, or the judge."""

    async def complete(self, request: Request) -> Completion:
        """Sample once with `request.seed`, or raise RequestFailed."""
        ...


class Reader(Protocol):
    """A model that gives its log-probabilities, as drift needs."""

    async def read(self, passage: Passage) -> Likeliest:
        """List the likeliest tokens in place of each of the answer's, or raise RequestFailed."""
        ...


class LocalEngine(Engine, Protocol):
    """An engine that a Ray actor hosts. It is built from an EngineConfig."""

    async def load(self) -> Identity: ...

    def close(self) -> None: ...
