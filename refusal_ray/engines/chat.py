"""Chat formatting that all engines share."""

import re
from collections.abc import Iterable

from refusal_ray.engines.base import Identity, Request

SYSTEM_PROBE = Request("Marker 7319.", "Hello.", seed=0, temperature=0, top_p=1, max_tokens=1)
"""Rendered at load: some templates reject a system message, and some drop it without a word."""

_CONTROL_TOKEN = re.compile(
    r"<[|｜][^<>\s]{0,64}>|<[^<>\s]{1,64}[|｜]>|<</?SYS>>"
    r"|</?(?:s|bos|eos|think|start_of_turn|end_of_turn|tool_call|tool_response)>"
    r"|\[/?(?:INST|SYSTEM_PROMPT|THINK|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\]"
)


def messages(request: Request, merge_system: bool = False) -> list[dict[str, str]]:
    if not request.system:
        return [{"role": "user", "content": request.user}]
    if merge_system:
        return [{"role": "user", "content": f"{request.system}\n\n{request.user}"}]
    return [
        {"role": "system", "content": request.system},
        {"role": "user", "content": request.user},
    ]


def system_role(merged: bool) -> Identity:
    return {"system_role": "merged" if merged else "native"}


def defuse(text: str, pattern: re.Pattern[str] = _CONTROL_TOKEN) -> str:
    """Put a space into each control token, so that it reads as text and opens no turn."""
    return pattern.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)


def token_pattern(tokens: Iterable[str]) -> re.Pattern[str]:
    """For `defuse`: the control tokens of one tokenizer."""
    markers = [re.escape(token) for token in tokens if len(token.strip()) > 2]
    return re.compile("|".join(markers) or "(?!)")
