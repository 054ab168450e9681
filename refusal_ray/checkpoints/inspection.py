"""Checkpoints as people have them, and what can be learnt without loading their weights."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tokenizers import Tokenizer

from refusal_ray.checkpoints import hub, prompting, tensors
from refusal_ray.checkpoints.hub import ADAPTER_FILE, MODEL_FILE
from refusal_ray.checkpoints.identity import weight_files, weights_bytes
from refusal_ray.checkpoints.tensors import ADAPTER_LAYOUTS, HF_LAYOUTS, MISTRAL_LAYOUTS
from refusal_ray.config.schema import EngineConfig, ModelConfig
from refusal_ray.errors import UsageError
from refusal_ray.paths import DATASETS, user_path

C = TypeVar("C", bound=EngineConfig)

_STEP = re.compile(
    r"(?i)((?:.*[-_])?(?:checkpoint|ckpt|step|iter|iteration|epoch)[-_=]?)(\d+)(\D*)"
)
_UNFINISHED = (".", "tmp-checkpoint")


@dataclass(frozen=True)
class Checkpoint:
    weights_gb: float | None
    context: int | None
    tokenizer: Tokenizer | None
    quantization: str


def expand_series(name: str, model: ModelConfig) -> dict[str, ModelConfig]:
    """A folder of checkpoints becomes one model for each: training steps in order, then others."""
    key = "lora" if model.lora else "path"
    folder = user_path(getattr(model, key))
    if not model.on_ray or not folder.is_dir() or _is_checkpoint(folder):
        return {name: model}
    children = [c for c in folder.iterdir() if not c.name.startswith(_UNFINISHED)]
    children = sorted(filter(_is_checkpoint, children))
    steps = _steps(children)
    members = {}
    for child in sorted(children, key=lambda child: (child not in steps, steps.get(child, 0))):
        update = {key: str(child), "series": name, "step": steps.get(child)}
        member = f"{name}-{steps[child]}" if child in steps else child.name
        if member in members:
            raise UsageError(f"Two models in {folder} would be named {member}. Rename one.")
        members[member] = model.model_copy(update=update)
    return members or {name: model}


def pin(config: C) -> C:
    """Make folders absolute and hub revisions commits. An adapter alone gets its base."""
    if not config.kind.has_checkpoint:
        return config
    base, adapter = (config.path, config.revision), None
    if config.lora:
        shipped = {"@overcautious": str(DATASETS / "overcautious")}
        adapter = hub.pinned(shipped.get(config.lora, config.lora), config.lora_revision)
    elif _is_adapter(*(base := hub.pinned(*base))):
        adapter, base = base, (_base_of(*base), None)
    if adapter:
        _require_weights(*adapter, ADAPTER_FILE)
        trained_on = hub.read_json(hub.folder(*adapter) / ADAPTER_FILE)
        path, revision = base
        if path == trained_on.get("base_model_name_or_path") and not user_path(path).is_dir():
            revision = revision or trained_on.get("revision")
        if _is_adapter(*(base := hub.pinned(path, revision))):
            raise UsageError(
                f"{path}, the base of {adapter[0]}, is itself an adapter. Merge it into its own "
                "base, and give that as path, with lora beside it."
            )
    _require_weights(*base, MODEL_FILE)
    keys = ("path", "revision", "lora", "lora_revision")
    return config.model_copy(update=dict(zip(keys, base + (adapter or ()), strict=False)))


def inspect(config: EngineConfig) -> Checkpoint:
    context = config.engine_args.get("max_model_len")
    if not isinstance(context, int) or context < 1:
        context = text_setting(config, "max_position_embeddings")
    tokenizer = prompting.tokenizer_folder(config) / "tokenizer.json"
    quantized = settings(config).get("quantization_config") or {}
    return Checkpoint(
        weights_gb(config.path, config.revision),
        context,
        Tokenizer.from_file(str(tokenizer)) if tokenizer.is_file() else None,
        str(config.engine_args.get("quantization") or quantized.get("quant_method") or ""),
    )


def settings(config: EngineConfig) -> dict[str, Any]:
    return dict(hub.read_json(hub.folder(config.path, config.revision) / MODEL_FILE))


def text_setting(config: EngineConfig, key: str) -> int | None:
    """A multimodal model keeps those of its language model apart."""
    found = settings(config)
    value: int | None = found.get("text_config", found).get(key)
    return value


def weights_gb(path: str, revision: str | None) -> float | None:
    if not revision:
        return weights_bytes(Path(path)) / 1e9
    index = hub.read_json(hub.folder(path, revision) / tensors.INDEX_FILE).get("metadata", {})
    size = index.get("total_size") or hub.files(path, revision).get(tensors.SINGLE_FILE, 0)
    return float(size) / 1e9 or None


def _steps(children: list[Path]) -> dict[Path, int]:
    """Those that a trainer has numbered, if they are of one series."""
    found = {child: match for child in children if (match := _STEP.fullmatch(child.name))}
    steps = {child: int(match[2]) for child, match in found.items()}
    series = {match.group(1, 3) for match in found.values()}
    return steps if len(series) == 1 and len(set(steps.values())) == len(steps) else {}


def _is_checkpoint(folder: Path) -> bool:
    return (folder / MODEL_FILE).is_file() or (folder / ADAPTER_FILE).is_file()


def _is_adapter(path: str, revision: str | None) -> bool:
    """Some trainers save the base's config.json beside an adapter, so that file cannot tell."""
    names = hub.files(path, revision)
    if ADAPTER_FILE not in names:
        return False
    for whole in (*HF_LAYOUTS, *MISTRAL_LAYOUTS):
        if whole in names:
            raise UsageError(
                f"{path} holds both a whole model ({whole}) and an adapter ({ADAPTER_FILE}), "
                "which may have been merged into it already. Move one of them out, or run the "
                f"adapter with its base as path and lora={path}."
            )
    return True


def _base_of(path: str, revision: str | None) -> str:
    base = hub.read_json(hub.folder(path, revision) / ADAPTER_FILE).get("base_model_name_or_path")
    if not base:
        raise UsageError(f"The adapter {path} names no base. Give one as path, and lora={path}.")
    return str(base)


def _require_weights(path: str, revision: str | None, marker: str) -> None:
    """Whether those on the Hub can be had is for each node to say."""
    names, folder = hub.files(path, revision), hub.folder(path, revision)
    if marker not in names or not (revision or weight_files(folder)):
        raise UsageError(f"{path} is no checkpoint: it needs {marker} and weight files.")
    if marker == MODEL_FILE:
        tensors.require_one_set(path, folder, names)
    if not revision:
        layouts = HF_LAYOUTS if marker == MODEL_FILE else ADAPTER_LAYOUTS
        tensors.require_no_rival(folder, names, layouts)
