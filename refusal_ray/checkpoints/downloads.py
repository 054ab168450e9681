"""Whether this node can get at a checkpoint's weights, and getting them."""

import os
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_url
from huggingface_hub.errors import GatedRepoError

from refusal_ray.checkpoints import hub
from refusal_ray.checkpoints.identity import weight_files, weights_bytes
from refusal_ray.checkpoints.tensors import (
    ADAPTER_LAYOUTS,
    HF_LAYOUTS,
    MISTRAL_LAYOUTS,
    loaded_files,
    require_finite,
    stored_files,
)
from refusal_ray.config.schema import EngineConfig
from refusal_ray.errors import UsageError


@dataclass(frozen=True)
class Weights:
    """Of a pinned checkpoint or adapter: a folder, or a commit on the Hub."""

    path: str
    revision: str | None
    gb: float | None = None
    cache: str | None = None
    marker: str = hub.MODEL_FILE
    layouts: tuple[str, ...] = HF_LAYOUTS
    """Of several, the first that it has is downloaded."""


@dataclass(frozen=True)
class Reach:
    fault: str = ""
    cache: str = ""
    """Where they are still to be downloaded to, if anywhere."""
    whole_gb: float = 0.0
    cached_gb: float = 0.0
    free_gb: float = 0.0


def weights_of(config: EngineConfig, gb: float | None = None) -> list[Weights]:
    """The checkpoint's, then any adapter's."""
    cache = config.engine_args.get("download_dir") or config.engine_args.get("cache_dir")
    if config.revision and config.kind.prefers_mistral_layout():
        layouts = MISTRAL_LAYOUTS + HF_LAYOUTS
    else:
        layouts = HF_LAYOUTS + MISTRAL_LAYOUTS
    source = config.path, config.revision
    found = [Weights(*source, gb, str(cache) if cache else None, layouts=layouts)]
    if config.lora:
        source = config.lora, config.lora_revision
        found.append(Weights(*source, marker=hub.ADAPTER_FILE, layouts=ADAPTER_LAYOUTS))
    return found


def reach_each(weights: Mapping[str, Sequence[Weights]]) -> dict[str, list[Reach]]:
    distinct = {each for some in weights.values() for each in some}
    with ThreadPoolExecutor(hub.AT_ONCE) as threads:
        found = dict(zip(distinct, threads.map(_reach, distinct), strict=True))
    return {key: [found[each] for each in some] for key, some in weights.items()}


def download(weights: Weights) -> Path:
    """The folder that then holds all that an engine reads."""
    names = _hub_files(weights) if weights.revision else []
    return hub.folder(weights.path, weights.revision, names, weights.cache)


def download_checked(config: EngineConfig) -> Path:
    """The checkpoint's folder, once its weights and any adapter's are known to be numbers."""
    folders = []
    for weights in weights_of(config):
        folders.append(folder := download(weights))
        require_finite(loaded_files(folder, weights.layouts), config.ignore_tensors)
    return folders[0]


def _hub_files(weights: Weights) -> list[str]:
    source = weights.path, weights.revision
    names, folder = hub.files(*source, weights.cache), hub.folder(*source, cache=weights.cache)
    for layout in weights.layouts:
        # A repository can have a stale index, and a cache the index of a layout that it lacks.
        if layout in names:
            stored = stored_files(folder, layout)
            if any(name in names or "/" in name for name in stored):
                return stored
    raise UsageError(f"{weights.path} has no weight files that can be had here.")


def _cached_bytes(weights: Weights, blobs: Path) -> int:
    """By content, since a commit may have changed only a README."""

    def size(name: str) -> int:
        with suppress(OSError):
            url = hf_hub_url(weights.path, name, revision=weights.revision)
            return (blobs / str(get_hf_file_metadata(url).etag)).stat().st_size
        return 0

    with ThreadPoolExecutor(hub.AT_ONCE) as threads:
        return sum(threads.map(size, _hub_files(weights)))


def _reach(weights: Weights) -> Reach:
    try:
        return _reach_hub(weights) if weights.revision else _reach_folder(weights)
    except OSError as error:
        return Reach(f"it cannot read {error.filename} ({error.strerror})")
    except UsageError as error:
        return Reach(str(error).removesuffix("."))


def _reach_folder(weights: Weights) -> Reach:
    folder = Path(weights.path)
    if not (files := weight_files(folder)):
        return Reach(f"it has no checkpoint in {folder}. Put it on a disk that every node sees")
    for file in (folder / weights.marker, *files):
        file.open("rb").close()
    if weights.gb and (gb := weights_bytes(folder) / 1e9) != weights.gb:
        return Reach(
            f"its {folder} has {gb * 1e9:,.0f} bytes of weights, and the driver's has "
            f"{weights.gb * 1e9:,.0f}"
        )
    return Reach()


def _reach_hub(weights: Weights) -> Reach:
    snapshot = hub.snapshot(weights.path, str(weights.revision), weights.cache)
    cache, cached_gb = snapshot.parents[2], weights_bytes(snapshot) / 1e9
    for layout in weights.layouts:
        if (files := loaded_files(snapshot, [layout])) and all(map(Path.exists, files)):
            return Reach()
    try:
        url = hf_hub_url(weights.path, weights.marker, revision=weights.revision)
        get_hf_file_metadata(url)
    except GatedRepoError:
        return Reach(f"{weights.path} is gated. Accept its terms on the Hub, and set HF_TOKEN")
    except Exception as error:  # Those of the HTTP library are no OSError.
        return Reach(
            f"it cannot download {weights.path} ({type(error).__name__}), which is not in its "
            f"cache {cache}. Check its network and HF_TOKEN, or download it there first"
        )
    if any(map(weight_files, snapshot.parent.glob("*"))):
        cached_gb = max(cached_gb, _cached_bytes(weights, snapshot.parents[1] / "blobs") / 1e9)
    disk = next(folder for folder in (cache, *cache.parents) if folder.exists())
    if not os.access(disk, os.W_OK):
        return Reach(f"it cannot write {weights.path} to its cache {cache}. Set HF_HOME there")
    return Reach("", str(cache), weights.gb or 0, cached_gb, shutil.disk_usage(disk).free / 1e9)
