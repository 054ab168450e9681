"""Any server that speaks OpenAI's chat completions."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines import chat
from refusal_ray.engines.base import Completion, Identity, Request, Witness
from refusal_ray.engines.openai_replies import Transient, fatal_cause, read_error, read_success
from refusal_ray.engines.openai_retries import Retries
from refusal_ray.engines.openai_session import open_session
from refusal_ray.errors import RunError

# vLLM's server and llama.cpp fill these from the checkpoint or their own defaults if left out.
_NEUTRAL_SAMPLING = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}

# What a server may reject, and how its errors say so. The request is then sent another way.
_REJECTIONS = {
    "system_role": re.compile(
        rb"(?i)system (role|message|prompt|instruction)|roles must alternate"
    ),
    "max_tokens": re.compile(rb"[Uu]se .?max_completion_tokens"),
    "sampling": re.compile("|".join(_NEUTRAL_SAMPLING).encode()),
}


class OpenAIEngine:
    def __init__(self, config: EngineConfig, session: aiohttp.ClientSession, witness: Witness):
        self._config = config
        self._session = session
        self._witness = witness
        self._url = f"{config.base_url}/chat/completions"
        self._slots = asyncio.Semaphore(config.slots)
        self._rejected: frozenset[str] = frozenset()
        self._accepted: set[str] = set()
        self._identity: Identity | None = None
        self._retries = Retries(config.path, has_worked=lambda: self._identity is not None)

    async def complete(self, request: Request) -> Completion:
        async with self._slots:
            try:
                return await self._post(request, self._rejected)
            except Transient as error:
                return await self._retries.after(error, lambda: self._post(request, self._rejected))

    async def _post(self, request: Request, rejected: frozenset[str]) -> Completion:
        try:
            async with self._session.post(
                self._url, json=self._body(request, rejected), allow_redirects=False
            ) as reply:
                body = await reply.read()
        except TimeoutError:
            raise Transient("timeout") from None
        except aiohttp.ClientError:
            raise Transient("connection") from None
        if reply.status == 200:
            opens_reasoning = self._config.opens_reasoning and not request.schema
            completion, identity = read_success(body, opens_reasoning)
            self._note_success(request, rejected, identity)
            return completion
        if cause := fatal_cause(reply.status, body):
            raise RunError(f"{self._config.base_url} (HTTP {reply.status}) {cause}.")
        if reply.status in (400, 422):
            # Never what has worked before: an error may name a field only by echoing the request.
            for feature, complaint in _REJECTIONS.items():
                if feature not in rejected | self._accepted and complaint.search(body):
                    return await self._post(request, rejected | {feature})
        return read_error(reply.status, body, reply.headers.get("Retry-After"))

    def _note_success(self, request: Request, rejected: frozenset[str], reported: Identity) -> None:
        identity = dict(reported)
        if request.system:
            identity |= chat.system_role(merged="system_role" in rejected)
        if "sampling" in rejected:
            identity["sampling"] = "standard fields only"
        if identity != self._identity:
            self._witness(identity)
            self._identity = identity
            used = _REJECTIONS.keys() - (() if request.system else {"system_role"})
            self._rejected |= used & rejected
            self._accepted |= used - rejected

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
        if "sampling" not in rejected:
            body |= _NEUTRAL_SAMPLING
        if request.schema and config.json_mode == "schema":
            schema = {"name": "verdict", "strict": True, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif request.schema and config.json_mode == "object":
            body["response_format"] = {"type": "json_object"}
        return {k: v for k, v in (body | config.extra_body).items() if v is not None}


@asynccontextmanager
async def connect(config: EngineConfig, witness: Witness) -> AsyncIterator[OpenAIEngine]:
    async with open_session(config, config.patience) as session:
        yield OpenAIEngine(config, session, witness)
