"""Where the presets and data sets are, and paths and text files as users give them."""

import os
from pathlib import Path

import webencodings
from platformdirs import user_config_path

_PACKAGE = Path(__file__).parent
# A wheel carries both folders inside the package. In a checkout they lie beside it, so datasets/
# must never get an __init__.py: it would hide Hugging Face's package of that name.
_ROOT = _PACKAGE if (_PACKAGE / "conf" / "config.yaml").is_file() else _PACKAGE.parent
CONF, DATASETS = _ROOT / "conf", _ROOT / "datasets"


def user_path(text: str | os.PathLike[str]) -> Path:
    """Expand ~, which a shell leaves as it is after an equals sign."""
    # Path.expanduser would raise for an unknown user.
    return Path(os.path.expanduser(text))  # noqa: PTH111


def file_text(path: Path) -> str:
    """Read UTF-8, or what a byte-order mark names, and turn each line end into a line feed."""
    text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
    return str(text).replace("\r\n", "\n").replace("\r", "\n")


def find_file(source: str, near: Path | None) -> Path:
    """Find a file at its path, or else in `near`, the folder of the config that it came with."""
    path = user_path(source)
    if near and not path.exists() and (near / path.name).exists():
        return near / path.name
    return path


def settings_folder() -> Path:
    """The folder that holds the user's encryption key and the engines that they trust."""
    return user_config_path("refusal-ray")
