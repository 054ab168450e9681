"""Any server that speaks OpenAI's chat completions."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import tenacity

from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines import chat
from refusal_ray.engines.base import Completion, Identity, Request, Witness
from refusal_ray.engines.openai_replies import Transient, fatal_cause, read_error, read_success
from refusal_ray.errors import RunError, UsageError

log = logging.getLogger(__name__)

# vLLM's server and llama.cpp fill these from the checkpoint or their own defaults if left out.
_NEUTRAL_SAMPLING = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}
_REJECTS_SAMPLING = re.compile("|".join(_NEUTRAL_SAMPLING).encode())
_REJECTS_SYSTEM = re.compile(rb"(?i)system (role|message|prompt|instruction)|roles must alternate")

_ATTEMPTS = 12
_ATTEMPTS_BEFORE_FIRST_SUCCESS = 6
_ATTEMPTS_THAT_TIME_OUT = 2
_LONGEST_RETRY_AFTER = 300.0
_BACKOFF = tenacity.wait_exponential(multiplier=0.1, max=20) + tenacity.wait_random(0, 0.1)


class OpenAIEngine:
    def __init__(self, config: EngineConfig, session: aiohttp.ClientSession, witness: Witness):
        self._config = config
        self._session = session
        self._witness = witness
        self._url = f"{config.base_url}/chat/completions"
        self._slots = asyncio.Semaphore(config.slots)
        self._concessions: dict[str, str] = {}
        self._identity: Identity | None = None
        self._reported: set[str] = set()

    async def complete(self, request: Request) -> Completion:
        async with self._slots:
            try:
                return await self._post(request, self._concessions)
            except Transient as error:
                first = error
            # Entered only now, because tenacity costs as much CPU time as a request does.
            retrying = tenacity.AsyncRetrying(
                retry=tenacity.retry_if_exception_type(Transient),
                stop=self._gives_up,
                wait=_delay,
                reraise=True,
            )
            async for attempt in retrying:
                with attempt:
                    if attempt.retry_state.attempt_number == 1:
                        raise first
                    completion = await self._post(request, self._concessions)
            return completion

    async def _post(self, request: Request, concessions: dict[str, str]) -> Completion:
        try:
            async with self._session.post(
                self._url, json=self._body(request, concessions), allow_redirects=False
            ) as reply:
                body = await reply.read()
        except TimeoutError:
            raise Transient("timeout") from None
        except aiohttp.ClientError:
            raise Transient("connection") from None
        if reply.status == 200:
            completion, identity = read_success(body)
            self._accept({**identity, **concessions}, concessions)
            return completion
        if cause := fatal_cause(reply.status, body):
            raise RunError(f"{self._config.base_url} (HTTP {reply.status}) {cause}.")
        if reply.status in (400, 422):
            # It is kept only if it helps: an error may mention these words by echoing the request.
            more = _concession(body).items() - concessions.items()
            if more and (self._identity is None or more <= self._concessions.items()):
                return await self._post(request, concessions | dict(more))
        return read_error(reply.status, body, reply.headers.get("Retry-After"))

    def _accept(self, identity: Identity, concessions: dict[str, str]) -> None:
        if identity != self._identity:
            self._witness(identity)
            self._identity, self._concessions = identity, concessions

    def _body(self, request: Request, concessions: dict[str, str]) -> dict[str, Any]:
        config = self._config
        body: dict[str, Any] = {
            "model": config.path,
            "messages": chat.messages(request, "system_role" in concessions),
            "temperature": request.temperature,
            "top_p": request.top_p,
            "max_tokens": request.max_tokens,
            "seed": request.seed,
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
        }
        if "sampling" not in concessions:
            body |= _NEUTRAL_SAMPLING
        if request.schema and config.json_mode == "schema":
            schema = {"name": "verdict", "strict": True, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif request.schema and config.json_mode == "object":
            body["response_format"] = {"type": "json_object"}
        if "max_completion_tokens" in config.extra_body:
            del body["max_tokens"]
        return {k: v for k, v in (body | config.extra_body).items() if v is not None}

    def _gives_up(self, state: tenacity.RetryCallState) -> bool:
        code = _failure(state).code
        if code not in self._reported:
            self._reported.add(code)
            log.warning("%s: %s. Retrying such requests with backoff.", self._config.path, code)
        if code == "timeout":
            return state.attempt_number >= _ATTEMPTS_THAT_TIME_OUT
        # A server that has never worked is more likely broken than busy.
        proven = self._identity is not None or code == "http_429"
        return state.attempt_number >= (_ATTEMPTS if proven else _ATTEMPTS_BEFORE_FIRST_SUCCESS)


@asynccontextmanager
async def connect(config: EngineConfig, witness: Witness) -> AsyncIterator[OpenAIEngine]:
    async with _session(config, config.patience) as session:
        yield OpenAIEngine(config, session, witness)


async def check_server(config: EngineConfig) -> None:
    """Fail now on an unset key, a rejected one or a server that is not there."""
    try:
        async with (
            _session(config, min(config.patience, 10)) as session,
            session.get(f"{config.base_url}/models", allow_redirects=False) as reply,
        ):
            status = reply.status
    except (aiohttp.ServerDisconnectedError, ConnectionResetError):
        return  # It is there, and a run retries dropped connections.
    except (aiohttp.ClientError, TimeoutError) as error:
        raise UsageError(
            f"Cannot reach {config.base_url} ({type(error).__name__}). "
            "Start the server, or correct base_url."
        ) from None
    if status == 401:
        raise UsageError(f"{config.base_url} (HTTP 401) {fatal_cause(status, b'')}.")


def _session(config: EngineConfig, seconds: float) -> aiohttp.ClientSession:
    headers = {}
    if name := config.api_key_env:
        key = os.environ.get(name, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            shown = name if name.isupper() else "that api_key_env names"
            raise UsageError(f"Put the API key of {config.base_url} in the variable {shown}.")
        headers["Authorization"] = f"Bearer {key}"
    url = urlsplit(str(config.base_url))
    direct = url.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.netloc)
    return aiohttp.ClientSession(
        headers=headers,
        connector=aiohttp.TCPConnector(limit=0),
        # A total deadline, since DeepSeek sends blank lines while a request waits.
        timeout=aiohttp.ClientTimeout(total=seconds),
        # Looked up once: trust_env would do it, in a thread, for every request.
        proxy=None if direct else getproxies().get(url.scheme),
    )


def _concession(error_body: bytes) -> dict[str, str]:
    """What to leave out of a request that the server rejected."""
    if _REJECTS_SYSTEM.search(error_body):
        return dict(chat.MERGED_SYSTEM_ROLE)
    return {"sampling": "standard fields only"} if _REJECTS_SAMPLING.search(error_body) else {}


def _failure(state: tenacity.RetryCallState) -> Transient:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, Transient)
    return error


def _delay(state: tenacity.RetryCallState) -> float:
    return max(_BACKOFF(state), min(_failure(state).retry_after, _LONGEST_RETRY_AFTER))
