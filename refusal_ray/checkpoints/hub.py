"""A model's files as a folder on this machine, whether it was named by a folder or a Hub id.

With no network, the Hub's client retries each file that it lacks for a minute. So the Hub is asked
once whether it is there, and libraries are given folders, which they take as they are.
"""

import functools
import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import (
    HfApi,
    RepoFile,
    constants,
    get_session,
    hf_hub_download,
    snapshot_download,
)
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from refusal_ray.config.schema import EngineConfig
from refusal_ray.errors import UsageError
from refusal_ray.paths import user_path

MODEL_FILE, ADAPTER_FILE = "config.json", "adapter_config.json"
THREADS = 8

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SETTINGS = re.compile(r".*\.(json|jinja|txt|py|tiktoken|model(\.v\w+)?)")
_SILENT_IF_MISSING = ["generation_config.json", "chat_template.jinja", "tokenizer_config.json"]
"""A model would load without these, and answer differently."""
_ANSWER_SECONDS, _REMEMBERED_SECONDS = 5, 300


def is_reachable() -> bool:
    period = int(time.monotonic() / _REMEMBERED_SECONDS)
    return not constants.HF_HUB_OFFLINE and _answers(constants.ENDPOINT, period)


def pinned(path: str, revision: str | None) -> tuple[str, str | None]:
    """Turn a name into an absolute folder, or a Hub id and a commit, which the rest here take.

    Without the Hub, a branch means the commit that was last downloaded.
    """
    if (place := user_path(path)).is_dir():
        if revision:
            raise UsageError(f"{place} is a folder, so it has no revision. Remove that key.")
        return str(place.absolute()), None
    if not _HUB_ID.fullmatch(path):
        raise UsageError(f"There is no checkpoint folder {path}.")
    with _explained(path, revision):
        # The cache names a snapshot's folder after its commit.
        with suppress(EntryNotFoundError):
            return path, _fetch(path, revision, MODEL_FILE).parent.name
        return path, _fetch(path, revision, ADAPTER_FILE).parent.name


def files(path: str, revision: str | None, cache: str | None = None) -> Mapping[str, int]:
    """Give the size of each top-level file, by name. With no Hub, only cached files are known."""
    if not revision:
        return _sizes(Path(path))
    with _explained(path, revision):
        # A private model that is cached needs no token.
        with suppress(RepositoryNotFoundError):
            if is_reachable():
                return _listing(constants.ENDPOINT, path, revision)
        # This raises if the cache knows that it lacks one of these files.
        options: dict[str, Any] = {"allow_patterns": _SILENT_IF_MISSING, "local_files_only": True}
        return _sizes(Path(snapshot_download(path, revision=revision, cache_dir=cache, **options)))


def folder(
    path: str, revision: str | None, weights: Iterable[str] = (), cache: str | None = None
) -> Path:
    """Return a folder with the settings, tokenizer, template and code, and the named `weights`."""
    if not revision:
        return Path(path)
    place = snapshot(path, revision, cache)
    names = [*filter(_SETTINGS.fullmatch, files(path, revision, cache)), *weights]
    missing = [name for name in names if not (place / name).exists()]
    with _explained(path, revision), ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(lambda name: _fetch(path, revision, name, cache), missing))
    return place


def base_folder(config: EngineConfig) -> Path:
    return folder(config.path, config.revision)


def adapter_folder(config: EngineConfig) -> Path:
    return folder(str(config.lora), config.lora_revision)


def snapshot(path: str, commit: str, cache: str | None) -> Path:
    """Return where the cache keeps a commit, whether or not it has been downloaded."""
    root = Path(cache or constants.HF_HUB_CACHE).expanduser()
    return root / f"models--{path.replace('/', '--')}/snapshots/{commit}"


def read_json(file: Path) -> Any:
    """Read a file of settings. One that is missing has none."""
    try:
        return json.loads(file.read_bytes()) if file.is_file() else {}
    except ValueError:
        raise UsageError(f"{file} is not valid JSON.") from None


@functools.cache
def _answers(endpoint: str, period: int) -> bool:
    """Ask the Hub whether it is there. A new `period` makes the remembered answer expire."""
    try:
        return not get_session().head(endpoint, timeout=_ANSWER_SECONDS).is_server_error
    except Exception:  # Those of the HTTP library are no OSError.
        return False


@functools.cache
def _listing(endpoint: str, path: str, commit: str) -> dict[str, int]:
    entries = HfApi(endpoint).list_repo_tree(path, revision=commit)
    return {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}


def _sizes(place: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in place.glob("*") if file.is_file()}


def _fetch(path: str, revision: str | None, name: str, cache: str | None = None) -> Path:
    options: dict[str, Any] = {"cache_dir": cache, "local_files_only": not is_reachable()}
    return Path(hf_hub_download(path, name, revision=revision, **options))


@contextmanager
def _explained(path: str, revision: str | None) -> Iterator[None]:
    """Turn any error of the Hub's client into a cause and a remedy."""
    try:
        yield
        return
    except GatedRepoError:
        cause = "is gated. Accept its terms on the Hub, and set HF_TOKEN"
    except RevisionNotFoundError:
        cause = f"has no revision {revision}"
    except Exception as error:  # Those of the HTTP library are no OSError.
        if is_reachable():
            cause = (
                "is no folder here, and cannot be fetched from the Hub "
                f"({getattr(error, 'strerror', None) or type(error).__name__}). "
                "Check the name and, for a private model, HF_TOKEN"
            )
        else:
            cause = (
                "is no folder here, the Hub cannot be reached, and the cache lacks all or part "
                f"of {f'its revision {revision}' if revision else 'it'}. Where there is a network, "
                "download it into this HF_HOME with `hf download`"
            )
    raise UsageError(f"{path} {cause}.")
