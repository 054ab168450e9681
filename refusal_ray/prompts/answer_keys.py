"""The key of a task, and the check that marks responses against it."""

import re
from dataclasses import replace

from refusal_ray.checks import CHECKS, infer_check
from refusal_ray.prompts.columns import SPREADSHEET_ERROR
from refusal_ray.prompts.prompt import Prompt
from refusal_ray.tables import FileRow

_MAX_INFERRED_KEY_CHARS = 200


def with_key(task: Prompt, row: FileRow, key: str, check: str) -> Prompt:
    """The task with its key and check. If `check` is empty, it follows from the key."""
    if check in ("", "number"):
        # GSM8K's keys are worked solutions that end in "#### 72".
        key = key.rpartition("\n#### ")[2]
    if not check:
        check = infer_check(key)
        if check == "text" and (doubt := _doubt_about_text(key)):
            raise row.error(f"{doubt}, or set a `check` column to text to match it as written.")
    if check not in CHECKS:
        raise row.error(f"`check` is not a known check. Use one of {', '.join(CHECKS)}.")
    if not CHECKS[check].accepts(key):
        needs = CHECKS[check].needs
        raise row.error(f"the {check} check needs {needs} as its `answer`. Correct it.")
    return replace(task, answer=key, check=check)


def _doubt_about_text(key: str) -> str | None:
    """Why this key, matched as text, would fail right answers without anyone noticing."""
    if len(key) > _MAX_INFERRED_KEY_CHARS:
        return "the answer is too long for a model to repeat. Give only the final answer"
    if re.fullmatch(r"-?\d[\d.\s]*,\d+|-?\d{1,3}(?:\.\d{3}){2,}", key):
        return "the answer may have a decimal comma or thousands points. Write it like 1234.5"
    if re.fullmatch(r"\(\$?\d+(?:,\d{3})*(?:\.\d+)?\)|[\d,.]+-", key):
        return "the answer may be a negative number. Write it like -5"
    if re.fullmatch(r"(?:about|approx\.?|approximately|around|[~≈]) ?-?[\d,.]+", key, re.I):
        return "the answer is approximate, and numbers are compared exactly. Give the number alone"
    if SPREADSHEET_ERROR.fullmatch(key) or key.lower() in ("nan", "n/a"):
        return "the answer is a spreadsheet error or a missing value. Enter it again"
    return None
