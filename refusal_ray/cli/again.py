"""The typed command once more, with another judge, to be pasted into a shell."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress

from refusal_ray.config.overrides import jobs
from refusal_ray.errors import UsageError
from refusal_ray.privacy import REMOVED, for_saving, is_removed, is_secret, looks_secret

_JUDGE_KEY = re.compile(r"[+~]*judge(\.[^=]*)?=|~judge\b")


def with_judge(words: Sequence[str], overrides: Collection[str], judge: str) -> str:
    """The earlier judge's keys are left out, since they would apply to this one."""
    kept = [word for word in words if not (word in overrides and _JUDGE_KEY.match(word))]
    shown = [_without_secret(word) for word in kept]
    program = (
        ["refusal-ray"] if shutil.which("refusal-ray") else [sys.executable, "-m", "refusal_ray"]
    )
    reminder = "" if shown == kept else f", with your own text in place of {REMOVED}"
    return f"To use it{reminder}:\n  {shlex.join([*program, *shown, f'judge={judge}'])}"


def _without_secret(word: str) -> str:
    key, equals, value = word.partition("=")
    if os.path.exists(word) or os.path.exists(value):  # noqa: PTH110 (Path.exists can raise.)
        return word
    if looks_secret(key):
        return REMOVED
    return f"{key}='{REMOVED}'" if equals and _holds_secret(word) else word


def _holds_secret(override: str) -> bool:
    """A value that a later word replaces has passed no check, so each key is looked at too."""
    with suppress(UsageError):
        for edit in (edit for job in jobs([override], multirun=True) for edit in job):
            is_named_so = any(is_secret(name, edit.value) for name in edit.path[2:])
            if is_named_so or is_removed(for_saving(edit.value)):
                return True
    return looks_secret(override)
