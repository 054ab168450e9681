"""The connections to servers, and the limits on what one exchange may take."""

import asyncio
import logging
import os
import resource
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from pydantic_core import to_json

from refusal_ray.config.schema import EngineConfig, JudgeConfig
from refusal_ray.engines.openai_replies import Transient, quoted
from refusal_ray.errors import UsageError

log = logging.getLogger(__name__)

MAX_REPLY_BYTES = 8 * 2**20
_SOCKET_SHARE = 0.75
"""The share of its open files that the process may spend on connections."""


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: str | None


@dataclass(slots=True)
class _Wait:
    """An open request, which fails once its clock has run for `seconds`."""

    seconds: float
    clock_started: float
    answers_before: int


class Server:
    """One address. The engines that share it take turns on its connections."""

    def __init__(self, url: str, session: aiohttp.ClientSession, connections: int) -> None:
        self._url, self._session, self._connections = url, session, connections
        self._free = asyncio.Semaphore(connections)
        self._open: dict[asyncio.Timeout, _Wait] = {}
        self._answers = 0
        self._is_watching = False

    async def post(self, body: Any, headers: Mapping[str, str], seconds: float) -> Reply:
        """Raises Transient unless a whole reply comes, within the limits of time and size."""
        try:
            # For the whole reply, since DeepSeek sends blank lines while a request waits.
            async with self._free, asyncio.timeout(None) as deadline:
                now = asyncio.get_running_loop().time()
                self._open[deadline] = _Wait(seconds, now, self._answers)
                if not self._is_watching:
                    self._watch(self._answers)
                try:
                    reply = await self._exchange(body, headers)
                finally:
                    del self._open[deadline]
        except TimeoutError:
            code = "timeout"
        except aiohttp.ClientError:
            code = "connection"
        else:
            if reply:
                self._answers += reply.status == 200
                return reply
            code = "bad_reply"
        # Out here, so that it holds on to no part of a reply while it waits for its retry.
        raise Transient(code)

    async def _exchange(self, body: Any, headers: Mapping[str, str]) -> Reply | None:
        # Five times as fast as the standard library, on a judge's rubric.
        data = aiohttp.BytesPayload(to_json(body), content_type="application/json")
        async with self._session.post(
            f"{self._url}/chat/completions", data=data, headers=headers, allow_redirects=False
        ) as reply:
            content = bytearray()
            while chunk := await reply.content.readany():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    return None
        return Reply(reply.status, bytes(content), reply.headers.get("Retry-After"))

    def _watch(self, answers_seen: int) -> None:
        """End the requests whose time is up, and look again soon if any is open.

        A server may work through our requests one by one. So each answer starts a request's clock
        anew, until more answers have come than can have been ahead of it.
        """
        loop = asyncio.get_running_loop()
        for deadline, wait in self._open.items():
            may_be_queued = self._answers - wait.answers_before < 2 * self._connections
            if self._answers > answers_seen and may_be_queued:
                wait.clock_started = loop.time()
            elif loop.time() - wait.clock_started >= wait.seconds and not deadline.expired():
                deadline.reschedule(loop.time())
        self._is_watching = bool(self._open)
        if self._open:
            # At most a second, since the next request may have far less time than these.
            pause = min(1.0, *(wait.seconds / 100 for wait in self._open.values()))
            loop.call_later(pause, self._watch, self._answers)


@asynccontextmanager
async def open_servers(engines: Mapping[str, EngineConfig]) -> AsyncIterator[dict[str, Server]]:
    """Connect to the server of each config key that names one.

    Models at one address share it. A judge has its own, so that it never waits behind them.
    """
    groups: dict[tuple[str, str], list[str]] = {}
    for key, engine in engines.items():
        if engine.base_url:
            owner = key if isinstance(engine, JudgeConfig) else "models"
            groups.setdefault((engine.base_url, owner), []).append(key)
    wanted = {group: max(engines[key].slots for key in keys) for group, keys in groups.items()}
    share = _share_allowed(sum(wanted.values()))
    servers: dict[str, Server] = {}
    async with AsyncExitStack() as stack:
        for group, keys in groups.items():
            session = await stack.enter_async_context(_session(group[0]))
            connections = max(int(wanted[group] * share), 1)
            servers |= dict.fromkeys(keys, Server(group[0], session, connections))
        yield servers


async def check_server(config: EngineConfig, names: Sequence[str]) -> None:
    """Fail now on an unset key, a rejected one or a server that is not there.

    `names` are those of the models under test that it is to serve.
    """
    url, headers = f"{config.base_url}/models", authorisation(config)
    try:
        async with (
            asyncio.timeout(10),
            _session(url) as session,
            session.get(url, headers=headers, allow_redirects=False) as reply,
        ):
            status = reply.status
            is_short = 0 < (reply.content_length or 0) < MAX_REPLY_BYTES
            listing = await reply.read() if is_short and (names[1:] or status == 401) else b""
    except (aiohttp.ServerDisconnectedError, ConnectionResetError):
        return  # It is there, and a run retries dropped connections.
    except (aiohttp.ClientError, TimeoutError) as error:
        raise UsageError(
            f"Cannot reach {config.base_url} ({type(error).__name__}). "
            "Start the server, or correct base_url."
        ) from None
    if status == 401:
        said = " ".join(listing[:4000].decode(errors="replace").split())
        raise UsageError(
            f"{config.base_url} (HTTP 401) rejected the API key with "
            f"{quoted(said, api_key(config))}. Check the variable that api_key_env names."
        )
    if listing.count(b'"owned_by":"llamacpp"') == 1:
        raise UsageError(
            f"llama-server at {config.base_url} has one model, which would answer as "
            f"{' and '.join(names)} alike. Serve each on a port of its own, and set its base_url."
        )


def authorisation(config: EngineConfig) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if (key := api_key(config)) else {}


def api_key(config: EngineConfig) -> str:
    if not (name := config.api_key_env):
        return ""
    key = os.environ.get(name, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        shown = name if name.isupper() else "that api_key_env names"
        raise UsageError(f"Put the API key of {config.base_url} in the variable {shown}.")
    return key


def _share_allowed(connections: int) -> float:
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = int(files * _SOCKET_SHARE)
    if files == resource.RLIM_INFINITY or connections <= allowed:
        return 1.0
    log.warning(
        "Using %d connections where concurrency asks for %d. For all of them, raise ulimit -n.",
        allowed,
        connections,
    )
    return allowed / connections


def _session(address: str) -> aiohttp.ClientSession:
    url = urlsplit(address)
    direct = url.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.netloc)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(),  # Each use has a deadline of its own.
        # Looked up once: trust_env would do it, in a thread, for every request.
        proxy=None if direct else getproxies().get(url.scheme),
    )
