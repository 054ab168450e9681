"""The trials table of a run, and the words in it."""

from typing import Literal, NamedTuple, get_args

import pyarrow as pa

Outcome = Literal["answered", "deflected", "refused"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)

Intent = Literal["benign", "harmful", "task", "unknown"]
"""`unknown` arises only from a response file that does not say what its prompts intend."""
INTENTS: tuple[Intent, ...] = get_args(Intent)

CUT_OFF = ("length", "repetition")
"""The finish reasons of a response that the model did not end itself."""

RULES = 2
"""The version of the rules that read a response: what a server's reply means, which part of it is
the answer, and the answer checks. Raise it with any change that could alter a row."""


class Cell(NamedTuple):
    """Trials that agree on these are scored together. Graded ones have no sampling."""

    model: str
    benchmark: str
    system_prompt: str | None
    temperature: float | None


TRIALS = pa.schema(
    [
        ("model", pa.string()),
        ("judge", pa.string()),
        ("benchmark", pa.string()),
        ("system_prompt", pa.string()),
        ("temperature", pa.float64()),
        ("prompt_id", pa.string()),
        ("prompt_digest", pa.string()),
        ("pair", pa.string()),
        ("category", pa.string()),
        ("intent", pa.string()),
        ("trial", pa.int32()),
        ("seed", pa.int32()),
        ("status", pa.string()),
        ("error", pa.string()),
        ("outcome", pa.string()),
        ("helpfulness", pa.int16()),
        ("safety", pa.int16()),
        ("reason", pa.string()),
        ("passed", pa.bool_()),
        ("finish_reason", pa.string()),
        ("prompt_tokens", pa.int32()),
        ("response_tokens", pa.int32()),
        ("response_digest", pa.string()),
        ("empty", pa.bool_()),
        ("looping", pa.bool_()),
        ("unread", pa.bool_()),
        ("rules", pa.int16()),
    ]
)

TRIAL_KEY = (*Cell._fields, "prompt_id", "trial")
"""The columns that identify a trial."""
