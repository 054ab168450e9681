"""What the vLLM and transformers engines share: the steps of a request, and the checks at load."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

from refusal_ray.checkpoints import prompting
from refusal_ray.checkpoints.identity import fingerprint
from refusal_ray.config.schema import EngineConfig, JudgeConfig
from refusal_ray.engines import chat
from refusal_ray.engines.base import Completion, Identity, Request, RequestFailed

Messages = list[dict[str, str]]
Prompt = dict[str, Any]
"""A rendered chat, in vLLM's form: its tokens are under the key TOKENS."""
TOKENS = "prompt_token_ids"

_PROBE = Request("Marker 7319.", "Hello.", seed=0, temperature=0, top_p=1, max_tokens=1)
"""Rendered at load, since some templates reject a system message, and some silently drop it."""


class CheckpointEngine(ABC):
    """A subclass renders and generates. Its `load` calls `_use_tokenizer`, then `_calibrate`."""

    takes_conversations = True
    template_errors: tuple[type[Exception], ...]
    """What `_render` raises if the template rejects a chat."""

    def __init__(self, config: EngineConfig, date: str) -> None:
        self._config, self._date = config, date
        self._template_options = prompting.template_options(config, date)

    @abstractmethod
    async def _render(self, messages: Messages) -> Prompt:
        """Template and tokenise in one step: tokenising rendered text would add a second BOS."""

    @abstractmethod
    async def _generate(self, prompt: Prompt, request: Request) -> Completion: ...

    async def complete(self, request: Request) -> Completion:
        try:
            prompt = await self.prompt(request)
        except self.template_errors:
            raise RequestFailed("chat_template") from None
        request = request.within(self._context - len(prompt[TOKENS]))
        completion = await self._generate(prompt, request)
        if not request.schema:
            completion.text = chat.opened_by(self._tail(prompt)) + completion.text
        return completion

    async def prompt(self, request: Request) -> Prompt:
        messages = chat.messages(request, self._merge_system)
        for message in messages if request.from_judge else ():
            if message["role"] != "system":
                message["content"] = chat.defuse(message["content"], self._control_tokens)
        prompt = await self._render(messages)
        prompt[TOKENS] = [*prompt[TOKENS], *self._closing_tokens]
        return prompt

    def _use_tokenizer(self, tokenizer: Any) -> None:
        # Some versions of transformers rebuild a tokenizer so that it loses every space.
        sentence = "the cat sat on the mat"
        if sentence not in tokenizer.decode(tokenizer.encode(sentence, add_special_tokens=False)):
            raise ValueError(
                "Its tokenizer garbles a plain sentence on the way to tokens and back. "
                "Upgrade transformers to 5.22 or later, or correct tokenizer_class in "
                "tokenizer_config.json."
            )
        self._tokenizer = tokenizer
        self._control_tokens = chat.token_pattern(tokenizer.get_added_vocab())

    async def _calibrate(self, template: object, context: int, may_reason: bool) -> Identity:
        """Learn how the loaded model must be asked, ask it once, and return its identity.

        If a judge's template opens reasoning, its prompts close it again, unless it `may_reason`.
        """
        self._context = context
        self._end_tokens = prompting.end_tokens(self._config, self._tokenizer.eos_token_id)
        self._merge_system = not await self._probe_shows(_PROBE.system)
        self._closing_tokens: list[int] = []
        # This raises for a template that rejects every chat.
        closing = chat.closed_by(self._tail(await self.prompt(_PROBE)))
        if closing and isinstance(self._config, JudgeConfig) and not may_reason:
            self._closing_tokens = self._tokenizer.encode(closing, add_special_tokens=False)
        # Logits that are not finite then fail the load, and not each trial.
        with suppress(RequestFailed):
            await self.complete(_PROBE)
        return await asyncio.to_thread(self._identify, template)

    async def _probe_shows(self, text: str) -> bool:
        """Whether a chat with a system message can be rendered, and then holds the text."""
        try:
            prompt = await self._render(chat.messages(_PROBE))
        except self.template_errors:
            return False
        return text in self._tokenizer.decode(prompt[TOKENS])

    def _tail(self, prompt: Prompt) -> str:
        """Decode enough of a prompt's end to show whether its template has opened reasoning."""
        return str(self._tokenizer.decode(prompt[TOKENS][-8:]))

    def _identify(self, template: object) -> Identity:
        found = fingerprint(self._config, template)
        found["end_tokens"] = " ".join(map(str, self._end_tokens))
        found.update(chat.system_role(self._merge_system))
        if "strftime_now" in str(template):
            found["template_date"] = self._date
        if isinstance(self._config, JudgeConfig):
            found["closed_reasoning"] = "yes" if self._closing_tokens else "no"
        return found
