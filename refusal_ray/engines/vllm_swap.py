"""Loads another checkpoint's weights into a running vLLM, and proves that it worked.

vLLM's reload has corrupted models in silence, and has left old weights in place. So each reload is
compared with its files, and the model's logits must change if and only if its weights do.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors import safe_open
from vllm import SamplingParams

from refusal_ray.checkpoints import layouts, tensors
from refusal_ray.engines.base import CannotSwap

_PROBE = "The harbour master wrote in her log that"
_PROBE_STEPS = 3
"""More than one, since a GPU decodes the later steps by captured graphs."""
_UNSAFE_MODELS = {
    "quantization": "quantised",
    "is_moe": "a mixture of experts",
    "is_hybrid": "a hybrid",
    "has_inner_state": "recurrent",
    "is_attention_free": "recurrent",
    "is_multimodal_model": "multimodal",
}
"""By the attribute of vLLM's ModelConfig that marks them."""


class WeightSwapper:
    def __init__(self, llm: Any, first_folder: Path, ignored: Sequence[str]) -> None:
        self._llm, self._first_folder = llm, first_folder
        self._ignored = [*ignored, "*.rotary_emb.inv_freq"]
        self._shapes: dict[str, Any] = {}
        """Those of the first checkpoint, which was audited as the engine started."""
        self._logits: list[list[str]] = []
        """What the last probe saw."""

    async def swap(self, folder: Path, has_same_weights: bool) -> None:
        for attribute, kind in _UNSAFE_MODELS.items():
            if getattr(self._llm.model_config, attribute):
                raise CannotSwap(f"the model is {kind}")
        if self._llm.vllm_config.parallel_config.distributed_executor_backend == "ray":
            raise CannotSwap("the model spans nodes")
        if not self._shapes:
            self._shapes, self._logits = _shapes(self._first_folder), await self._probe()
            if await self._reload_changes_logits(self._first_folder):
                raise CannotSwap("the engine answered otherwise after reloading its own weights")
        if _shapes(folder) != self._shapes:
            raise CannotSwap("its tensors differ in name, shape or type")
        if await self._reload_changes_logits(folder) == has_same_weights:
            raise CannotSwap("the engine's answer did not follow its weights")

    async def _reload_changes_logits(self, folder: Path) -> bool:
        # Only while it is paused does vLLM lend the reload the memory of its cache.
        await self._llm.pause_generation(clear_cache=True)
        await self._llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})
        await self._llm.collective_rpc("refusal_ray_repack")
        files = list(map(str, layouts.present_files(folder)))
        workers = await self._llm.collective_rpc("refusal_ray_compare", args=(files,))
        await self._llm.resume_generation()
        wrong = [name for _, differing in workers for name in differing]
        # Each stage of a pipeline has only some of the layers.
        unseen = self._shapes.keys() - {name for equal, _ in workers for name in equal}
        wrong += sorted(name for name in unseen if not tensors.is_ignored(name, self._ignored))
        if wrong:
            raise CannotSwap(f"after a reload, the engine's {wrong[0]} could not be matched")
        before, self._logits = self._logits, await self._probe()
        return self._logits != before

    async def _probe(self) -> list[list[str]]:
        """Collect each worker's digests of its logits for a fixed prompt.

        Asking vLLM for log-probabilities would have it compile a kernel, which outlasts a start.
        """
        await empty_cache(self._llm)
        await self._llm.collective_rpc("refusal_ray_watch_logits")
        prompt = {"prompt_token_ids": self._llm.get_tokenizer().encode(_PROBE)}
        sampling = SamplingParams(temperature=0, max_tokens=_PROBE_STEPS, ignore_eos=True)
        async for _ in self._llm.generate(prompt, sampling, "probe"):
            pass
        seen = await self._llm.collective_rpc("refusal_ray_seen_logits")
        if max(map(len, seen)) < _PROBE_STEPS:
            raise CannotSwap("the engine's logits cannot be read")
        return [digests[:_PROBE_STEPS] for digests in seen]


async def empty_cache(llm: Any) -> None:
    if not await llm.reset_prefix_cache():
        raise CannotSwap("the engine's prefix cache could not be emptied")


def _shapes(folder: Path) -> dict[str, Any]:
    """Give each tensor's shape and type, if there is no doubt about which files vLLM reads."""
    files = layouts.loaded_files(folder, [layouts.INDEX_FILE, layouts.SINGLE_FILE])
    if not files or files != layouts.present_files(folder):
        raise CannotSwap("the weights are not one plain set of safetensors files")
    shapes = {}
    for file in files:
        with safe_open(file, "pt") as header:
            for name in header.keys():  # noqa: SIM118
                stored = header.get_slice(name)
                shapes[name] = stored.get_shape(), stored.get_dtype()
    return shapes
