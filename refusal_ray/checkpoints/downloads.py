"""Downloads a checkpoint's weights, and finds out beforehand whether this node can."""

import os
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_url
from huggingface_hub.errors import GatedRepoError

from refusal_ray.checkpoints import hub, layouts, tensors
from refusal_ray.checkpoints.layouts import ADAPTER_LAYOUTS, HF_LAYOUTS, MISTRAL_LAYOUTS
from refusal_ray.config.schema import EngineConfig
from refusal_ray.errors import UsageError


@dataclass(frozen=True)
class Weights:
    """The weights of a pinned checkpoint or adapter: a folder, or a commit on the Hub."""

    path: str
    revision: str | None
    gb: float | None = None
    """Their size as the driver found it."""
    cache: str | None = None
    settings_file: str = hub.MODEL_FILE
    layouts: tuple[str, ...] = HF_LAYOUTS
    """The first of these that the Hub has is downloaded."""


@dataclass(frozen=True)
class Access:
    """What a node says of some weights: why it cannot get them, or what a download would take."""

    fault: str = ""
    cache: str = ""
    """Empty if there is nothing to download."""
    whole_gb: float = 0.0
    cached_gb: float = 0.0
    free_gb: float = 0.0


def weights_of(config: EngineConfig, gb: float | None = None) -> list[Weights]:
    """List the checkpoint's weights, then any adapter's."""
    cache = config.engine_args.get("download_dir") or config.engine_args.get("cache_dir")
    if config.revision and config.kind.prefers_mistral_layout():
        order = MISTRAL_LAYOUTS + HF_LAYOUTS
    else:
        order = HF_LAYOUTS + MISTRAL_LAYOUTS
    base = Weights(config.path, config.revision, gb, str(cache) if cache else None, layouts=order)
    if not config.lora:
        return [base]
    source = config.lora, config.lora_revision
    return [base, Weights(*source, settings_file=hub.ADAPTER_FILE, layouts=ADAPTER_LAYOUTS)]


def download(weights: Weights) -> Path:
    """Return a folder that holds all that an engine reads."""
    names = _hub_files(weights) if weights.revision else []
    return hub.folder(weights.path, weights.revision, names, weights.cache)


def download_checked(config: EngineConfig) -> Path:
    """Return the checkpoint's folder, once its weights and any adapter's are known to be finite."""
    folders = []
    for weights in weights_of(config):
        folder = download(weights)
        if weights.revision:
            files = [folder / name for name in _hub_files(weights)]
        else:
            files = layouts.loaded_files(folder, weights.layouts)
        tensors.require_finite(files, config.ignore_tensors)
        folders.append(folder)
    return folders[0]


def check_access(weights: Mapping[str, Sequence[Weights]]) -> dict[str, list[Access]]:
    """Run on a node, for the weights of each engine. Those that engines share are tried once."""
    distinct = {each for some in weights.values() for each in some}
    with ThreadPoolExecutor(hub.THREADS) as threads:
        found = dict(zip(distinct, threads.map(_check, distinct), strict=True))
    return {key: [found[each] for each in some] for key, some in weights.items()}


def _hub_files(weights: Weights) -> list[str]:
    """Name the files of the first layout that can be had."""
    source = weights.path, weights.revision
    listing, folder = hub.files(*source, weights.cache), hub.folder(*source, cache=weights.cache)
    for layout in weights.layouts:
        # A repository can have a stale index, and a cache the index of a layout that it lacks.
        if layout in listing:
            names = layouts.file_names(folder, layout)
            if any(name in listing or "/" in name for name in names):
                return names
    raise UsageError(f"{weights.path} has no weight files that can be had here.")


def _check(weights: Weights) -> Access:
    try:
        return _check_hub(weights) if weights.revision else _check_folder(weights)
    except OSError as error:
        return Access(f"it cannot read {error.filename} ({error.strerror})")
    except UsageError as error:
        return Access(str(error).removesuffix("."))


def _check_folder(weights: Weights) -> Access:
    folder = Path(weights.path)
    if not (files := layouts.present_files(folder)):
        return Access(f"it has no checkpoint in {folder}. Put it on a disk that every node sees")
    for file in (folder / weights.settings_file, *files):
        file.open("rb").close()
    size = layouts.weights_bytes(folder)
    if weights.gb and size / 1e9 != weights.gb:
        return Access(
            f"its {folder} has {size:,} bytes of weights, and the driver's has "
            f"{weights.gb * 1e9:,.0f}"
        )
    return Access()


def _check_hub(weights: Weights) -> Access:
    snapshot = hub.snapshot(weights.path, str(weights.revision), weights.cache)
    cache = snapshot.parents[2]
    for layout in weights.layouts:
        files = layouts.loaded_files(snapshot, [layout])
        if files and all(map(Path.exists, files)):
            return Access()
    try:
        _content_hash(weights, weights.settings_file)
    except GatedRepoError:
        return Access(f"{weights.path} is gated. Accept its terms on the Hub, and set HF_TOKEN")
    except Exception as error:  # Those of the HTTP library are no OSError.
        return Access(
            f"it cannot download {weights.path} ({type(error).__name__}), which is not in its "
            f"cache {cache}. Check its network and HF_TOKEN, or download it there first"
        )
    cached_gb = _cached_bytes(weights, snapshot) / 1e9
    disk = next(folder for folder in (cache, *cache.parents) if folder.exists())
    if not os.access(disk, os.W_OK):
        return Access(f"it cannot write {weights.path} to its cache {cache}. Set HF_HOME there")
    return Access("", str(cache), weights.gb or 0, cached_gb, shutil.disk_usage(disk).free / 1e9)


def _cached_bytes(weights: Weights, snapshot: Path) -> int:
    """Count by content too, since the commit may differ from a cached one only in its README."""

    def cached_size(name: str) -> int:
        with suppress(OSError):
            return (snapshot.parents[1] / "blobs" / _content_hash(weights, name)).stat().st_size
        return 0

    if not any(map(layouts.present_files, snapshot.parent.glob("*"))):
        return 0
    with ThreadPoolExecutor(hub.THREADS) as threads:
        by_content = sum(threads.map(cached_size, _hub_files(weights)))
    return max(by_content, layouts.weights_bytes(snapshot))


def _content_hash(weights: Weights, name: str) -> str:
    """Ask the Hub for a file's hash, under which the cache keeps it."""
    return str(get_hf_file_metadata(hf_hub_url(weights.path, name, revision=weights.revision)).etag)
