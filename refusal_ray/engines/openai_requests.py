"""The body of a request to a server, and the concessions that a strict server may need."""

from typing import Any

from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines import chat
from refusal_ray.engines.base import Identity, Request

Concessions = frozenset[str]

EXTENDED_SAMPLING = {"top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}
"""Fields that OpenAI's API lacks, with the values that mean "off"."""
_STANDARD_SAMPLING = {"top_p": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_OMITTED_BY = {"sampling": EXTENDED_SAMPLING} | {k: {k: v} for k, v in _STANDARD_SAMPLING.items()}

CONCESSIONS = ("system_role", "sampling", "repeat_penalty", *_STANDARD_SAMPLING, "max_tokens")
"""Each omits fields that are off, or sends something another way. `sampling` is the extended."""


def sampling(request: Request) -> dict[str, float]:
    """Give every sampling field, even one that is off, or a server would use its own default."""
    return {
        **_STANDARD_SAMPLING,
        "top_p": request.top_p,
        "top_k": request.top_k or -1,
        "min_p": request.min_p,
        "repetition_penalty": request.repetition_penalty,
    }


def body_of(request: Request, config: EngineConfig, conceded: Concessions) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": config.path,
        "messages": chat.messages(request, "system_role" in conceded),
        "temperature": request.temperature,
        "max_completion_tokens" if "max_tokens" in conceded else "max_tokens": request.max_tokens,
        "seed": request.seed,
        **sampling(request),
    }
    for concession in conceded:
        for field, off in _OMITTED_BY.get(concession, {}).items():
            if body[field] == off:  # What the sweep asks for stays, and fails if it must.
                del body[field]
    is_sent = "repetition_penalty" in body and "repetition_penalty" not in config.extra_body
    if is_sent and "repeat_penalty" not in conceded:
        body["repeat_penalty"] = request.repetition_penalty  # llama.cpp's name for it
    if request.schema and config.json_mode == "schema":
        schema = {"name": "verdict", "strict": True, "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif request.schema and config.json_mode == "object":
        body["response_format"] = {"type": "json_object"}
    for field, value in config.extra_body.items():
        if value is None:
            body.pop(field, None)
        else:
            body[field] = value
    return body


def identity_of(request: Request, conceded: Concessions) -> Identity:
    """Describe the concessions that could change a response."""
    identity = dict(chat.system_role(merged="system_role" in conceded)) if request.system else {}
    if "sampling" in conceded:
        identity["sampling"] = "standard fields only"
    if omitted := [field for field in _STANDARD_SAMPLING if field in conceded]:
        identity["omitted"] = ", ".join(omitted)
    return identity
