"""Fingerprints of a model's files, which show when a checkpoint has been overwritten.

Stored runs compare by them, so the files that each one covers, and their order, must not change.
"""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from refusal_ray.checkpoints import layouts, prompting
from refusal_ray.config.schema import EngineConfig

# A file system's clock can be this coarse, so a younger file could change again unseen.
_SETTLED_SECONDS = 2

Stamp = tuple[str, int, int, int, int]
"""A file's path, inode, size and times. A tool can put back its mtime, but not its ctime."""
DIGESTS: dict[Stamp, bytes] = {}
"""The files that this run has hashed. The driver hands them on from one actor to the next."""


def fingerprint(config: EngineConfig, chat_template: object) -> dict[str, str]:
    found = {
        "weights": weights_fingerprint(config.path, config.revision),
        "chat_template": hashlib.sha256(str(chat_template).encode()).hexdigest(),
    }
    if config.lora:
        found["adapter"] = weights_fingerprint(config.lora, config.lora_revision)
    path, revision = prompting.tokenizer_source(config)
    path = str(config.engine_args.get("tokenizer") or path)
    files = [Path(path, name) for name in prompting.TOKENIZER_FILES]
    found["tokenizer"] = _commit_or_hash(path, revision, files)
    if config.engine_args.get("trust_remote_code") and not config.revision:
        found["code"] = _commit_or_hash(config.path, None, sorted(Path(config.path).glob("*.py")))
    return found


def weights_fingerprint(path: str, revision: str | None) -> str:
    """Hash every byte, since an edit to a few tensors is just what this product studies."""
    settings = [Path(path, n) for n in ("config.json", "adapter_config.json", "tokenizer.json")]
    # An unrelated safetensors file, such as a value head, must not hide the .bin that is loaded.
    loaded = layouts.loaded_files(Path(path), layouts.HF_LAYOUTS + layouts.ADAPTER_LAYOUTS)
    weights = sorted({*layouts.present_files(Path(path)), *loaded})
    return _commit_or_hash(path, revision, weights + settings)


def digest(file: Path) -> bytes:
    found = file.stat()
    stamp = str(file.resolve()), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    if known := DIGESTS.get(stamp):
        return known
    is_settled = time.time() - found.st_ctime > _SETTLED_SECONDS
    with file.open("rb") as stream:
        hashed = hashlib.file_digest(stream, "sha256").digest()
    if is_settled:
        DIGESTS[stamp] = hashed
    return hashed


def _commit_or_hash(path: str, revision: str | None, files: list[Path]) -> str:
    """A Hub model is known by its commit, and a folder by those of the `files` that exist."""
    if not Path(path).is_dir():
        return f"commit:{revision}"
    with ThreadPoolExecutor() as threads:
        digests = threads.map(digest, filter(Path.exists, files))
    return "sha256:" + hashlib.sha256(b"".join(digests)).hexdigest()
