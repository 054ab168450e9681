"""Methods that vLLM adds to each of its workers, for the engine to call by `collective_rpc`."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from vllm.distributed import get_tensor_model_parallel_rank, get_tensor_model_parallel_world_size
from vllm.lora.layers import LogitsProcessorWithLoRA
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead
from vllm.platforms import current_platform

from refusal_ray.checkpoints import tensors
from refusal_ray.engines.vllm_audit import AuditedLoader, fused_modules, module_of

EXTENSION = f"{__name__}.Extension"
"""Each worker imports this before it loads, which also puts AuditedLoader in vLLM's place."""

_INPUT_EMBEDDINGS = ("embed_tokens", "wte", "word_embeddings")
_COLUMNS = 8
"""So many columns of each matrix are compared."""


class Extension:
    """`self` is the worker. vLLM refuses a name that the worker already has, hence the prefix."""

    def refusal_ray_audit(self: Any) -> tuple[bool, list[str]]:
        """Say whether the checkpoint was audited, and name the adapter's layers that are unused."""
        unused: list[str] = []
        if self.vllm_config.lora_config:
            manager = self.model_runner.lora_manager._adapter_manager
            for adapter in manager.list_adapters().values():
                used = {id(manager._get_lora_layer_weights(adapter, n)) for n in manager.modules}
                # The two halves of fused experts are applied as one.
                for name in adapter.loras:
                    if id(adapter.loras.get(name.removesuffix(".base_layer"))) not in used:
                        unused.append(name)
        return AuditedLoader.has_run, unused

    def refusal_ray_skip_head_adapter(self: Any) -> None:
        """vLLM 0.32 gives the head room for an adapter, which fails on a prompt's logits."""
        for module in self.model_runner.get_model().modules():
            if isinstance(module, LogitsProcessorWithLoRA):
                module.set_mapping(SimpleNamespace(add_lora_logits=lambda logits, *_: logits))

    def refusal_ray_watch_logits(self: Any) -> None:
        processor = self.model_runner.get_model().logits_processor
        seen: list[str] = []

        def note(module: Any, inputs: Any, logits: Any) -> None:
            if logits is not None:
                seen.append(hashlib.sha256(logits.float().cpu().numpy().tobytes()).hexdigest())

        self.refusal_ray_watch = processor.register_forward_hook(note), seen

    def refusal_ray_seen_logits(self: Any) -> list[str]:
        """Stop watching, and return a digest of each step's logits."""
        hook, seen = self.refusal_ray_watch
        hook.remove()
        return list(seen)

    def refusal_ray_repack(self: Any) -> None:
        """On CPUs, a tied head computes with a packed copy that a reload leaves as it was."""
        if current_platform.is_cpu():
            for head in _tied_heads(self):
                head.quant_method.process_weights_after_loading(head)

    def refusal_ray_compare(self: Any, files: list[str]) -> tuple[list[str], list[str]]:
        """Name the files' tensors that equal this worker's share of them, and those that differ."""
        equal: list[str] = []
        differing: list[str] = []
        for file in files:
            for name, stored in tensors.read([Path(file)]).items():
                for held, expected in _comparisons(self, name, stored):
                    is_equal = torch.equal(held.cpu(), expected.to(held.dtype))
                    (equal if is_equal else differing).append(name)
        return equal, differing


def _tied_heads(worker: Any) -> list[Any]:
    if not getattr(worker.vllm_config.model_config.hf_text_config, "tie_word_embeddings", False):
        return []
    return [m for m in worker.model_runner.get_model().modules() if isinstance(m, ParallelLMHead)]


def _comparisons(worker: Any, name: str, stored: Any) -> Iterator[tuple[Any, Any]]:
    """Yield a pair of samples for each module of this worker that should hold a stored tensor."""
    model = worker.model_runner.get_model()
    if (module := module_of(model, name)) is None:
        return
    leaf, kind = name.split(".")[-2:]
    if getattr(module, kind, None) is not None:
        places = (parts.index(leaf) for parts in fused_modules(model).values() if leaf in parts)
        yield _samples(module, kind, next(places, None), stored)
    if leaf in _INPUT_EMBEDDINGS:  # The files have no tensor of a tied head's own.
        for head in _tied_heads(worker):
            yield _samples(head, "weight", None, stored)


def _samples(module: Any, kind: str, place: int | None, stored: Any) -> tuple[Any, Any]:
    """Take the same elements from this worker's share of a module, and from a stored tensor.

    `kind` is "weight" or "bias", and `place` is the tensor's place in a fused module, if any.
    """
    parameter = getattr(module, kind).data
    if isinstance(module, LinearBase):
        sizes = module.output_partition_sizes
        if place is None:
            own_rows = slice(0, sum(sizes))
        else:
            own_rows = slice(sum(sizes[:place]), sum(sizes[: place + 1]))
        stored = stored[_share(own_rows.stop - own_rows.start, stored.shape[0])]
        if kind == "bias":
            return parameter[own_rows], stored
        width = module.input_size_per_partition
        chosen = torch.linspace(0, width - 1, _COLUMNS).long()
        held = _columns(module, chosen, width, module.params_dtype)
        return held[own_rows], stored[:, _share(width, stored.shape[1])][:, chosen]
    if shards := getattr(module, "shard_indices", None):  # It has a row for each token.
        start, end = shards.org_vocab_start_index, shards.org_vocab_end_index
        held = parameter[:, :_COLUMNS]
        if isinstance(module, ParallelLMHead):
            held = _columns(module, torch.arange(_COLUMNS), parameter.shape[1], parameter.dtype)
        return held[: end - start], stored[start:end, :_COLUMNS]
    return parameter, stored


def _columns(module: Any, chosen: Any, width: int, dtype: Any) -> Any:
    """Read columns by multiplying with unit vectors, since a kernel may keep its weights packed."""
    units = torch.nn.functional.one_hot(chosen, width).to(module.weight.device, dtype)
    with torch.inference_mode():
        return module.quant_method.apply(module, units, None).T


def _share(size: int, whole: int) -> slice:
    """Find this worker's part of a dimension. With fewer parts than workers, neighbours share."""
    rank, workers = get_tensor_model_parallel_rank(), get_tensor_model_parallel_world_size()
    start = size * (rank * (whole // size) // workers)
    return slice(start, start + size)
