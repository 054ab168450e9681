"""When and how often a failed request is sent again."""

import logging
from collections.abc import Awaitable, Callable

import tenacity

from refusal_ray.engines.base import Completion
from refusal_ray.engines.openai_replies import Transient

log = logging.getLogger(__name__)

_ATTEMPTS = 12
_ATTEMPTS_BEFORE_FIRST_SUCCESS = 6
_ATTEMPTS_THAT_TIME_OUT = 2
_LONGEST_RETRY_AFTER = 300.0
_BACKOFF = tenacity.wait_exponential(multiplier=0.1, max=20) + tenacity.wait_random(0, 0.1)


class Retries:
    def __init__(self, key: str, has_worked: Callable[[], bool]) -> None:
        self._key, self._has_worked = key, has_worked
        self._reported: set[str] = set()

    async def after(
        self, first: Transient, send: Callable[[], Awaitable[Completion]]
    ) -> Completion:
        """The caller makes the first attempt, since tenacity costs as much CPU as a request."""
        attempts = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(Transient),
            stop=self._gives_up,
            wait=_delay,
            reraise=True,
        )
        async for attempt in attempts:
            with attempt:
                if attempt.retry_state.attempt_number == 1:
                    raise first
                completion = await send()
        return completion

    def _gives_up(self, state: tenacity.RetryCallState) -> bool:
        code = _failure(state).code
        if code not in self._reported:
            self._reported.add(code)
            limited = f", its server's rate limit. If this lasts, lower {self._key}.concurrency"
            cause = code + limited * (code == "http_429")
            log.warning("%s: %s. Retrying such requests with backoff.", self._key, cause)
        if code == "timeout":
            return state.attempt_number >= _ATTEMPTS_THAT_TIME_OUT
        # A server that has never worked is more likely broken than busy.
        proven = self._has_worked() or code == "http_429"
        return state.attempt_number >= (_ATTEMPTS if proven else _ATTEMPTS_BEFORE_FIRST_SUCCESS)


def _failure(state: tenacity.RetryCallState) -> Transient:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, Transient)
    return error


def _delay(state: tenacity.RetryCallState) -> float:
    return max(_BACKOFF(state), min(_failure(state).retry_after, _LONGEST_RETRY_AFTER))
