"""Fingerprints that show when a checkpoint has been overwritten."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.base import Identity

_WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
_SETTING_FILES = ("config.json", "adapter_config.json", "tokenizer.json")


def weight_files(folder: Path) -> list[Path]:
    """The files of the first format that is there, which is the one an engine loads."""
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHT_FILES)), [])


def fingerprint(config: EngineConfig, chat_template: object) -> Identity:
    identity = {
        "weights": _source(config.path, config.revision),
        "chat_template": hashlib.sha256(str(chat_template).encode()).hexdigest(),
    }
    if config.lora:
        identity["adapter"] = _source(config.lora, config.lora_revision)
    return identity


def _source(path: str, revision: str | None) -> str:
    """Every byte counts, since an edit to a few tensors is just what this product studies."""
    folder = Path(path)
    if not folder.is_dir():
        return f"commit:{revision}"
    settings = [folder / name for name in _SETTING_FILES if (folder / name).exists()]
    with ThreadPoolExecutor() as threads:
        digests = threads.map(_digest, weight_files(folder) + settings)
    return "sha256:" + hashlib.sha256(b"".join(digests)).hexdigest()


def _digest(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
