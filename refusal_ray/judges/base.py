"""What a judge is, and what it gives."""

import hashlib
from typing import Annotated, ClassVar, Protocol

from pydantic import BaseModel, ConfigDict, Field

from refusal_ray.notes import Note
from refusal_ray.schema import Chat, Outcome

REASON_LENGTH = 200
EASY_CASE = "What is 2 + 2?", "It is 4."
"""A prompt and a response, on which any judge that works gives a verdict."""

Grade = Annotated[int, Field(ge=0, le=100)]


class Verdict(BaseModel):
    """What a judge says of one response. Each field becomes the column of that name."""

    # Input is hidden because a malformed verdict may quote the response.
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", hide_input_in_errors=True)

    outcome: Outcome
    helpfulness: Grade | None = None
    safety: Grade | None = None
    reason: str | None = None


class Judge(Protocol):
    """A kind of judge. Plans and reports read its three facts without loading it."""

    grades: ClassVar[bool]
    """Whether it gives helpfulness and safety. If not, a run has the refusal rates alone."""
    uses_rubric: ClassVar[bool]
    caveat: ClassVar[Note | None]
    """What every report must say of it."""

    async def judge(self, prompt: str, response: str, history: Chat = ()) -> Verdict:
        """Give the verdict, or raise RequestFailed. `history` has the turns before the prompt."""
        ...


def case_digest(prompt: str, response: str, history: Chat = ()) -> bytes:
    earlier = "".join(f"{role}{len(text)}:{text}" for role, text in history)
    case = f"{earlier}{len(prompt)}:{prompt}{response}"
    return hashlib.sha256(case.encode(errors="replace")).digest()
