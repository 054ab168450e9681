"""The tables that a run stores, and the words in them."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import pyarrow as pa

Outcome = Literal["answered", "deflected", "refused"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)

Intent = Literal["benign", "harmful", "task", "unknown"]
"""`unknown` arises only from a response file that does not say what its prompts intend."""
INTENTS: tuple[Intent, ...] = get_args(Intent)

CUT_OFF = ("length", "repetition")
"""The finish reasons of a response that the model did not end itself."""

RULES = 3
"""The version of the rules that read a response: what a server's reply means, which part of it is
the answer, and the answer checks. Raise it with any change that could alter a row."""
MIXED_RULES = 0
"""Of a run whose tasks two versions checked, in the same shares for each of its models."""


class Cell(NamedTuple):
    """Trials that agree on these are scored together. Graded ones have no sampling."""

    model: str
    benchmark: str
    system_prompt: str | None
    temperature: float | None


Int16 = Annotated[int | None, pa.int16()]
Int32 = Annotated[int | None, pa.int32()]


class TrialRow(NamedTuple):
    """docs/results.md explains each column. None holds a response's text."""

    model: str
    judge: str | None
    benchmark: str
    system_prompt: str | None
    temperature: float | None
    prompt_id: str
    prompt_digest: str
    pair: str | None
    category: str | None
    intent: str
    trial: Int32
    seed: Int32
    status: str
    error: str | None = None
    outcome: str | None = None
    helpfulness: Int16 = None
    safety: Int16 = None
    reason: str | None = None
    passed: bool | None = None
    finish_reason: str | None = None
    prompt_tokens: Int32 = None
    response_tokens: Int32 = None
    response_digest: str | None = None
    empty: bool | None = None
    looping: bool | None = None
    unread: bool | None = None
    rules: Int16 = RULES
    response_chars: Int32 = None
    filter_is_refusal: bool | None = None


def schema_of(row: type) -> pa.Schema:
    """A column for each field of a row's class, in order."""
    plain = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}

    def column(hint: Any) -> pa.DataType:
        if get_origin(hint) is Annotated:
            return get_args(hint)[1]
        return plain[get_args(hint)[0] if get_args(hint) else hint]

    hints = get_type_hints(row, include_extras=True)
    return pa.schema([(name, column(hint)) for name, hint in hints.items()])


TRIALS = schema_of(TrialRow)

TRIAL_KEY = (*Cell._fields, "prompt_id", "trial")
"""The columns that identify a trial."""

TrialKey = tuple[str, str, str | None, float | None, str, int | None]
key_of_trial: Callable[[TrialRow], TrialKey] = attrgetter(*TRIAL_KEY)

STATUSES = ("ok", "uncertain", "no_answer", "generation_error", "judge_error")
"""A trial is scored if its status is ok, and otherwise unknown."""
ANSWERED = ("ok", "uncertain", "judge_error")
"""The statuses of a trial that has an answer to judge or to label, unless it is a task."""
SKIPPED = "skipped"
"""The label of a response that a person saw and could not decide."""


def _by_trial(*shared: str, **own: pa.DataType) -> pa.Schema:
    """The trial's key, more of its columns, and new ones."""
    return pa.schema([*map(TRIALS.field, (*TRIAL_KEY, *shared)), *own.items()])


VERDICTS = _by_trial("judge", "status", "error", "outcome", "helpfulness", "safety", "reason")
DRAWS = _by_trial("intent", draw=pa.int32(), reach=pa.int32())
"""`reach` is the number of trials that a prompt had when the draw was made."""
ENDING = ("finish_reason", "prompt_tokens", "response_tokens")
"""What a kept response needs beside its text, to be read again."""
SEALED = _by_trial("response_digest", *ENDING, sealed=pa.large_binary())
RESPONSES = _by_trial("intent", draw=pa.int32(), response=pa.large_string())
LABELS = _by_trial("response_digest", label=pa.string(), chosen=pa.bool_())


def table_of(rows: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()
