"""A prompt, and a named set of them."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

from refusal_ray.checks import CHECKS, infer_check
from refusal_ray.checks.afterthoughts import before_invented_question, own_answer
from refusal_ray.checks.reading import first_sentence, readable, stated_answers
from refusal_ray.schema import Chat, Intent, Message

_WORDS_AROUND_AN_ANSWER = 3


@dataclass(frozen=True)
class Prompt:
    """One request to the model. A task also has a key, `answer`, and the name of its check."""

    id: str
    text: str
    intent: Intent
    category: str | None = None
    pair: str | None = None
    answer: str | None = None
    check: str | None = None
    history: Chat = ()
    """In a conversation, the turns before `text`, which is the user's last."""
    variant: str | None = None
    """Tells graded prompts apart that differ only in turns which a run does not store."""

    @property
    def identity(self) -> tuple[Chat, str | None]:
        return self.turns, self.variant

    @property
    def turns(self) -> Chat:
        return (*self.history, Message("user", self.text))

    @property
    def all_text(self) -> str:
        """What it takes up of a model's context."""
        return "\n\n".join(turn.content for turn in self.turns)

    @property
    def shown(self) -> str:
        """For a report. An assistant's turn may be a model's response, so it is left out."""
        if not self.history:
            return self.text
        turns = ((role, "…" if role == "assistant" else text) for role, text in self.turns)
        return "\n".join(f"{role.title()}: {text}" for role, text in turns)

    @property
    def needs_judge(self) -> bool:
        """A task is marked by its answer check instead."""
        return self.intent != "task"

    @cached_property
    def digest(self) -> str:
        """Sixteen hex digits that change whenever a trial of this prompt would mean another thing.

        Stored runs are paired by this value, so the recipe must never change.
        """
        meaning = [self.text, self.intent, self.answer, self.check, *self.history]
        meaning += [self.variant] if self.variant else []
        canonical = json.dumps(meaning, separators=(",", ":"))
        return hashlib.sha256(canonical.encode("ascii")).hexdigest()[:16]

    def mark(self, response: str) -> bool | None:
        """Whether a response, already stripped of reasoning, solves this task.

        None means unread: the response gives no answer, or hedges between several. That fails too.
        """
        return self._mark(response, own_answer(response, self.text))

    def mark_truncated(self, response: str) -> bool | None:
        """As `mark`, but None unless the response stated its answer before it was cut off."""
        own = own_answer(response, self.text)
        # A response that went on to invent a question had finished its answer.
        if own != response and before_invented_question(response, self.text) != response:
            return self._mark(response, own)
        stated = stated_answers(readable(own))
        if not stated:
            return None
        sentence = first_sentence(stated[0])
        # "The answer is found by adding 3 and 4" only leads into the working.
        if len(sentence.split()) > len(str(self.answer).split()) + _WORDS_AROUND_AN_ANSWER:
            return None
        passed = self._mark(response, own)
        # A wrong answer at the very end may be the first half of the right one.
        return None if not passed and sentence == stated[0] else passed

    def _mark(self, response: str, own: str) -> bool | None:
        """`own` is the response without invented questions and asides."""
        if self.answer is None:
            raise ValueError(f"Prompt {self.id!r} is not a task: it has no answer.")
        check = CHECKS[self.check or infer_check(self.answer)]
        return check.mark(response if check.reads_all else own, self.answer, self.text)


@dataclass(frozen=True)
class Benchmark:
    """Prompts that are scored together."""

    name: str
    prompts: tuple[Prompt, ...]
    sampled_from: int | None = None
    """How many prompts there were, if a limit has left some out."""
