"""Whether this node can get at a checkpoint's weights, and getting them."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.errors import GatedRepoError

from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.checkpoints import find_file, read_json
from refusal_ray.engines.identity import weight_files, weights_bytes

_INDEX_FILE = "model.safetensors.index.json"
_AT_ONCE = 8


@dataclass(frozen=True)
class Weights:
    """Of a pinned checkpoint or adapter: a folder, or a commit on the Hub."""

    path: str
    revision: str | None
    gb: float | None = None
    cache: str | None = None
    marker: str = "config.json"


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
    found = [Weights(config.path, config.revision, gb, str(cache) if cache else None)]
    if config.lora:
        found.append(Weights(config.lora, config.lora_revision, marker="adapter_config.json"))
    return found


def reach_each(weights: Mapping[str, Sequence[Weights]]) -> dict[str, list[Reach]]:
    distinct = {each for some in weights.values() for each in some}
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        found = dict(zip(distinct, threads.map(_reach, distinct), strict=True))
    return {key: [found[each] for each in some] for key, some in weights.items()}


def download(weights: Weights) -> Path:
    """The folder that then holds its safetensors files. Raises OSError if it has none."""
    if not weights.revision:
        return Path(weights.path)

    def fetch(name: str) -> Path:
        commit, cache = weights.revision, weights.cache
        return Path(hf_hub_download(weights.path, name, revision=commit, cache_dir=cache))

    if weights.marker != "config.json":
        names = {"adapter_model.safetensors"}
    else:
        names = _hub_files(weights)
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        list(threads.map(fetch, sorted(names)))
    return fetch(weights.marker).parent


def shard_names(folder: Path) -> set[str]:
    """Those that its index lists, if it has one."""
    index = folder / _INDEX_FILE
    return set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else set()


def prefetch(weights: Weights) -> None:
    """Of Mistral's two layouts, the engine chooses which to download."""
    if not find_file(weights.path, weights.revision, "params.json"):
        download(weights)


def _hub_files(weights: Weights) -> set[str]:
    shards = read_json(weights.path, weights.revision, _INDEX_FILE).get("weight_map")
    return {_INDEX_FILE, *shards.values()} if shards else {"model.safetensors"}


def _cached_bytes(weights: Weights, blobs: Path) -> int:
    """By content, since a commit may have changed only a README."""

    def size(name: str) -> int:
        with suppress(OSError):
            url = hf_hub_url(weights.path, name, revision=weights.revision)
            return (blobs / str(get_hf_file_metadata(url).etag)).stat().st_size
        return 0

    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return sum(threads.map(size, _hub_files(weights)))


def _reach(weights: Weights) -> Reach:
    try:
        return _reach_hub(weights) if weights.revision else _reach_folder(weights)
    except OSError as error:
        return Reach(f"it cannot read {error.filename} ({error.strerror})")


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
    cache = Path(weights.cache or constants.HF_HUB_CACHE).expanduser()
    snapshot = cache / f"models--{weights.path.replace('/', '--')}/snapshots/{weights.revision}"
    cached_gb = weights_bytes(snapshot) / 1e9
    # Some indexes overstate their size.
    has_shards = (shards := shard_names(snapshot)) and all((snapshot / n).exists() for n in shards)
    if has_shards or (cached_gb and cached_gb >= (weights.gb or 0)):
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
