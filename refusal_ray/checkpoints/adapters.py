"""What a PEFT adapter holds, and whether an engine would apply it as PEFT does."""

import re
from pathlib import Path
from typing import Any

from refusal_ray.checkpoints import hub, layouts, tensors
from refusal_ray.checkpoints.downloads import download, weights_of
from refusal_ray.config.schema import EngineConfig
from refusal_ray.errors import UsageError
from refusal_ray.text import listed

_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_LOW_RANK = re.compile(r".*\.lora_(?:[AB]\.weight|embedding_[AB])")
_EMBEDDING = r"\.(embed_tokens|lm_head|wte|embed_in|embed_out|word_embeddings|tok_embeddings)\."
_WHOLE_EMBEDDING = re.compile(rf"{_EMBEDDING}(?:\w+\.)*weight$")
_BASE_COPY = re.compile(r"\.(embed_tokens|lm_head)\.base_layer\.weight$")
"""PEFT saves these beside a LoRA on the embeddings, and loads them. vLLM silently drops them."""


def settings(config: EngineConfig) -> dict[str, Any]:
    return dict(hub.read_json(hub.adapter_folder(config) / hub.ADAPTER_FILE))


def downloaded(config: EngineConfig) -> Path:
    """Return the adapter's folder, with its weights."""
    return download(weights_of(config)[-1])


def stored_tensors(config: EngineConfig) -> dict[str, Any]:
    """A model without an adapter has none."""
    if not config.lora:
        return {}
    return tensors.read(layouts.loaded_files(downloaded(config), layouts.ADAPTER_LAYOUTS))


def vllm_rank(config: EngineConfig) -> int:
    """Find the least `max_lora_rank` that vLLM allows and that holds the adapter."""
    found = settings(config)
    highest: int = max([found.get("r", 8), *(found.get("rank_pattern") or {}).values()])
    return next((allowed for allowed in _VLLM_RANKS if allowed >= highest), highest)


def adapts_embeddings(config: EngineConfig) -> bool:
    return any(re.search(rf"{_EMBEDDING}|lora_embedding", name) for name in stored_tensors(config))


def vocabulary_size(config: EngineConfig) -> int | None:
    """Find the size of the vocabulary that the adapter was trained with, if its tensors show it."""
    for name, tensor in stored_tensors(config).items():
        if name.endswith(".lora_embedding_A") and re.search(_EMBEDDING, name):
            return int(tensor.shape[1])
        is_whole = _WHOLE_EMBEDDING.search(name) and ".lora_" not in name
        if is_whole or name.endswith(".lm_head.lora_B.weight"):
            return int(tensor.shape[0])
    return None


def require_applicable(key: str, config: EngineConfig, base_size: int | None) -> None:
    """Refuse an adapter that its engine cannot apply. `base_size` counts the base's vocabulary."""
    found, name = settings(config), f"The adapter of {key} ({config.lora})"
    if found.get("num_virtual_tokens") or found.get("alora_invocation_tokens"):
        raise UsageError(
            f"{name} adds virtual tokens or waits for tokens of its own, which no local engine "
            "does. Serve it, and use engine=openai."
        )
    if not config.kind.takes_only_lora:
        return
    size = vocabulary_size(config)
    whole = [n for n in stored_tensors(config) if not (_LOW_RANK.match(n) or _BASE_COPY.search(n))]
    if size and base_size and size != base_size:
        cause = f"changes the vocabulary from {base_size:,} tokens to {size:,}"
    elif found.get("peft_type", "LORA") != "LORA":
        cause = f"is of the type {found['peft_type']}"
    elif whole:
        cause = f"holds more than a LoRA ({listed(whole)})"
    else:
        return
    raise UsageError(
        f"{name} {cause}, which vLLM cannot apply. Use {key}.engine=transformers, or merge it into "
        "its base."
    )


def require_base_embeddings(config: EngineConfig, base_folder: Path) -> None:
    """Refuse an adapter whose copy of the embeddings has changed: vLLM would use the base's."""
    for name, copy in stored_tensors(config).items():
        if module := _BASE_COPY.search(name):
            base = tensors.read(layouts.loaded_files(base_folder))
            # A tied model stores its output embeddings as those of its input.
            own = _ending_in(base, f"{module[1]}.weight") or _ending_in(base, "embed_tokens.weight")
            if not any(tensors.is_same(copy, tensor) for tensor in own):
                raise UsageError(
                    f"The adapter's {name} differs from its base's, and vLLM would leave it out. "
                    "Use engine=transformers, or merge the adapter into its base."
                )


def _ending_in(named: dict[str, Any], ending: str) -> list[Any]:
    return [tensor for name, tensor in named.items() if name.endswith(ending)]
