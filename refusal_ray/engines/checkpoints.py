"""Checkpoints as people have them, and what can be learnt without loading their weights."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.errors import GatedRepoError, HFValidationError, RevisionNotFoundError
from tokenizers import Tokenizer

from refusal_ray.config.schema import EngineConfig, ModelConfig
from refusal_ray.engines.identity import weight_files, weights_bytes
from refusal_ray.errors import UsageError
from refusal_ray.paths import DATASETS, user_path

C = TypeVar("C", bound=EngineConfig)

_MODEL_FILE, _ADAPTER_FILE = "config.json", "adapter_config.json"
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


@dataclass(frozen=True)
class Checkpoint:
    weights_gb: float | None
    context: int | None
    has_chat_template: bool
    tokenizer: Tokenizer | None
    quantization: str


def expand_series(name: str, model: ModelConfig) -> dict[str, ModelConfig]:
    """A folder of training checkpoints becomes one model for each, in step order."""
    key = "lora" if model.lora else "path"
    folder = user_path(getattr(model, key))
    if not model.on_ray or not folder.is_dir() or _is_checkpoint(folder):
        return {name: model}
    steps: dict[int, Path] = {}
    for child in sorted(folder.iterdir()):
        if (number := re.search(r"(\d+)\D*$", child.name)) and _is_checkpoint(child):
            other = steps.setdefault(int(number[1]), child)
            if other != child:
                raise UsageError(f"{other} and {child} have the same step. Name them one by one.")
    return {
        f"{name}-{step}": model.model_copy(update={key: str(path), "series": name, "step": step})
        for step, path in sorted(steps.items())
    } or {name: model}


def pin(config: C) -> C:
    """Make folders absolute and hub revisions commits. An adapter alone gets its base."""
    if not config.kind.has_checkpoint:
        return config
    if config.lora == "@overcautious":
        config = config.model_copy(update={"lora": str(DATASETS / "overcautious")})
    if not config.lora and not find_file(config.path, config.revision, _MODEL_FILE):
        base = read_json(config.path, config.revision, _ADAPTER_FILE).get("base_model_name_or_path")
        if base:
            moved = {"lora": config.path, "lora_revision": config.revision}
            config = config.model_copy(update={"path": base, "revision": None, **moved})
    update = dict(zip(("path", "revision"), _pin(config.path, config.revision), strict=True))
    if config.lora:
        update["lora"], update["lora_revision"] = _pin(
            config.lora, config.lora_revision, _ADAPTER_FILE
        )
    return config.model_copy(update=update)


def inspect(config: EngineConfig) -> Checkpoint:
    source = (config.path, config.revision)
    settings = read_json(*source, _MODEL_FILE)
    context = config.engine_args.get("max_model_len")
    if not isinstance(context, int) or context < 1:
        context = settings.get("text_config", settings).get("max_position_embeddings")
    tokenizer = find_file(*source, "tokenizer.json")
    has_template = (
        # These templates are Python code inside vLLM.
        settings.get("model_type", "").startswith(("deepseek_v", "mistral"))
        or bool(config.engine_args.keys() & {"tokenizer", "tokenizer_mode"})
        or _template(*source)
        or adapter_template(config)
        or find_file(*source, "chat_template.json")
    )
    quantized = settings.get("quantization_config") or {}
    return Checkpoint(
        weights_gb(*source),
        context,
        bool(has_template),
        Tokenizer.from_file(str(tokenizer)) if tokenizer else None,
        str(config.engine_args.get("quantization") or quantized.get("quant_method") or ""),
    )


def adapter_template(config: EngineConfig) -> str | None:
    """An adapter that was trained under a chat template of its own brings it along."""
    return _template(config.lora, config.lora_revision) if config.lora else None


def adapter_rank(config: EngineConfig) -> int:
    """The least that vLLM allows and that holds the adapter."""
    settings = read_json(str(config.lora), config.lora_revision, _ADAPTER_FILE)
    rank = max([settings.get("r", 8), *(settings.get("rank_pattern") or {}).values()])
    return next((allowed for allowed in _LORA_RANKS if allowed >= rank), rank)


def _template(path: str, revision: str | None) -> Any:
    if file := find_file(path, revision, "chat_template.jinja"):
        return file.read_text(encoding="utf-8")
    return read_json(path, revision, "tokenizer_config.json").get("chat_template")


def _is_checkpoint(folder: Path) -> bool:
    return (folder / _MODEL_FILE).is_file() or (folder / _ADAPTER_FILE).is_file()


def _pin(path: str, revision: str | None, marker: str = _MODEL_FILE) -> tuple[str, str | None]:
    folder = user_path(path)
    if folder.is_dir():
        if not (folder / marker).is_file() or not weight_files(folder):
            raise UsageError(f"{folder} is no checkpoint: it needs {marker} and weight files.")
        if revision:
            raise UsageError(f"{folder} is a folder, so it has no revision. Remove that key.")
        return str(folder.absolute()), None
    if not _HUB_ID.fullmatch(path):
        raise UsageError(f"There is no checkpoint folder {path}.")
    try:
        # The cache names a snapshot's folder after its commit.
        return path, Path(hf_hub_download(path, marker, revision=revision)).parent.name
    except GatedRepoError:
        cause = "is gated. Accept its terms on the Hub, and set HF_TOKEN"
    except RevisionNotFoundError:
        cause = f"has no revision {revision}"
    except (OSError, HFValidationError):
        cause = (
            f"is no folder here, and its {marker} cannot be fetched from the Hub. "
            "Check the name, the network and, for a private model, HF_TOKEN"
        )
    raise UsageError(f"{path} {cause}.")


def find_file(path: str, revision: str | None, name: str) -> Path | None:
    folder = user_path(path)
    if folder.is_dir() or not _HUB_ID.fullmatch(path):
        return folder / name if (folder / name).is_file() else None
    try:
        return Path(hf_hub_download(path, name, revision=revision))
    except (OSError, HFValidationError):
        return None


def read_json(path: str, revision: str | None, name: str) -> Any:
    file = find_file(path, revision, name)
    try:
        return json.loads(file.read_bytes()) if file else {}
    except ValueError:
        raise UsageError(f"{file} is not valid JSON.") from None


def weights_gb(path: str, revision: str | None) -> float | None:
    if Path(path).is_dir():
        return weights_bytes(Path(path)) / 1e9
    size = read_json(path, revision, "model.safetensors.index.json").get("metadata", {})
    try:
        url = hf_hub_url(path, "model.safetensors", revision=revision)
        return float(size.get("total_size") or get_hf_file_metadata(url).size or 0) / 1e9 or None
    except OSError:
        return None
