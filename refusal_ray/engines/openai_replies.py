"""What a server's reply is: the model's answer, a provider's filter, or a failure.

A filter may count as a refusal, so it takes a known sign, and whatever is in doubt is a failure.
No text of a reply enters an error's message.
"""

import json
import re
import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from typing import Any

from refusal_ray.engines.base import Completion, Identity, RequestFailed
from refusal_ray.engines.chat import OPEN_TAG
from refusal_ray.text import printable

_FILTERED = "content_filter"
_FINISH_REASONS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "model_length", "max_tokens"), "length"),
    **dict.fromkeys(("content_filter", "content_filtered", "guardrail_intervened"), _FILTERED),
    **dict.fromkeys(("safety", "prohibited_content", "blocklist", "spii"), _FILTERED),
    **dict.fromkeys(("refusal", "sensitive"), _FILTERED),
    **dict.fromkeys(("insufficient_system_resource", "aborted", "abort", "error"), "aborted"),
    **dict.fromkeys(("network_error", "timeout", "cancelled", "canceled"), "aborted"),
    "repetition": "repetition",
}
# Each is matched against whole lines of `_described`, from their start.
_REFUSALS = re.compile(
    "|".join(
        (
            r"^code: (content_filter|content_policy_violation|ResponsibleAIPolicyViolation)$",
            r"^code: (data_inspection_failed|moderation_blocked)$",
            r"^code: invalid_prompt$(?s:.*)^message: .*(safety reasons|usage polic)",
            r"^message: (litellm\.\w+: )?(litellm\.)?ContentPolicyViolationError\b",
            r"^message: (litellm\..{0,100})?Content Exists Risk\b",  # DeepSeek
            r"^message: Output blocked by content filtering policy",  # Anthropic
            r"^message: .*requires moderation.*input was flagged|^flagged_input: ",  # OpenRouter
        )
    ),
    re.MULTILINE | re.IGNORECASE,
)
_REFUSING_STATUSES = (200, 400, 403, 422, 451)
_LIMIT = r"(max\w*( completion | output )?tokens|(^|the |its |model |'s )output( token)? limit)"
_CUT_OFF = re.compile(rf"(?i){_LIMIT}[^.]{{0,40}} (reached|hit)\b|\b(reached|hit) (the )?{_LIMIT}")
_DESCRIBING = ("code", "type", "param", "loc", "innererror", "metadata")
_MESSAGES = ("message", "msg", "detail", "error", "errors", "raw")
_TEXT_PARTS = ("text", "output_text")
_QUOTED_CHARS, _KEY_PIECE = 300, 8


class Failure(RequestFailed):
    """A failed request. `said` is the server's error, which is shown only for a probe."""

    def __init__(self, code: str, said: str = "", retry_after: float = 0.0) -> None:
        super().__init__(code)
        self.said, self.retry_after = said, retry_after


class Transient(Failure):
    """A failure that may pass, and so is retried."""


class Rejected(Failure):
    """The server objects to something in the request."""


def read_reply(
    status: int, body: bytes, retry_after: str | None, opens_reasoning: bool
) -> tuple[Completion, Identity | None]:
    """Read a reply, or raise a Failure. A filter's reply has the finish reason content_filter.

    There is no identity where the reply is an error.
    """
    try:
        if status != 200:
            return _read_error(status, _error_in(body), retry_after), None
        reply = json.loads(body)
        if error := reply.get("error") or reply["choices"][0].get("error"):
            return _read_error(status, error, retry_after), None
        return _completion(reply, opens_reasoning), _identity(reply)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Transient("bad_reply") from None


def quoted(said: str, key: str) -> str:
    """Quote an error as one short, printable line, without any piece of the API key."""
    if key:
        starts = range(max(len(key) - _KEY_PIECE, 0) + 1)
        pieces = [key[at : at + _KEY_PIECE] for at in starts]
        words = re.split(r"([\s\"']+)", said.replace(key, "[key]"))
        said = "".join("[key]" if any(p in word for p in pieces) else word for word in words)
    line = printable(said)
    return f'"{line}"' if len(line) <= _QUOTED_CHARS else f'"{line[:_QUOTED_CHARS]}…"'


def _error_in(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return body.decode(errors="replace")


def _read_error(status: int, error: Any, retry_after: str | None) -> Completion:
    """Raise the error as a Failure, unless it stands for a filtered or truncated response."""
    lines = list(_described(error))
    if status in _REFUSING_STATUSES and _REFUSALS.search("\n".join(lines)):
        return Completion("", _FILTERED)
    # The message, which comes last, says most.
    values = filter(None, (line.partition(": ")[2] for line in reversed(lines)))
    said = "; ".join(dict.fromkeys(values)) if lines else json.dumps(error, ensure_ascii=False)
    said = said[:4000]
    if status in (200, 400, 422) and _CUT_OFF.search(said):
        return Completion("", "length")
    if 300 <= status < 400:
        raise Failure("redirect")
    code = "bad_reply" if status == 200 else f"http_{status}"
    may_pass = retry_after or status in (200, 408, 409, 429) or status >= 500
    if may_pass and "insufficient_quota" not in said:
        raise Transient(code, said, _seconds(retry_after))
    raise (Rejected if status in (400, 413, 422) else Failure)(code, said)


def _described(error: Any, key: str = "message") -> Iterator[str]:
    """Give a line for each field that describes an error, and none that echoes the request."""
    if isinstance(error, dict):
        if error.get("flagged_input"):
            yield "flagged_input: "
        for name in _DESCRIBING:
            yield from _described(error.get(name), name)
        for name in _MESSAGES:
            part: Any = error.get(name)
            # OpenRouter passes on its provider's error as text.
            is_wrapped = name == "raw" and isinstance(part, str)
            yield from _described(_error_in(part.encode(errors="replace")) if is_wrapped else part)
    elif isinstance(error, list):
        for item in error[:10]:
            yield from _described(item, key)
    elif isinstance(error, str):
        yield f"{key}: {' '.join(error.split())[:2000]}"


def _completion(reply: Any, opens_reasoning: bool) -> Completion:
    choice, usage = reply["choices"][0], reply.get("usage") or {}
    finish = _finish_reason(choice.get("finish_reason"))
    native = _finish_reason(choice.get("native_finish_reason"))  # A gateway's provider's own.
    if native in (_FILTERED, "aborted", "length") and finish != _FILTERED:
        finish = native
    if finish == "aborted":
        raise Transient("aborted")
    message = (choice.get("message") or {}) if finish == _FILTERED else choice["message"]
    text, is_split = _text(message, finish)
    in_doubt = finish in (None, "other") or native == "other"
    if in_doubt and finish != _FILTERED and not (text or "").strip():
        # Nothing says that the model chose to be silent.
        raise Transient("bad_reply")
    if text is None or (opens_reasoning and not is_split):
        text = OPEN_TAG + (text or "")
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    return Completion(
        text.encode(errors="replace").decode(),  # It may end in half an emoji.
        finish or "stop",
        _count(usage.get("prompt_tokens")),
        _count(usage.get("completion_tokens")),
        _count(usage.get("prompt_cache_hit_tokens", cached)),
    )


def _finish_reason(given: Any) -> str | None:
    """Put it in our words. Gemini adds a cause, as in `content_filter: PROHIBITED_CONTENT`."""
    return _FINISH_REASONS.get(given.lower().partition(":")[0], "other") if given else None


def _text(message: Any, finish: str | None) -> tuple[str | None, bool]:
    """Give the message's text, and whether the server split reasoning off.

    The text is None if the message holds something, but no answer.
    """
    content = message.get("content")
    thought = message.get("reasoning_content") or message.get("reasoning")
    others = [thought, message.get("reasoning_details"), message.get("tool_calls")]
    if not (content is None or isinstance(content, str)):
        others += [part for part in content if part["type"] not in _TEXT_PARTS]
        content = "".join(part["text"] for part in content if part["type"] in _TEXT_PARTS)
    text: str = content or message.get("refusal") or ""
    # Some servers that find no end to the reasoning give it as the content too.
    is_copy = finish != "stop" and isinstance(thought, str) and text.strip() == thought.strip()
    return None if any(others) and (is_copy or not text.strip()) else text, any(others)


def _identity(reply: Any) -> Identity:
    """Read which model replied. Encoding rejects a lone surrogate, which no file could hold."""
    keys = ("model", "system_fingerprint")
    return {key: str(reply[key])[:200].encode().decode() for key in keys if reply.get(key)}


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**31 else None


def _seconds(retry_after: str | None) -> float:
    """Read a Retry-After header, which is a number of seconds or a date."""
    if not retry_after:
        return 0.0
    if re.fullmatch(r"\d+(\.\d+)?", retry_after):
        return float(retry_after)
    try:
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
