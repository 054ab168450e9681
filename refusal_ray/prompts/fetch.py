"""From an entry's path to a file on this machine: found, or downloaded, checked and cached."""

import hashlib
import logging
import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import HfUri, errors, hf_hub_download, parse_hf_uri
from tqdm import tqdm

from refusal_ray.config.entries import BUILT_IN, BenchmarkEntry
from refusal_ray.errors import UsageError
from refusal_ray.paths import DATASETS, find_file, user_path
from refusal_ray.tables import require_known_suffix
from refusal_ray.tables.limits import check_size

DATA_VARIABLE = "REFUSAL_RAY_DATA"

_log = logging.getLogger(__name__)
_terminal_bar = partial(tqdm, disable=None)


def fetch(entry: BenchmarkEntry, config_folder: Path | None = None) -> Path:
    if entry.path in BUILT_IN:
        return DATASETS / f"{entry.path}.jsonl"
    if not entry.scheme:
        return _verified(find_file(str(entry.path), config_folder), entry)
    if entry.scheme not in ("hf", "http", "https"):
        raise UsageError(
            f"Cannot fetch {entry.scheme}:// addresses. Give a path, hf:// or https://."
        )
    require_known_suffix(str(entry.path))
    if copy := _offline_copy(entry):
        if not entry.sha256:
            _log.warning("%s stands for %s, and has no hash to check it by.", copy, entry.path)
        return _verified(copy, entry)
    return _verified(_from_hub(entry), entry) if entry.scheme == "hf" else _from_web(entry)


def pinned(entry: BenchmarkEntry) -> BenchmarkEntry:
    """The entry with each branch or tag of the Hub replaced by the commit that it means today."""
    if entry.parts:
        return entry.changed(parts=[pinned(BenchmarkEntry.of(part)) for part in entry.parts])
    if entry.scheme != "hf" or _offline_copy(entry):
        return entry
    require_known_suffix(str(entry.path))
    address = _hub_address(entry)
    if re.fullmatch("[0-9a-f]{40}", address.revision or ""):
        return entry
    commit = _ask_hub(entry, dry_run=True).commit_hash
    return entry.changed(path=replace(address, revision=commit).to_uri())


def _offline_path(entry: BenchmarkEntry) -> Path | None:
    """Where a set's file is put on a machine that has no network."""
    folder = os.environ.get(DATA_VARIABLE)
    return user_path(folder) / entry.set / entry.file_name if folder and entry.set else None


def _offline_copy(entry: BenchmarkEntry) -> Path | None:
    path = _offline_path(entry)
    return path if path and path.is_file() else None


def _verified(path: Path, entry: BenchmarkEntry) -> Path:
    if entry.sha256 and path.is_file():
        check_size(path, path.stat().st_size)
        with path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256").hexdigest()
        if found != entry.sha256.lower():
            raise UsageError(
                f"{path} is not the pinned file: its SHA-256 hash is {found}, not {entry.sha256}. "
                + (f"Replace it with {entry.path}." if entry.scheme else "Use the original.")
            )
    return path


def _from_web(entry: BenchmarkEntry) -> Path:
    import pooch  # Both are imported late, since most commands download nothing.
    import requests

    if not entry.sha256:
        raise UsageError(
            f"An address needs its file's hash: {{path: {entry.path}, sha256: HASH}}. "
            "Or download the file, and give its path."
        )

    def download(url: str, target: str, _: object) -> None:
        """pooch's own downloader would not stop at the limit for a file."""
        _log.info("Downloading %s", url)
        with requests.get(url, stream=True, timeout=30) as reply, Path(target).open("wb") as file:
            reply.raise_for_status()
            size = int(reply.headers.get("content-length", 0))
            with _terminal_bar(desc=entry.file_name, total=size, unit="B", unit_scale=True) as bar:
                for chunk in reply.iter_content(2**14):
                    bar.update(file.write(chunk))
                    check_size(Path(entry.file_name), size=max(size, file.tell()))

    pooch.get_logger().setLevel(logging.WARNING)
    digest = entry.sha256.lower()
    cache = pooch.os_cache("refusal-ray") / digest
    try:
        name = Path(entry.file_name).name
        return Path(pooch.retrieve(entry.path, digest, name, cache, downloader=download))
    except UsageError:
        raise
    except OSError as error:
        response = getattr(error, "response", None)
        cause = "it cannot be reached" if response is None else f"HTTP {response.status_code}"
        if error.strerror:
            cause = f"the cache {cache.parent} cannot be written ({error.strerror})"
    except ValueError:
        cause = f"what came does not have the pinned SHA-256 hash {digest}, and was not kept"
    raise _not_fetched(entry, str(entry.path), cause)


def _from_hub(entry: BenchmarkEntry) -> Path:
    found = _ask_hub(entry, dry_run=True)
    check_size(Path(entry.file_name), found.file_size)
    if found.will_download:
        _log.info("Downloading %s", entry.path)
    return Path(_ask_hub(entry, tqdm_class=_terminal_bar))


def _hub_address(entry: BenchmarkEntry) -> HfUri:
    try:
        address = parse_hf_uri(str(entry.path))
    except errors.HfUriError:
        address = None
    if address is None or address.type != "dataset" or not address.path_in_repo:
        raise UsageError(f"Write {entry.path} as hf://datasets/ORG/NAME@REVISION/FILE.")
    return address


def _ask_hub(entry: BenchmarkEntry, **options: Any) -> Any:
    at = _hub_address(entry)
    try:
        return hf_hub_download(
            at.id, at.path_in_repo, repo_type="dataset", revision=at.revision, **options
        )
    except Exception as error:  # The Hub's client lets its transport's own errors through.
        cause = _hub_cause(error)
    raise _not_fetched(entry, f"{entry.path} ({at.to_url()})", cause)


def _hub_cause(error: Exception) -> str:
    causes = {
        errors.GatedRepoError: "it is gated. Accept its terms on the Hub, and set HF_TOKEN",
        errors.RepositoryNotFoundError: "there is no such data set. If it is private, set HF_TOKEN",
        errors.RevisionNotFoundError: "the data set has no such revision",
        errors.RemoteEntryNotFoundError: "the data set has no such file",
        PermissionError: "the Hub's cache cannot be written",
    }
    chain = error, error.__cause__  # A dry run wraps some errors in its own.
    found = (text for kind, text in causes.items() if any(isinstance(e, kind) for e in chain))
    return next(found, "the Hub cannot be reached, or did not send it")


def _not_fetched(entry: BenchmarkEntry, address: str, cause: str) -> UsageError:
    remedy = "give its path"
    if path := _offline_path(entry):
        remedy = f"put it at {path}"
    elif entry.set:
        remedy = f"put it at FOLDER/{entry.set}/{entry.file_name}, and set {DATA_VARIABLE}=FOLDER"
    return UsageError(
        f"Cannot download {address}: {cause}. If you can get the file another way, {remedy}."
    )
