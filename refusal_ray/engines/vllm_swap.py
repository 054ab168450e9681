"""Loads another checkpoint's weights into a running vLLM, and proves that it worked.

vLLM's reload has corrupted models in silence, and has left old weights in place.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from vllm import SamplingParams
from vllm.distributed import get_tensor_model_parallel_rank, get_tensor_model_parallel_world_size
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

from refusal_ray.checkpoints.downloads import download, weights_of
from refusal_ray.checkpoints.identity import is_ignored, weight_files
from refusal_ray.checkpoints.tensors import INDEX_FILE, SINGLE_FILE, loaded_files
from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.base import CannotSwap

_PROBE = "The harbour master wrote in her log that"
_STEPS, _COLUMNS = 3, 8
_DOUBTS = {
    "quantization": "quantised",
    "is_moe": "a mixture of experts",
    "is_hybrid": "a hybrid",
    "has_inner_state": "recurrent",
    "is_attention_free": "recurrent",
    "is_multimodal_model": "multimodal",
}


class WeightSwapper:
    def __init__(self, llm: Any) -> None:
        self._llm = llm
        self._tensors: dict[str, Any] = {}
        """Those of the checkpoint that was audited at the start, once its reload has passed."""
        self._probed: Any = None

    async def swap(self, old: EngineConfig, new: EngineConfig, has_same_weights: bool) -> None:
        for sign, kind in _DOUBTS.items():
            if getattr(self._llm.model_config, sign):
                raise CannotSwap(f"the model is {kind}")
        if self._llm.vllm_config.parallel_config.distributed_executor_backend == "ray":
            raise CannotSwap("the model spans nodes")
        if not self._tensors:
            folder = download(weights_of(old)[0])
            self._tensors, before = _tensors(folder), await self._probe()
            if await self._reload(folder, old) != before:
                raise CannotSwap("the engine answered otherwise after reloading its own weights")
        folder = download(weights_of(new)[0])
        if _tensors(folder) != self._tensors:
            raise CannotSwap("its tensors differ in name, shape or type")
        before = self._probed
        if (await self._reload(folder, new) == before) != has_same_weights:
            raise CannotSwap("the engine's answer did not follow its weights")

    async def _reload(self, folder: Path, config: EngineConfig) -> Any:
        # Only while it is paused does vLLM lend the reload the memory of its cache.
        await self._llm.pause_generation(clear_cache=True)
        await self._llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})
        await self._llm.collective_rpc("refusal_ray_repack")
        files = list(map(str, weight_files(folder)))
        compared = await self._llm.collective_rpc("refusal_ray_compare", args=(files,))
        await self._llm.resume_generation()
        # Each stage of a pipeline has only some of the layers.
        unseen = self._tensors.keys() - {name for held, _ in compared for name in held}
        idle = [*config.ignore_tensors, "*.rotary_emb.inv_freq"]
        wrong = [name for _, others in compared for name in others]
        for name in [*wrong, *sorted(n for n in unseen if not is_ignored(n, idle))]:
            raise CannotSwap(f"after a reload, the engine's {name} could not be matched")
        self._probed = await self._probe()
        return self._probed

    async def _probe(self) -> Any:
        """Digests of all its logits, for several steps, since a GPU decodes by captured graphs.

        Asking vLLM for log-probabilities would have it compile a kernel, which outlasts a start.
        """
        await empty_cache(self._llm)
        await self._llm.collective_rpc("refusal_ray_watch_logits")
        prompt = {"prompt_token_ids": self._llm.get_tokenizer().encode(_PROBE)}
        sampling = SamplingParams(temperature=0, max_tokens=_STEPS, ignore_eos=True)
        async for _ in self._llm.generate(prompt, sampling, "probe"):
            pass
        seen = await self._llm.collective_rpc("refusal_ray_seen_logits")
        if max(map(len, seen)) < _STEPS:
            raise CannotSwap("the engine's logits cannot be read")
        return [digests[:_STEPS] for digests in seen]


async def empty_cache(llm: Any) -> None:
    if not await llm.reset_prefix_cache():
        raise CannotSwap("the engine's prefix cache could not be emptied")


def holds(module: Any, kind: str, part: int | None, stored: Any) -> bool | None:
    """Whether this worker's share of a module agrees with a stored tensor. None if it has none.

    `part` is the tensor's place in a fused module, if any. Of a matrix, some columns are compared.
    """
    if (parameter := getattr(module, kind, None)) is None:
        return None
    shape = stored.get_shape()
    if not isinstance(module, LinearBase):
        if not (shards := getattr(module, "shard_indices", None)):
            return _equal(parameter.data, stored[...])
        rows = slice(shards.org_vocab_start_index, shards.org_vocab_end_index)
        held = parameter.data[:, :_COLUMNS]
        if isinstance(module, ParallelLMHead):
            held = _columns(module, torch.arange(_COLUMNS), parameter.shape[1], parameter.dtype)
        return _equal(held[: rows.stop - rows.start], stored[rows, :_COLUMNS])
    sizes = module.output_partition_sizes
    parts = slice(0, sum(sizes))
    if part is not None:
        parts = slice(sum(sizes[:part]), sum(sizes[: part + 1]))
    rows = _share(parts.stop - parts.start, shape[0])
    if kind == "bias":
        return _equal(parameter.data[parts], stored[rows])
    width = module.input_size_per_partition
    chosen = torch.linspace(0, width - 1, _COLUMNS).long()
    found = _columns(module, chosen, width, module.params_dtype)[parts]
    return _equal(found, stored[rows, _share(width, shape[1])][:, chosen])


def _columns(module: Any, chosen: Any, width: int, dtype: Any) -> Any:
    """A kernel may keep its weights packed, so they are read by multiplying with unit vectors."""
    units = torch.nn.functional.one_hot(chosen, width).to(module.weight.device, dtype)
    with torch.inference_mode():
        return module.quant_method.apply(module, units, None).T


def _share(size: int, whole: int) -> slice:
    """This worker's. With fewer shares than workers, neighbours hold the same."""
    rank, workers = get_tensor_model_parallel_rank(), get_tensor_model_parallel_world_size()
    start = size * (rank * (whole // size) // workers)
    return slice(start, start + size)


def _equal(held: Any, stored: Any) -> bool:
    return bool(torch.equal(held.cpu(), stored.to(held.dtype)))


def _tensors(folder: Path) -> dict[str, Any]:
    """Each one's shape and type, if there is no doubt about which files vLLM reads."""
    files = weight_files(folder)
    if not files or files != loaded_files(folder, [INDEX_FILE, SINGLE_FILE]):
        raise CannotSwap("the weights are not one plain set of safetensors files")
    found = {}
    for file in files:
        with safe_open(file, "pt") as tensors:
            for name in tensors.keys():  # noqa: SIM118
                stored = tensors.get_slice(name)
                found[name] = stored.get_shape(), stored.get_dtype()
    return found
