"""Which files of a folder hold a model's weights.

A layout is one way to store them, and is named by its single file or by the index of its shards.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from refusal_ray.checkpoints import hub, prompting
from refusal_ray.config.schema import EngineConfig
from refusal_ray.errors import UsageError

SINGLE_FILE, INDEX_FILE = "model.safetensors", "model.safetensors.index.json"
# Each in the order in which engines look.
HF_LAYOUTS = (SINGLE_FILE, INDEX_FILE, "pytorch_model.bin", "pytorch_model.bin.index.json")
MISTRAL_LAYOUTS = ("consolidated.safetensors", "consolidated.safetensors.index.json")
ADAPTER_LAYOUTS = ("adapter_model.safetensors", "adapter_model.bin")


def file_names(folder: Path, layout: str) -> list[str]:
    """Name the weight files of one layout, whether or not the folder has them."""
    if not layout.endswith(".json"):
        return [layout]
    try:
        return sorted(set(json.loads((folder / layout).read_bytes())["weight_map"].values()))
    except (ValueError, KeyError):
        raise UsageError(f"{folder / layout} is no valid index of weight files.") from None


def loaded_files(folder: Path, layouts: Sequence[str] = HF_LAYOUTS) -> list[Path]:
    """List the files that an engine loads: those of the first layout that the folder has."""
    for layout in layouts:
        if (folder / layout).is_file():
            return [folder / name for name in file_names(folder, layout)]
    return []


def present_files(folder: Path) -> list[Path]:
    """List the weight files of every layout, in the first file format that the folder has.

    Fingerprints cover these, so that they do not depend on which layout an engine chooses.
    """
    for pattern in ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin"):
        if files := sorted(folder.glob(pattern)):
            return files
    return []


def weights_bytes(folder: Path) -> int:
    """Count the weights once, though Mistral's folders hold them in two layouts."""
    sizes = {file: file.stat().st_size for file in present_files(folder)}
    mistrals = sum(size for file, size in sizes.items() if file.name.startswith("consolidated"))
    return max(mistrals, sum(sizes.values()) - mistrals)


def mistral_arguments(config: EngineConfig) -> dict[str, str]:
    """Keep vLLM from Mistral's layout, which no trainer writes, and whose template is in code.

    A Hub repository as Mistral has published it does run in Mistral's own way.
    """
    names = hub.files(config.path, config.revision).keys()
    if names.isdisjoint(MISTRAL_LAYOUTS):
        return {}
    arguments, is_folder = {}, not config.revision
    if prompting.adapter_template(config) or (is_folder and prompting.base_template(config)):
        arguments["tokenizer_mode"] = "hf"
    user_has_chosen = config.engine_args.keys() & {"config_format", "load_format"}
    if is_folder and not user_has_chosen and not names.isdisjoint(HF_LAYOUTS):
        arguments |= {"config_format": "hf", "load_format": "hf"}
    return arguments
