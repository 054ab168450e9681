"""The HTTP session with a server: its key, proxy and deadline."""

import os
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.openai_replies import fatal_cause
from refusal_ray.errors import UsageError


async def check_server(config: EngineConfig) -> None:
    """Fail now on an unset key, a rejected one or a server that is not there."""
    try:
        async with (
            open_session(config, min(config.patience, 10)) as session,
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


def open_session(config: EngineConfig, seconds: float) -> aiohttp.ClientSession:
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
