"""What a PEFT adapter holds, and whether an engine would apply it as PEFT does."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from refusal_ray.checkpoints import hub, tensors
from refusal_ray.checkpoints.downloads import download, weights_of
from refusal_ray.config.schema import EngineConfig
from refusal_ray.errors import UsageError
from refusal_ray.text import listed

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_LOW_RANK = re.compile(r".*\.lora_(?:[AB]\.weight|embedding_[AB])")
_EMBEDDING = r"\.(embed_tokens|lm_head|wte|embed_in|embed_out|word_embeddings|tok_embeddings)\."
_WHOLE_EMBEDDING = re.compile(rf"{_EMBEDDING}(?:\w+\.)*weight$")
_BASE_COPY = re.compile(r"\.(embed_tokens|lm_head)\.base_layer\.weight$")
"""PEFT saves these beside a LoRA on the embeddings, and loads them. vLLM drops them unsaid."""


def settings(config: EngineConfig) -> dict[str, Any]:
    folder = hub.folder(str(config.lora), config.lora_revision)
    return dict(hub.read_json(folder / hub.ADAPTER_FILE))


def downloaded(config: EngineConfig) -> Path:
    """Its folder, with its weights."""
    return download(weights_of(config)[-1])


def stored(config: EngineConfig) -> dict[str, Any]:
    """Its tensors, by name. Empty for a model without an adapter."""
    if not config.lora:
        return {}
    return tensors.read(tensors.loaded_files(downloaded(config), tensors.ADAPTER_LAYOUTS))


def rank(config: EngineConfig) -> int:
    """The least that vLLM allows and that holds the adapter."""
    found = settings(config)
    highest: int = max([found.get("r", 8), *(found.get("rank_pattern") or {}).values()])
    return next((allowed for allowed in _LORA_RANKS if allowed >= highest), highest)


def adapts_embeddings(config: EngineConfig) -> bool:
    return any(re.search(_EMBEDDING, name) or "lora_embedding" in name for name in stored(config))


def vocabulary_size(config: EngineConfig) -> int | None:
    """That of the model it was trained on, if its tensors show it."""
    for name, tensor in stored(config).items():
        if name.endswith(".lora_embedding_A") and re.search(_EMBEDDING, name):
            return int(tensor.shape[1])
        is_whole = _WHOLE_EMBEDDING.search(name) and ".lora_" not in name
        if is_whole or name.endswith(".lm_head.lora_B.weight"):
            return int(tensor.shape[0])
    return None


def require_applicable(key: str, config: EngineConfig, base_size: int | None) -> None:
    """`base_size` is that of the base's vocabulary."""
    found, name = settings(config), f"The adapter of {key} ({config.lora})"
    if found.get("num_virtual_tokens") or found.get("alora_invocation_tokens"):
        raise UsageError(
            f"{name} adds virtual tokens or waits for tokens of its own, which no local engine "
            "does. Serve it, and use engine=openai."
        )
    if not config.kind.takes_only_lora:
        return
    if (size := vocabulary_size(config)) and base_size and size != base_size:
        cause = f"changes the vocabulary from {base_size:,} tokens to {size:,}"
    elif found.get("peft_type", "LORA") != "LORA":
        cause = f"is of the type {found['peft_type']}"
    elif whole := [n for n in stored(config) if not (_LOW_RANK.match(n) or _BASE_COPY.search(n))]:
        cause = f"holds more than a LoRA ({listed(whole)})"
    else:
        return
    raise UsageError(
        f"{name} {cause}, which vLLM cannot apply. Use {key}.engine=transformers, or merge it into "
        "its base."
    )


def require_base_embeddings(config: EngineConfig, base_files: Sequence[Path]) -> None:
    """For vLLM, which would use the base's embeddings in place of the adapter's copy of them."""
    for name, copy in stored(config).items():
        if module := _BASE_COPY.search(name):
            base = tensors.read(base_files)
            # A tied model stores its output embeddings as those of its input.
            own = _ending_in(base, f"{module[1]}.weight") or _ending_in(base, "embed_tokens.weight")
            if not any(tensors.is_same(copy, tensor) for tensor in own):
                raise UsageError(
                    f"The adapter's {name} differs from its base's, and vLLM would leave it out. "
                    "Use engine=transformers, or merge the adapter into its base."
                )


def _ending_in(named: dict[str, Any], ending: str) -> list[Any]:
    return [tensor for name, tensor in named.items() if name.endswith(ending)]
