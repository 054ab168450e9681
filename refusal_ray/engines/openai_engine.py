"""Any server that speaks OpenAI's chat completions."""

import asyncio
import logging
import random
import re
from typing import Any

from refusal_ray.config.schema import EngineConfig, JudgeConfig
from refusal_ray.engines import chat
from refusal_ray.engines.base import Completion, Identity, IdentityCheck, Request, RequestFailed
from refusal_ray.engines.openai_replies import (
    Rejected,
    Transient,
    fatal_cause,
    objection,
    read_reply,
)
from refusal_ray.engines.openai_session import Server, authorisation
from refusal_ray.errors import RunError, UsageError
from refusal_ray.text import joined

log = logging.getLogger(__name__)

_ATTEMPTS = 12
_ATTEMPTS_BEFORE_FIRST_SUCCESS = 6
_ATTEMPTS_THAT_TIME_OUT = 2
_LONGEST_BACKOFF, _LONGEST_RETRY_AFTER = 20.0, 300.0

# vLLM's server and llama.cpp fill these from the checkpoint or their own defaults if left out.
_NEUTRAL_SAMPLING = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}

OLLAMA = "fp_ollama"
"""Its system fingerprint."""
_IN_MODELFILE = {"repetition_penalty": "repeat_penalty"}

# What a server may reject, and how its errors say so. The request is then sent another way.
_REJECTIONS = {
    "system_role": re.compile(r"(?i)system (role|message|prompt|instruction)|roles must alternate"),
    "max_tokens": re.compile(r"[Uu]se \W{0,2}max_completion_tokens"),
    "sampling": re.compile("|".join(_NEUTRAL_SAMPLING)),
    "repeat_penalty": re.compile("repeat_penalty"),
}


class OpenAIEngine:
    def __init__(
        self, key: str, config: EngineConfig, server: Server, check_identity: IdentityCheck
    ) -> None:
        """`key` is the engine's place in the config, such as `judge`."""
        self._key, self._config = key, config
        self._server, self._check_identity = server, check_identity
        self._headers, self._patience = authorisation(config), config.patience
        self._slots = asyncio.Semaphore(config.slots)
        self._rejected: frozenset[str] = frozenset()
        self._accepted: set[str] = set()
        self._identity: Identity | None = None
        self._reported: set[str] = set()

    async def complete(self, request: Request) -> Completion:
        async with self._slots:
            attempt = 1
            while True:
                try:
                    return await self._post(request, self._rejected)
                except Transient as error:
                    seconds = _delay(attempt, error.retry_after)
                    if self._gives_up(error.code, attempt):
                        raise
                await asyncio.sleep(seconds)
                attempt += 1

    async def _post(self, request: Request, rejected: frozenset[str]) -> Completion:
        config, body = self._config, self._body(request, rejected)
        reply = await self._server.post(body, self._headers, self._patience)
        if cause := fatal_cause(reply.status, reply.body):
            raise RunError(f"{config.base_url} (HTTP {reply.status}) {cause}.")
        try:
            completion, identity = read_reply(*reply, config.opens_reasoning and not request.schema)
        except Rejected as error:
            if reply.status not in (400, 422):
                raise RequestFailed(error.code) from None
            # Never what has worked before.
            if unproven := [f for f in _REJECTIONS if f not in rejected | self._accepted]:
                said = objection(reply.body, error.complaint, (request.system, request.user))
                if feature := next((f for f in unproven if _REJECTIONS[f].search(said)), None):
                    return await self._post(request, rejected | {feature})
            raise RequestFailed(error.code, self._remedy(error.complaint, body)) from None
        if identity is not None:
            self._note_success(request, rejected, identity)
        if _was_shortened(request, completion.prompt_tokens):
            raise RequestFailed("context_length")
        return completion

    def _gives_up(self, code: str, attempt: int) -> bool:
        if code not in self._reported:
            self._reported.add(code)
            limited = f", its server's rate limit. If this lasts, lower {self._key}.concurrency"
            cause = code + limited * (code == "http_429")
            log.warning("%s: %s. Retrying such requests with backoff.", self._key, cause)
        if code == "timeout":
            return attempt >= _ATTEMPTS_THAT_TIME_OUT
        # A server that has never worked is more likely broken than busy.
        proven = self._identity is not None or code == "http_429"
        return attempt >= (_ATTEMPTS if proven else _ATTEMPTS_BEFORE_FIRST_SUCCESS)

    def _remedy(self, complaint: str, body: dict[str, Any]) -> str | None:
        """For a complaint about one of our fields. One that names many is echoing the request."""
        named = (body.keys() - {"model", "messages"}) & set(re.findall(r"\w+", complaint))
        if not 0 < len(named) < 4:
            return None
        key, fields = self._key, sorted(named)
        limit = f"a lower {key if isinstance(self._config, JudgeConfig) else 'sweep'}.max_tokens"
        special = dict.fromkeys(("max_tokens", "max_completion_tokens"), limit)
        plainer = "object" if self._config.json_mode == "schema" else "none"
        special["response_format"] = f"{key}.json_mode={plainer}"
        overrides = (special.get(field, f"{key}.extra_body.{field}=null") for field in fields)
        return f"it rejects {' and '.join(fields)}. Start a new run with {' '.join(overrides)}"

    def _note_success(self, request: Request, rejected: frozenset[str], reported: Identity) -> None:
        identity = dict(reported)
        if request.system:
            identity |= chat.system_role(merged="system_role" in rejected)
        if "sampling" in rejected:
            identity["sampling"] = "standard fields only"
        if identity != self._identity:
            if identity.get("system_fingerprint") == OLLAMA:
                self._refuse_ignored_sampling(request)
            self._check_identity(identity)
            self._identity = identity
            used = _REJECTIONS.keys() - (() if request.system else {"system_role"})
            self._rejected |= used & rejected
            self._accepted |= used - rejected

    def _refuse_ignored_sampling(self, request: Request) -> None:
        asked = _sampling(request).items()
        ignored = {k: v for k, v in asked if v != _NEUTRAL_SAMPLING[k]}
        if fields := [field for field in ignored if field not in self._config.extra_body]:
            lines = (f"  PARAMETER {_IN_MODELFILE.get(f, f)} {ignored[f]:g}\n" for f in fields)
            overrides = (f"{self._key}.extra_body.{field}=null" for field in fields)
            raise UsageError(
                f"Ollama serves {self._key}, and ignores {joined(fields)} in a request. Put this "
                f"in its Modelfile:\n{''.join(lines)}Then add {' '.join(overrides)}."
            )

    def _body(self, request: Request, rejected: frozenset[str]) -> dict[str, Any]:
        config = self._config
        limit = "max_completion_tokens" if "max_tokens" in rejected else "max_tokens"
        body: dict[str, Any] = {
            "model": config.path,
            "messages": chat.messages(request, "system_role" in rejected),
            "temperature": request.temperature,
            "top_p": request.top_p,
            limit: request.max_tokens,
            "seed": request.seed,
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
        }
        sampling = _sampling(request)
        if "sampling" in rejected:  # What the sweep asks for stays, and fails if it must.
            sampling = {k: v for k, v in sampling.items() if v != _NEUTRAL_SAMPLING[k]}
        body |= sampling
        is_sent = "repetition_penalty" in sampling.keys() - config.extra_body.keys()
        if is_sent and "repeat_penalty" not in rejected:
            body["repeat_penalty"] = request.repetition_penalty  # llama.cpp's name for it
        if request.schema and config.json_mode == "schema":
            schema = {"name": "verdict", "strict": True, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif request.schema and config.json_mode == "object":
            body["response_format"] = {"type": "json_object"}
        return {k: v for k, v in (body | config.extra_body).items() if v is not None}


def _sampling(request: Request) -> dict[str, float]:
    return {
        "top_k": request.top_k or -1,
        "min_p": request.min_p,
        "repetition_penalty": request.repetition_penalty,
    }


def _was_shortened(request: Request, prompt_tokens: int | None) -> bool:
    """Some servers keep only the end of a request, and show it in nothing but their count.

    No tokenizer fits eight characters of ordinary text into a token. A low count may be a dummy.
    """
    characters = len(request.system) + len(request.user)
    return prompt_tokens is not None and 256 <= prompt_tokens < characters / 8


def _delay(attempt: int, retry_after: float) -> float:
    backoff = min(0.1 * 2.0 ** (attempt - 1), _LONGEST_BACKOFF) + random.uniform(0, 0.1)
    return max(backoff, min(retry_after, _LONGEST_RETRY_AFTER))
