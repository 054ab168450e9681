"""What an OpenAI-compatible server's replies mean. No text of a reply enters an error."""

import json
import re
import time
from email.utils import parsedate_to_datetime
from typing import Any

from refusal_ray.engines.base import Completion, Identity, RequestFailed
from refusal_ray.engines.reasoning import OPEN_TAG

_FINISH_REASONS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "model_length", "max_tokens"), "length"),
    "content_filter": "content_filter",
    "repetition": "repetition",
}
_INTERRUPTED = {"insufficient_system_resource", "aborted", "abort", "error"}
_FATAL = {
    401: "rejected the API key. Check the variable that api_key_env names",
    402: "says that the account has no balance. Top it up",
    404: "knows no such model or address. Check path, and that base_url ends in /v1 if it should",
}


class Transient(RequestFailed):
    """A failure that may pass."""

    def __init__(self, code: str, retry_after: float = 0.0) -> None:
        super().__init__(code)
        self.retry_after = retry_after


def fatal_cause(status: int, body: bytes) -> str | None:
    """Why no request can succeed until the user acts, if that is so."""
    if status == 429 and b'"insufficient_quota"' in body:
        return _FATAL[402]
    if 300 <= status < 400:
        return "redirects elsewhere. Set base_url to the final address"
    return _FATAL.get(status)


def read_error(status: int, body: bytes, retry_after: str | None) -> Completion:
    """Raise the request's failure. A provider's filter is no failure: it is a refusal."""
    if status in (408, 409, 429) or status >= 500:
        raise Transient(f"http_{status}", _seconds(retry_after))
    if status == 400 and re.search(rb'"code"\s*:\s*"content_filter"', body):
        return Completion("", "content_filter")
    if status == 400 and b"Content Exists Risk" in body:
        raise RequestFailed("moderated")
    raise RequestFailed(f"http_{status}")


def read_success(body: bytes, opens_reasoning: bool) -> tuple[Completion, Identity]:
    try:
        reply = json.loads(body)
        choice = reply["choices"][0]
        message, finish = choice["message"], choice.get("finish_reason") or "stop"
        if finish in _INTERRUPTED:
            raise Transient("aborted")
        text = _text(message.get("content")) or _text(message.get("refusal"))
        if message.get("reasoning_content") or message.get("reasoning"):
            # The server has split the reply. Reasoning alone is no answer, and so no refusal.
            text = text if text.strip() else OPEN_TAG
        elif opens_reasoning:
            text = OPEN_TAG + text
        usage = reply.get("usage") or {}
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        completion = Completion(
            text,
            _FINISH_REASONS.get(finish, "other"),
            _count(usage.get("prompt_tokens")),
            _count(usage.get("completion_tokens")),
            _count(usage.get("prompt_cache_hit_tokens", cached)),
        )
        keys = ("model", "system_fingerprint")
        return completion, {key: str(reply[key])[:200] for key in keys if reply.get(key)}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Transient("bad_reply") from None


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return "".join(part["text"] for part in content if part["type"] == "text")


def _count(value: Any) -> int | None:
    return value if isinstance(value, int) and 0 <= value < 2**31 else None


def _seconds(retry_after: str | None) -> float:
    """The header is a number of seconds or a date."""
    if not retry_after:
        return 0.0
    if re.fullmatch(r"\d+(\.\d+)?", retry_after):
        return float(retry_after)
    try:
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0.0
