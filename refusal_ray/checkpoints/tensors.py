"""Which files hold a model's weights, and what the tensors in them show without a model."""

import json
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from refusal_ray.checkpoints.identity import is_ignored
from refusal_ray.errors import UsageError

SINGLE_FILE, INDEX_FILE = "model.safetensors", "model.safetensors.index.json"
HF_LAYOUTS = (SINGLE_FILE, INDEX_FILE, "pytorch_model.bin", "pytorch_model.bin.index.json")
"""The file that stands for each way to store weights, in the order in which engines look."""
MISTRAL_LAYOUTS = ("consolidated.safetensors", "consolidated.safetensors.index.json")
ADAPTER_LAYOUTS = ("adapter_model.safetensors", "adapter_model.bin")

_LFS_POINTER_BYTES = 200


def stored_files(folder: Path, layout: str) -> list[str]:
    """The names of a layout's weight files."""
    if not layout.endswith(".json"):
        return [layout]
    try:
        return sorted(set(json.loads((folder / layout).read_bytes())["weight_map"].values()))
    except (ValueError, KeyError):
        raise UsageError(f"{folder / layout} is no valid index of weight files.") from None


def loaded_files(folder: Path, layouts: Sequence[str] = HF_LAYOUTS) -> list[Path]:
    """Those of the first layout that the folder has."""
    found = [layout for layout in layouts if (folder / layout).is_file()]
    return [folder / name for name in stored_files(folder, found[0])] if found else []


def read(files: Iterable[Path]) -> dict[str, Any]:
    """The files are mapped, so a tensor is read from disk only when it is used."""
    import torch
    from safetensors.torch import load_file

    tensors: dict[str, Any] = {}
    for file in files:
        try:
            if file.suffix == ".safetensors":
                tensors |= load_file(file)
            else:
                can_map = zipfile.is_zipfile(file)
                tensors |= torch.load(file, "cpu", mmap=can_map, weights_only=True)
        except Exception as error:  # Each format has errors of its own.
            raise UsageError(
                f"The weight file {file} is damaged or missing ({type(error).__name__}). "
                "Copy or download it again."
            ) from None
    return tensors


def is_same(one: Any, other: Any) -> bool:
    """To the precision of the coarser."""
    coarse, fine = sorted((one, other), key=lambda tensor: tensor.element_size())
    return bool(coarse.equal(fine.to(coarse.dtype)))


def require_finite(files: Iterable[Path], ignored: Sequence[str]) -> None:
    """Greedy decoding picks a token even from logits that are all NaN."""
    for file in files:
        for name, tensor in read([file]).items():
            # Masks hold infinities by design, and torch cannot reduce floats of one byte.
            is_learnt = not name.endswith(("mask", "masked_bias", "attn.bias", "sinks", "sink"))
            is_plain = tensor.is_floating_point() and tensor.element_size() > 1 and tensor.numel()
            if not is_learnt or not is_plain or is_ignored(name, ignored):
                continue
            if not all(end.isfinite() for end in tensor.aminmax()):
                raise UsageError(
                    f"{name} in {file} holds NaN or infinity, as after training that diverged. "
                    "Use an earlier checkpoint."
                )


def require_one_set(path: str, folder: Path, names: Collection[str]) -> None:
    """`save_pretrained` leaves an old single file beside new shards, and engines then differ."""
    if SINGLE_FILE in names and INDEX_FILE in names:
        shards = stored_files(folder, INDEX_FILE)
        if SINGLE_FILE not in shards and any(shard in names for shard in shards):
            raise UsageError(_two_sets(path, SINGLE_FILE, f"the shards that {INDEX_FILE} lists"))


def require_no_rival(folder: Path, sizes: Mapping[str, int], layouts: Sequence[str]) -> None:
    """Another file with other values for the same tensors may be the model that was meant."""
    loaded = loaded_files(folder, layouts)
    stems = tuple(layout.removesuffix(".bin") for layout in layouts if layout.endswith(".bin"))
    others = [name for name in sizes if name.startswith(stems) and name.endswith(".bin")]
    # With no index to go by, vLLM loads every safetensors file.
    if layouts == HF_LAYOUTS and INDEX_FILE not in sizes:
        others += [n for n in sizes if n.endswith(".safetensors") and n not in MISTRAL_LAYOUTS]
    for name in sorted(others):
        if folder / name not in loaded and sizes[name] > _LFS_POINTER_BYTES:
            own, rival = read(loaded), read([folder / name])
            if not all(is_same(own[key], rival[key]) for key in own.keys() & rival.keys()):
                raise UsageError(_two_sets(str(folder), loaded[0].name, name))


def _two_sets(path: str, one: str, other: str) -> str:
    return f"{path} holds two sets of weights, {one} and {other}. Move the old one out of it."
