"""Keeps Ray from calling out. This module does not import Ray, which reads some of it at import."""

import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # A head posts one last report to say that reports are off. This fails before it connects.
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "VLLM_NO_USAGE_STATS": "1",
}
LOOPBACK = {
    # Otherwise Ray and vLLM find their own address by opening a socket towards 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if os.uname().sysname == "Darwin" else "lo",
}


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def private_head() -> Iterator[dict[str, str]]:
    """The variables under which to start a head that stays on loopback.

    A head probes cloud metadata servers, even with usage reports off, unless its home folder
    names a provider. Its workers inherit that home, so they are told the real one.
    """
    with TemporaryDirectory(prefix="refusal-ray-home-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        yield {
            **QUIET,
            **LOOPBACK,
            "HOME": home,
            # Other users of the machine can reach loopback ports too.
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            # By default engines would yield their cores to Ray's own housekeeping.
            "RAY_worker_niceness": "0",
            "REFUSAL_RAY_HOME": str(Path.home()),
            "XDG_CACHE_HOME": cache,
            "HF_HOME": os.environ.get("HF_HOME", f"{cache}/huggingface"),
        }


def real_home() -> dict[str, str]:
    """The variable that gives a worker of a private head the user's own home again."""
    return {"HOME": os.environ.get("REFUSAL_RAY_HOME") or os.environ.get("HOME", "/")}


def as_user(token: Mapping[str, str], function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function with the home and the Hub's token that an engine would have on this node."""
    with environment({**real_home(), **token}):
        return function(*arguments)
