"""From the name that a user typed to pinned checkpoints, and what their settings say."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tokenizers import Tokenizer

from refusal_ray.checkpoints import hub, layouts, prompting, tensors
from refusal_ray.checkpoints.hub import ADAPTER_FILE, MODEL_FILE
from refusal_ray.config.schema import EngineConfig, ModelConfig
from refusal_ray.errors import UsageError
from refusal_ray.paths import DATASETS, user_path

C = TypeVar("C", bound=EngineConfig)

_STEP = re.compile(
    r"(?i)((?:.*[-_])?(?:checkpoint|ckpt|step|iter|iteration|epoch)[-_=]?)(\d+)(\D*)"
)
_UNFINISHED = (".", "tmp-checkpoint")
_SHIPPED_ADAPTERS = {"@overcautious": str(DATASETS / "overcautious")}


@dataclass(frozen=True)
class Checkpoint:
    """What a plan needs to know of a checkpoint, without loading its weights."""

    weights_gb: float | None
    context: int | None
    tokenizer: Tokenizer | None
    quantization: str


def expand_series(name: str, model: ModelConfig) -> dict[str, ModelConfig]:
    """A folder of checkpoints becomes one model for each: training steps in order, then others."""
    key = "lora" if model.lora else "path"
    folder = user_path(getattr(model, key))
    if not model.kind.on_ray or not folder.is_dir() or _is_checkpoint(folder):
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
    """Make folders absolute and Hub revisions commits. An adapter alone gets its base."""
    if not config.kind.has_checkpoint:
        return config
    if config.lora:
        adapter = hub.pinned(_SHIPPED_ADAPTERS.get(config.lora, config.lora), config.lora_revision)
        return _pin_adapted(config, adapter, config.path, config.revision)
    path, revision = hub.pinned(config.path, config.revision)
    if _is_adapter(path, revision):
        return _pin_adapted(config, (path, revision), None, None)
    _require_weights(path, revision, MODEL_FILE)
    return config.model_copy(update={"path": path, "revision": revision})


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
    return dict(hub.read_json(hub.base_folder(config) / MODEL_FILE))


def text_setting(config: EngineConfig, key: str) -> int | None:
    """Read a setting of the language model, which a multimodal model keeps apart."""
    found = settings(config)
    value: int | None = found.get("text_config", found).get(key)
    return value


def weights_gb(path: str, revision: str | None) -> float | None:
    if not revision:
        return layouts.weights_bytes(Path(path)) / 1e9
    index = hub.read_json(hub.folder(path, revision) / layouts.INDEX_FILE).get("metadata", {})
    size = index.get("total_size") or hub.files(path, revision).get(layouts.SINGLE_FILE, 0)
    return float(size) / 1e9 or None


def _steps(children: list[Path]) -> dict[Path, int]:
    """Give the training step of each folder that a trainer numbered, if they are one series."""
    found = {child: match for child in children if (match := _STEP.fullmatch(child.name))}
    steps = {child: int(match[2]) for child, match in found.items()}
    series = {match.group(1, 3) for match in found.values()}
    return steps if len(series) == 1 and len(set(steps.values())) == len(steps) else {}


def _is_checkpoint(folder: Path) -> bool:
    return (folder / MODEL_FILE).is_file() or (folder / ADAPTER_FILE).is_file()


def _is_adapter(path: str, revision: str | None) -> bool:
    """Go by the weight files, since some trainers save the base's config.json with an adapter."""
    names = hub.files(path, revision)
    if ADAPTER_FILE not in names:
        return False
    for whole in layouts.HF_LAYOUTS + layouts.MISTRAL_LAYOUTS:
        if whole in names:
            raise UsageError(
                f"{path} holds both a whole model ({whole}) and an adapter ({ADAPTER_FILE}), "
                "which may have been merged into it already. Move one of them out, or run the "
                f"adapter with its base as path and lora={path}."
            )
    return True


def _pin_adapted(
    config: C, adapter: tuple[str, str | None], base: str | None, revision: str | None
) -> C:
    """Pin an adapter's base. A `base` or `revision` of None comes from the adapter's settings."""
    lora, lora_revision = adapter
    _require_weights(lora, lora_revision, ADAPTER_FILE)
    trained = hub.read_json(hub.folder(lora, lora_revision) / ADAPTER_FILE)
    named = trained.get("base_model_name_or_path")
    if not (base or named):
        raise UsageError(f"The adapter {lora} names no base. Give one as path, and lora={lora}.")
    base = base or str(named)
    if base == named and not user_path(base).is_dir():
        revision = revision or trained.get("revision")
    path, revision = hub.pinned(base, revision)
    if _is_adapter(path, revision):
        raise UsageError(
            f"{base}, the base of {lora}, is itself an adapter. Merge it into its own "
            "base, and give that as path, with lora beside it."
        )
    _require_weights(path, revision, MODEL_FILE)
    keys = {"path": path, "revision": revision, "lora": lora, "lora_revision": lora_revision}
    return config.model_copy(update=keys)


def _require_weights(path: str, revision: str | None, settings_file: str) -> None:
    """Require one set of weights. Whether those on the Hub can be had is for each node to say."""
    sizes, folder = hub.files(path, revision), hub.folder(path, revision)
    if settings_file not in sizes or not (revision or layouts.present_files(folder)):
        raise UsageError(f"{path} is no checkpoint: it needs {settings_file} and weight files.")
    is_whole = settings_file == MODEL_FILE
    if is_whole:
        tensors.require_one_layout(path, folder, sizes)
    if not revision:
        expected = layouts.HF_LAYOUTS if is_whole else layouts.ADAPTER_LAYOUTS
        tensors.require_no_rival(folder, sizes, expected)
