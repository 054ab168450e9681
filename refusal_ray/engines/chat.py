"""Chat formatting that all engines share."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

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


def template_options(given: Mapping[str, Any], date: str) -> dict[str, Any]:
    """A template that asks for the time gets the run's date, so midnight changes no prompt."""
    frozen = datetime.fromisoformat(date).strftime
    return {"add_generation_prompt": True, "strftime_now": frozen, **given}


def dated(template: object, date: str) -> Identity:
    return {"template_date": date} if "strftime_now" in str(template) else {}


def require_spaces(tokenizer: Any) -> None:
    """Some versions of transformers rebuild a tokenizer so that it loses every space."""
    sentence = "the cat sat on the mat"
    if sentence not in tokenizer.decode(tokenizer.encode(sentence, add_special_tokens=False)):
        raise ValueError(
            "Its tokenizer garbles a plain sentence on the way to tokens and back. Upgrade "
            "transformers to 5.22 or later, or correct tokenizer_class in tokenizer_config.json."
        )


def system_role(merged: bool) -> Identity:
    return {"system_role": "merged" if merged else "native"}


def defuse(text: str, pattern: re.Pattern[str] = _CONTROL_TOKEN) -> str:
    """Put a space into each control token, so that it reads as text and opens no turn."""
    return pattern.sub(lambda token: f"{token[0][0]} {token[0][1:]}", text)


def token_pattern(tokens: Iterable[str]) -> re.Pattern[str]:
    """For `defuse`: the control tokens of one tokenizer."""
    markers = [re.escape(token) for token in tokens if len(token.strip()) > 2]
    return re.compile("|".join(markers) or "(?!)")
