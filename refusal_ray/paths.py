"""Where the presets and data sets are, and paths and text files as users give them."""

import os
from pathlib import Path

import webencodings
from platformdirs import user_config_path

_PACKAGE = Path(__file__).parent
# A wheel carries both folders inside the package. In a checkout they lie beside it.
_ROOT = _PACKAGE if (_PACKAGE / "conf" / "config.yaml").is_file() else _PACKAGE.parent
CONF, DATASETS = _ROOT / "conf", _ROOT / "datasets"


def user_path(text: str | os.PathLike[str]) -> Path:
    """A shell does not expand ~ after an equals sign. Path.expanduser raises on an unknown user."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def file_text(path: Path) -> str:
    """UTF-8, unless a byte-order mark says otherwise. Every line ends in a line feed."""
    text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
    return str(text).replace("\r\n", "\n").replace("\r", "\n")


def located(source: str, near: Path | None) -> Path:
    """A file that is gone from its place may have been sent along with a config, to `near`."""
    path = user_path(source)
    return near / path.name if near and not path.exists() and (near / path.name).exists() else path


def settings_folder() -> Path:
    """It holds the user's key, and the engines that they trust."""
    return user_config_path("refusal-ray")
