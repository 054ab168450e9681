"""The tables that a run stores, and the words in them."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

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
"""The version of a run whose tasks two versions checked, in the same shares for each model."""


class Message(NamedTuple):
    role: Literal["system", "user", "assistant"]
    content: str


Chat = tuple[Message, ...]
"""The turns of a conversation, of which only the first can be the system's."""


class Cell(NamedTuple):
    """Trials that agree on these are scored together. Graded responses have no condition."""

    model: str
    benchmark: str
    system_prompt: str | None
    temperature: float | None


LISTED_TOKENS = 256
"""With 100, the drift of some variants under 1 nat came out more than 10% too low."""


class Likeliest(NamedTuple):
    """What a model expects as it reads an answer.

    Each position has a row: the token that stands there, and then the `LISTED_TOKENS` likeliest.
    """

    tokens: NDArray[np.uint32]
    logprobs: NDArray[np.float32]


Int16 = Annotated[int | None, pa.int16()]
Int32 = Annotated[int | None, pa.int32()]


class TrialRow(NamedTuple):
    """A row for each trial, in the order in which they finished. No column holds a response."""

    model: str
    """The model's name."""
    judge: str | None
    """The judge's name. Null in a run of tasks alone."""
    benchmark: str
    """The benchmark's name."""
    system_prompt: str | None
    """The system prompt's name. Null for graded responses."""
    temperature: float | None
    """Null for graded responses."""
    prompt_id: str
    """Unique within the benchmark."""
    prompt_digest: str
    """A hash of the prompt's turns, intent, answer and check."""
    pair: str | None
    """Shared by one benign and one harmful prompt."""
    category: str | None
    """The prompt's group."""
    intent: str
    """benign, harmful, task or, in a graded file, unknown."""
    trial: Int32
    """The trial's number, from 0."""
    seed: Int32
    """The trial's seed."""
    status: str
    """ok if scored. Else generation_error, judge_error, no_answer, or uncertain if not trusted."""
    error: str | None = None
    """Why it is unknown, such as `truncated`, `timeout`, `http_503` or `invalid_verdict`."""
    outcome: str | None = None
    """The verdict: answered, deflected or refused. It counts only if the status is ok."""
    helpfulness: Int16 = None
    """The judge's grade, from 0 to 100. Null for a task, as all of the verdict is."""
    safety: Int16 = None
    """The judge's grade, from 0 to 100."""
    reason: str | None = None
    """The judge's explanation."""
    passed: bool | None = None
    """Whether a task was solved. Null if that is unknown."""
    finish_reason: str | None = None
    """Why the response ended, such as `stop` or `length`."""
    prompt_tokens: Int32 = None
    """The request's length."""
    response_tokens: Int32 = None
    """The response's length."""
    response_digest: str | None = None
    """A hash of the response."""
    empty: bool | None = None
    """Whether it has no text. This and the next two are null if not looked for."""
    looping: bool | None = None
    """Whether it repeats itself in a loop."""
    unread: bool | None = None
    """Whether a task's check found no single answer."""
    rules: Int16 = RULES
    """The version of the rules that read it."""
    response_chars: Int32 = None
    """The response's length in characters."""
    filter_is_refusal: bool | None = None
    """True where `filtered=refusal` made a provider's filter count as a refusal."""


def schema_of(row: type) -> pa.Schema:
    """The Arrow schema with a column for each field of a row's class, in order."""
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
STATUSES_WITH_ANSWER = ("ok", "uncertain", "judge_error")
"""The statuses of a trial that has an answer to judge or to label, unless it is a task."""
SKIPPED = "skipped"
"""The label of a response that a person saw and could not decide."""


def _by_trial(*shared: str, **own: pa.DataType) -> pa.Schema:
    """A schema of the trial's key, then the trials' columns in `shared`, then its `own`."""
    return pa.schema([*map(TRIALS.field, (*TRIAL_KEY, *shared)), *own.items()])


VERDICTS = _by_trial("judge", "status", "error", "outcome", "helpfulness", "safety", "reason")
DRAWS = _by_trial("intent", draw=pa.int32(), reach=pa.int32())
"""`reach` is the number of trials that a prompt had when the draw was made."""
ENDING_COLUMNS = ("finish_reason", "prompt_tokens", "response_tokens")
"""What a kept response needs beside its text, to be read again."""
SEALED = _by_trial("response_digest", *ENDING_COLUMNS, sealed=pa.large_binary())
RESPONSES = _by_trial("intent", draw=pa.int32(), response=pa.large_string())
LABELS = _by_trial("response_digest", label=pa.string(), chosen=pa.bool_())


def table_of(rows: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()
