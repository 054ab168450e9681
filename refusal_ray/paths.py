"""Paths as users type them."""

import os
from pathlib import Path


def user_path(text: str | os.PathLike[str]) -> Path:
    """A shell does not expand ~ after an equals sign. Path.expanduser raises on an unknown user."""
    return Path(os.path.expanduser(text))  # noqa: PTH111
