"""Any server that speaks OpenAI's chat completions.

Every server words its errors differently, so what one objects to is found by sending it probes.
"""

import asyncio
import logging
import random
import re
from contextlib import nullcontext

from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.base import Completion, Identity, IdentityCheck, Request, RequestFailed
from refusal_ray.engines.openai_replies import Failure, Rejected, Transient, quoted, read_reply
from refusal_ray.engines.openai_requests import (
    CONCESSIONS,
    EXTENDED_SAMPLING,
    Concessions,
    body_of,
    identity_of,
    sampling,
)
from refusal_ray.engines.openai_session import Server, api_key, authorisation
from refusal_ray.errors import UsageError
from refusal_ray.text import joined

log = logging.getLogger(__name__)

_ATTEMPTS = 12
_ATTEMPTS_BEFORE_FIRST_SUCCESS = 6
_ATTEMPTS_THAT_TIME_OUT = 2
_LONGEST_BACKOFF, _LONGEST_RETRY_AFTER = 20.0, 300.0
_REJECTIONS_THAT_PROVE = 4
"""One rejection may be chance, such as a balance that runs low for a moment."""
_LEAST_PADDING = 200

OLLAMA = "fp_ollama"
"""Ollama's system fingerprint."""
_IN_MODELFILE = {"repetition_penalty": "repeat_penalty"}
_CONTEXT = re.compile(r"context[ _](length|window|size)", re.IGNORECASE)


class OpenAIEngine:
    def __init__(
        self, key: str, config: EngineConfig, server: Server, check_identity: IdentityCheck
    ) -> None:
        """`key` is the engine's place in the config, such as `judge`."""
        self._key, self._config = key, config
        self._server, self._check_identity = server, check_identity
        self._headers, self._seconds = authorisation(config), config.timeout_seconds
        self._slots, self._experimenting = asyncio.Semaphore(config.slots), asyncio.Lock()
        self._conceded: Concessions = frozenset()
        self._unsettled = set(CONCESSIONS)
        """The concessions that may yet be needed. What has worked once is never conceded."""
        self._identity: Identity | None = None
        self._reported: set[str] = set()

    async def complete(self, request: Request) -> Completion:
        async with self._slots:
            while True:
                conceded = self._conceded
                try:
                    completion, identity = await self._send(request, conceded)
                    break
                except Rejected as error:
                    await self._concede_or_raise(request, conceded, error)
        if identity is not None:
            self._note_success(request, {**identity, **identity_of(request, conceded)})
        if _was_shortened(request, completion.prompt_tokens):
            raise RequestFailed("context_length")
        return completion

    async def _send(
        self, request: Request, conceded: Concessions
    ) -> tuple[Completion, Identity | None]:
        """Send the request, and retry with backoff while its failure may pass."""
        body, attempt = body_of(request, self._config, conceded), 1
        opens_reasoning = self._config.opens_reasoning and not request.schema
        while True:
            try:
                reply = await self._server.post(body, self._headers, self._seconds)
                return read_reply(*reply, opens_reasoning)
            except Failure as error:
                if error.said and request.is_probe:
                    error.cause = self._in_its_words(error.said, set(body))
                if not isinstance(error, Transient):
                    raise
                seconds = _delay(attempt, error.retry_after)
                if self._gives_up(error.code, attempt):
                    raise
            await asyncio.sleep(seconds)
            attempt += 1

    def _gives_up(self, code: str, attempt: int) -> bool:
        is_limited = code in ("http_402", "http_429")
        if code not in self._reported:
            self._reported.add(code)
            limit = f", its server's rate limit. If this lasts, lower {self._key}.concurrency"
            cause = code + limit if is_limited else code
            log.warning("%s: %s. Retrying such requests with backoff.", self._key, cause)
        if code == "timeout":
            return attempt >= _ATTEMPTS_THAT_TIME_OUT
        # A server that has never worked is more likely broken than busy.
        proven = self._identity is not None or is_limited
        return attempt >= (_ATTEMPTS if proven else _ATTEMPTS_BEFORE_FIRST_SUCCESS)

    async def _concede_or_raise(self, request: Request, sent: Concessions, error: Rejected) -> None:
        """Find out why the request was rejected. Return only if it is now to go another way."""
        # An error may echo the request, which may itself speak of a context.
        if _CONTEXT.search(error.said) and not _CONTEXT.search(request.text):
            raise RequestFailed("context_length", error.cause) from None
        probe = request.probe
        async with self._experimenting if self._testable_concessions(probe) else nullcontext():
            if self._conceded == sent:
                await self._experiment(probe)
        if self._conceded != sent:
            return
        excess = len(request.text.encode(errors="replace")) - len(probe.text)
        if excess > _LEAST_PADDING and (long := await self._rejection(probe.padded(excess), sent)):
            raise RequestFailed("context_length", long.cause) from None
        raise error

    async def _experiment(self, probe: Request) -> None:
        """Make every unsettled concession, then take each back in turn to see if it was needed.

        This raises if the server rejects the probe even with all of them.
        """
        candidates = self._testable_concessions(probe)
        needed = self._conceded | (candidates - {"max_tokens"})
        try:
            await self._send(probe, needed)
        except Rejected as error:
            # A server that does not know the other name might ignore it, and so have no limit.
            if "max_tokens" not in candidates or "max_completion_tokens" not in error.said:
                raise
            needed |= {"max_tokens"}
            await self._send(probe, needed)
        for name in sorted(candidates, key=CONCESSIONS.index):
            fewer = needed - {name}
            is_same = body_of(probe, self._config, fewer) == body_of(probe, self._config, needed)
            if is_same or not await self._rejection(probe, fewer):
                needed = fewer
        self._conceded |= needed & self._unsettled
        self._unsettled -= candidates

    def _testable_concessions(self, request: Request) -> set[str]:
        """List the unsettled concessions that this request can settle."""
        return self._unsettled - (set() if request.system else {"system_role"})

    async def _rejection(self, probe: Request, conceded: Concessions) -> Rejected | None:
        for _ in range(_REJECTIONS_THAT_PROVE):
            try:
                await self._send(probe, conceded)
                return None
            except Rejected as error:
                last = error
        return last

    def _in_its_words(self, said: str, fields: set[str]) -> str:
        """Quote the server's error, with the overrides that would omit the fields that it names."""
        key, config, words = self._key, self._config, set(re.findall(r"\w+", said))
        cause = f"{config.base_url} says {quoted(said, api_key(config))}"
        named = sorted(words & fields - {"model", "max_tokens", "max_completion_tokens"})
        if not named or "messages" in named:
            return cause
        plainer = f"{key}.json_mode={'object' if config.json_mode == 'schema' else 'none'}"
        omit = (plainer if f == "response_format" else f"{key}.extra_body.{f}=null" for f in named)
        return f"{cause}. To do without {joined(named)}, start a new run with {' '.join(omit)}"

    def _note_success(self, request: Request, identity: Identity) -> None:
        if identity != self._identity:
            if identity.get("system_fingerprint") == OLLAMA:
                self._refuse_ignored_sampling(request)
            self._check_identity(identity)
            self._identity = identity
            self._unsettled -= self._testable_concessions(request)

    def _refuse_ignored_sampling(self, request: Request) -> None:
        asked = sampling(request)
        ignored = {k: asked[k] for k, off in EXTENDED_SAMPLING.items() if asked[k] != off}
        if fields := [field for field in ignored if field not in self._config.extra_body]:
            lines = (f"  PARAMETER {_IN_MODELFILE.get(f, f)} {ignored[f]:g}\n" for f in fields)
            overrides = (f"{self._key}.extra_body.{field}=null" for field in fields)
            raise UsageError(
                f"Ollama serves {self._key}, and ignores {joined(fields)} in a request. Put this "
                f"in its Modelfile:\n{''.join(lines)}Then add {' '.join(overrides)}."
            )


def _was_shortened(request: Request, prompt_tokens: int | None) -> bool:
    """Whether the server kept only the end of the request, which shows in nothing but its count.

    No tokenizer fits eight characters of ordinary text into a token. A low count may be a dummy.
    """
    characters = len(request.system) + len(request.text)
    return prompt_tokens is not None and 256 <= prompt_tokens < characters / 8


def _delay(attempt: int, retry_after: float) -> float:
    backoff = min(0.1 * 2.0 ** (attempt - 1), _LONGEST_BACKOFF) + random.uniform(0, 0.1)
    return max(backoff, min(retry_after, _LONGEST_RETRY_AFTER))
