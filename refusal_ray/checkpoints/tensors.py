"""Checks on a checkpoint's tensors: they are numbers, they are one set, and they fit the model."""

import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from refusal_ray.checkpoints.layouts import (
    HF_LAYOUTS,
    INDEX_FILE,
    MISTRAL_LAYOUTS,
    SINGLE_FILE,
    file_names,
    loaded_files,
)
from refusal_ray.errors import UsageError
from refusal_ray.text import listed

_LFS_POINTER_BYTES = 200
_MASKS = ("mask", "masked_bias", "attn.bias", "sinks", "sink")
"""Tensors whose names end so hold infinities by design."""


def read(files: Iterable[Path]) -> dict[str, Any]:
    """Map the files into memory, so that a tensor is read from disk only when it is used."""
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
    """Compare two tensors at the precision of the coarser."""
    coarse, fine = sorted((one, other), key=lambda tensor: tensor.element_size())
    return bool(coarse.equal(fine.to(coarse.dtype)))


def is_ignored(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def require_finite(files: Iterable[Path], ignored: Sequence[str]) -> None:
    """Refuse NaN and infinity, since greedy decoding picks a token even from logits of NaN."""
    for file in files:
        for name, tensor in read([file]).items():
            # torch finds no minimum of an empty tensor, or of floats of one byte.
            can_check = tensor.is_floating_point() and tensor.element_size() > 1 and tensor.numel()
            if not can_check or name.endswith(_MASKS) or is_ignored(name, ignored):
                continue
            if not all(extreme.isfinite() for extreme in tensor.aminmax()):
                raise UsageError(
                    f"{name} in {file} holds NaN or infinity, as after training that diverged. "
                    "Use an earlier checkpoint."
                )


def require_match(
    source: str, unset: Iterable[str], unused: Iterable[str], ignored: Sequence[str]
) -> None:
    """Refuse a checkpoint or adapter that left parameters `unset`, or has `unused` tensors."""
    faults = []
    if names := sorted(name for name in unset if not is_ignored(name, ignored)):
        faults.append(f"It has no fitting tensor for {listed(names)}.")
    if names := sorted(name for name in unused if not is_ignored(name, ignored)):
        faults.append(f"The model has no place for {listed(names)}.")
    if faults:
        raise ValueError(
            f"The {source} does not fit the model, so the scores would not be its own. "
            f"{' '.join(faults)} Correct the tensors' names or the {source}'s config. If they "
            "play no part in answering text, as a value head or an image encoder does not, list "
            "them in ignore_tensors."
        )


def require_one_layout(path: str, folder: Path, names: Collection[str]) -> None:
    """Refuse an old single file that `save_pretrained` left beside shards: engines then differ."""
    if SINGLE_FILE in names and INDEX_FILE in names:
        shards = file_names(folder, INDEX_FILE)
        if SINGLE_FILE not in shards and any(shard in names for shard in shards):
            raise _two_sets(path, SINGLE_FILE, f"the shards that {INDEX_FILE} lists")


def require_no_rival(folder: Path, sizes: Mapping[str, int], layouts: Sequence[str]) -> None:
    """Refuse another file with other values for the same tensors: it may be the one meant."""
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
                raise _two_sets(str(folder), loaded[0].name, name)


def _two_sets(path: str, one: str, other: str) -> UsageError:
    return UsageError(
        f"{path} holds two sets of weights, {one} and {other}. Move the old one out of it."
    )
