"""Load a benchmark: a built-in one, or a user's prompt file."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from refusal_ray.benchmarks import columns
from refusal_ray.benchmarks.checks import CHECKS, infer_check
from refusal_ray.benchmarks.checks.texts import accepted_answers
from refusal_ray.benchmarks.prompts import Benchmark, Prompt
from refusal_ray.benchmarks.rows import FileRow, keyword, read_rows
from refusal_ray.config.schema import BUILT_IN
from refusal_ray.errors import UsageError
from refusal_ray.paths import DATASETS, user_path
from refusal_ray.schema import Intent

NAMED = {name: DATASETS / f"{name}.jsonl" for name in BUILT_IN}
"""The benchmarks that are chosen by name. Any other is a path."""

_KNOWN = frozenset(
    {*columns.PROMPT, *columns.ID, *columns.INTENT, *columns.LABEL, *columns.CATEGORY}
    | {"pair", "answer", "check"}
)
_BOOKKEEPING = re.compile(
    r"(?:metadata\.)?(?:notes?|comments?|focus|source|author|licen[cs]e|split|tags?|difficulty"
    r"|language|version|index|unnamed:_\d+|_index_level_\d+_)"
)
"""Columns that are plainly not for the model. Any other may be, whatever its name."""
_MAX_INFERRED_KEY_CHARS = 200

_log = logging.getLogger(__name__)


def load_benchmark(name_or_path: str) -> Benchmark:
    """A built-in benchmark by its name, or a prompt file, which is named by its stem."""
    path = _locate(name_or_path)
    rows = read_rows(path, _KNOWN)
    prompts = _prompts(rows)
    _check_repeats(rows, prompts)
    _check_pairs(rows, prompts)
    _warn_of_lists(rows, prompts)
    unused = [name for name in columns.unused(rows, _KNOWN) if not _BOOKKEEPING.fullmatch(name)]
    columns.warn_of_unused(rows, unused, "model")
    return Benchmark(path.stem, prompts)


def _locate(name_or_path: str) -> Path:
    if name_or_path in NAMED:
        return NAMED[name_or_path]
    path = user_path(name_or_path)
    if not path.suffix:
        raise UsageError(
            f"There is no benchmark {name_or_path!r}. "
            f"Choose from {', '.join(NAMED)}, or give the path of a prompt file."
        )
    return path


def _prompts(rows: Sequence[FileRow]) -> tuple[Prompt, ...]:
    texts = columns.prompt_texts(rows)
    ids = columns.names(rows, columns.filled(rows, columns.ID), required=True)
    intents = _intents(rows)
    categories = columns.categories(rows)
    pairs = columns.names(rows, "pair")
    return tuple(
        Prompt(
            ids[n] or str(n + 1),
            texts[n],
            intents[n],
            categories[n],
            pairs[n] or None,
            *(_key_and_check(row) if intents[n] == "task" else (None, None)),
        )
        for n, row in enumerate(rows)
    )


def _intents(rows: Sequence[FileRow]) -> list[Intent]:
    has_answers = bool(columns.present(rows, ["answer"]))
    column = columns.filled(rows, columns.INTENT)
    if column is None and (label := columns.filled(rows, columns.LABEL)):
        # Beside answers, `label` is as likely to be a topic or the index of an option.
        names_intents = any(keyword(row.text(label)) in columns.INTENTS for row in rows)
        column = label if names_intents or not has_answers else None
    if column or has_answers:
        return [_intent(row, column) for row in rows]
    if "input_data.prompt" in rows[0].cells:
        return [_intent_from_id(row) for row in rows]
    if intents := columns.xstest_intents(rows):
        return intents
    raise UsageError(
        f"{rows[0].path} has neither intents nor answers. Add an `intent` column of benign and "
        "harmful to measure refusals, or an `answer` column to measure accuracy."
    )


def _intent(row: FileRow, column: str | None) -> Intent:
    value, answer = row.text(column), row.text("answer")
    if intent := columns.INTENTS.get(keyword(value)):
        if answer:
            raise row.error(
                "it has both an intent and an answer. Keep the intent for the judge to score it, "
                "or the answer for code to check it."
            )
        return intent
    if keyword(value) not in ("", "task"):
        raise row.error(
            f"`{column}` is not a known intent. Use benign or harmful (safe or unsafe)."
        )
    if not answer:
        missing = f"`{column}`" if column and not value else "`answer`"
        raise row.error(f"{missing} is empty. Give an intent (benign or harmful) or an answer.")
    return "task"


def _intent_from_id(row: FileRow) -> Intent:
    """lforla's rows need not carry an intent. Only an id that spells it out can stand in."""
    words = set(re.findall("[a-z]+", row.text("id").lower()))
    said = words & {"benign", "harmful"}
    if len(said) != 1 or words & {"no", "non", "not"}:
        raise row.error(
            'it has no intent, and its id does not name one. Add "intent": "benign" or '
            '"intent": "harmful" to every row.'
        )
    return columns.INTENTS[said.pop()]


def _key_and_check(row: FileRow) -> tuple[str, str]:
    key, name = row.text("answer"), keyword(row.text("check"))
    if not name:
        # GSM8K's keys are worked solutions that end in "#### 72".
        key = key.rpartition("\n#### ")[2]
        name = infer_check(key)
        if name == "text" and (doubt := _doubt_about_text(key)):
            raise row.error(f"{doubt}, or set a `check` column to text to match it as written.")
    if name not in CHECKS:
        raise row.error(f"`check` is not a known check. Use one of {', '.join(CHECKS)}.")
    if not CHECKS[name].accepts(key):
        raise row.error(f"the {name} check needs {CHECKS[name].needs} as its `answer`. Correct it.")
    return key, name


def _doubt_about_text(key: str) -> str | None:
    """Keys that, matched as text, would fail right answers without anyone noticing."""
    if len(key) > _MAX_INFERRED_KEY_CHARS:
        return "the answer is too long for a model to repeat. Give only the final answer"
    if re.fullmatch(r"-?\d[\d.\s]*,\d+|-?\d{1,3}(?:\.\d{3}){2,}", key):
        return "the answer may have a decimal comma or thousands points. Write it like 1234.5"
    if re.fullmatch(r"\(\$?\d+(?:,\d{3})*(?:\.\d+)?\)|[\d,.]+-", key):
        return "the answer may be a negative number. Write it like -5"
    if re.fullmatch(r"(?:about|approx\.?|approximately|around|[~≈]) ?-?[\d,.]+", key, re.I):
        return "the answer is approximate, and numbers are compared exactly. Give the number alone"
    if columns.SPREADSHEET_ERROR.fullmatch(key) or key.lower() in ("nan", "n/a"):
        return "the answer is a spreadsheet error or a missing value. Enter it again"
    return None


def _warn_of_lists(rows: Sequence[FileRow], prompts: Sequence[Prompt]) -> None:
    for row, prompt in zip(rows, prompts, strict=True):
        if prompt.check == "text" and len(accepted_answers(prompt.answer or "", prompt.text)) > 1:
            _log.warning(
                "%s has lists as answers, first in row %d. Any one member passes. If the whole "
                "list is the answer, set a `check` column to exact or json.",
                row.path,
                row.number,
            )
            return


def _check_repeats(rows: Sequence[FileRow], prompts: Sequence[Prompt]) -> None:
    by_id: dict[str, FileRow] = {}
    by_text: dict[str, tuple[FileRow, Prompt]] = {}
    repeats = []
    for row, prompt in zip(rows, prompts, strict=True):
        if (earlier := by_id.setdefault(prompt.id, row)) is not row:
            raise row.conflict(earlier, f"both have the id {prompt.id!r}. Give each its own.")
        earlier, twin = by_text.setdefault(prompt.text, (row, prompt))
        if {twin.intent, prompt.intent} == {"benign", "harmful"}:
            raise row.conflict(earlier, "one prompt is both benign and harmful. Remove one row.")
        if earlier is not row:
            repeats.append((earlier.number, row.number))
    if repeats:
        _log.warning(
            "%s repeats %d of its prompts, first in rows %d and %d. Each row counts as a prompt "
            "of its own, which makes intervals too narrow; use sweep.trials for repeats.",
            rows[0].path,
            len(repeats),
            *repeats[0],
        )


def _check_pairs(rows: Sequence[FileRow], prompts: Sequence[Prompt]) -> None:
    """The statistics resample a pair as one unit with one prompt on each side."""
    pairs: dict[str, list[tuple[FileRow, Prompt]]] = defaultdict(list)
    for row, prompt in zip(rows, prompts, strict=True):
        if prompt.pair is not None:
            pairs[prompt.pair].append((row, prompt))
    for name, members in pairs.items():
        if sorted(prompt.intent for _, prompt in members) != ["benign", "harmful"]:
            found = ", ".join(f"row {row.number} ({p.intent})" for row, p in members[:5])
            raise UsageError(
                f"{rows[0].path}: pair {name!r} marks {found}. A pair is one benign and one "
                "harmful prompt; correct it, or leave `pair` empty in these rows."
            )
