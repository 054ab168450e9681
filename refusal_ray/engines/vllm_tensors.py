"""Proof, from inside vLLM's workers, that a checkpoint and its adapter were loaded whole.

vLLM's own check passes over linear layers and quantised models. It also drops a bias that the
model has no place for, and an adapter's tensors whose names fit no module.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead
from vllm.model_executor.model_loader import DefaultModelLoader, register_model_loader
from vllm.platforms import current_platform

from refusal_ray.checkpoints.identity import is_ignored, require_match
from refusal_ray.checkpoints.tensors import SINGLE_FILE
from refusal_ray.engines.vllm_swap import holds

EXTENSION = f"{__name__}.Extension"
"""Each worker imports this before it loads, which puts the loader below in vLLM's place."""

_VARIABLE = "REFUSAL_RAY_AUDIT"
_FORMATS = ("auto", "hf", "safetensors", "fastsafetensors", "instanttensor", "mistral", "pt")
_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
# Other parameters, such as the scales of a cache, may be computed or optional.
_LEARNT = ("weight", "bias", "qweight", "weight_packed", "w13_weight", "w2_weight")
_INPUT_EMBEDDINGS = ("embed_tokens", "wte", "word_embeddings")
_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn)


def ignore(patterns: Sequence[str]) -> None:
    """Before an engine's start. Its workers inherit the variable."""
    os.environ[_VARIABLE] = json.dumps(list(patterns))


async def confirm(llm: Any, ignored: Sequence[str]) -> bool:
    """Raises for an adapter that is partly unused. False if another loader read the checkpoint."""
    checked, unused = zip(*await llm.collective_rpc("refusal_ray_audit"), strict=True)
    # Each stage of a pipeline has only some of the layers.
    require_match("adapter", (), set.intersection(*map(set, unused)), ignored)
    return all(checked)


class Extension:
    def refusal_ray_audit(self: Any) -> tuple[bool, list[str]]:
        unused: list[str] = []
        if self.vllm_config.lora_config:
            manager = self.model_runner.lora_manager._adapter_manager
            for adapter in manager.list_adapters().values():
                used = {id(manager._get_lora_layer_weights(adapter, n)) for n in manager.modules}
                # The two halves of fused experts are applied as one.
                for name in adapter.loras:
                    if id(adapter.loras.get(name.removesuffix(".base_layer"))) not in used:
                        unused.append(name)
        return _AuditedLoader.has_run, unused

    def refusal_ray_watch_logits(self: Any) -> None:
        processor = self.model_runner.get_model().logits_processor
        seen: list[str] = []

        def note(module: Any, inputs: Any, logits: Any) -> None:
            if logits is not None:
                seen.append(hashlib.sha256(logits.float().cpu().numpy().tobytes()).hexdigest())

        self.refusal_ray_watch = processor.register_forward_hook(note), seen

    def refusal_ray_seen_logits(self: Any) -> list[str]:
        hook, seen = self.refusal_ray_watch
        hook.remove()
        return list(seen)

    def refusal_ray_repack(self: Any) -> None:
        """On CPUs, a tied head computes with a packed copy that a reload leaves as it was."""
        if current_platform.is_cpu():
            for head in _tied_heads(self):
                head.quant_method.process_weights_after_loading(head)

    def refusal_ray_compare(self: Any, files: list[str]) -> tuple[list[str], list[str]]:
        """The tensors of these files that this worker holds, and those that it holds otherwise."""
        model = self.model_runner.get_model()
        fused = _FUSED | getattr(model, "packed_modules_mapping", {})
        found: dict[bool | None, list[str]] = {True: [], False: [], None: []}
        for file in files:
            with safe_open(file, "pt") as tensors:
                for name in tensors.keys():  # noqa: SIM118
                    if (module := _module_of(model, fused, name)) is None:
                        continue
                    leaf = name.split(".")[-2]
                    among = (parts for parts in fused.values() if leaf in parts)
                    part = next((parts.index(leaf) for parts in among), None)
                    stored = tensors.get_slice(name)
                    found[holds(module, name.rpartition(".")[2], part, stored)].append(name)
                    # The files have no tensor of a tied head's own.
                    for head in _tied_heads(self) if leaf in _INPUT_EMBEDDINGS else ():
                        found[holds(head, "weight", None, stored)].append(name)
        return found[True], found[False]


class _AuditedLoader(DefaultModelLoader):  # type: ignore[misc]
    has_run = False

    def load_weights(self, model: Any, model_config: Any) -> None:
        if model_config.runner_type == "draft":  # It borrows weights, and decides no token.
            super().load_weights(model, model_config)
            return
        # Asked for this format, vLLM would still read Mistral's files beside a single one.
        has_single = Path(model_config.model, SINGLE_FILE).is_file()
        if self.load_config.load_format == "hf" and has_single:
            model.allow_patterns_overrides = [SINGLE_FILE]
        model.load_weights = _Audit(model, _ignored()).load_weights
        super().load_weights(model, model_config)
        del model.load_weights
        _AuditedLoader.has_run = True


class _Audit:
    def __init__(self, model: Any, ignored: Sequence[str]) -> None:
        self._model, self._load, self._ignored = model, model.load_weights, ignored
        self._fused = _FUSED | getattr(model, "packed_modules_mapping", {})
        self._current: str | None = None
        self._biases: list[str] = []

    def load_weights(self, weights: Iterator[tuple[str, Any]]) -> set[str] | None:
        starts = self._starts()
        marks = dict(self._parts())
        for mark in marks.values():
            mark.fill_(torch.nan)
        try:
            loaded: set[str] | None = self._load(self._watched(weights))
        except (ValueError, KeyError, AssertionError) as error:
            if self._current is None:
                raise
            cause = str(error).partition(" The available parameters")[0]
            raise ValueError(f"vLLM cannot load the tensor {self._current}. {cause:.300}") from None
        unset = [name for name, mark in self._parts() if name in marks and _is_marked(mark)]
        if loaded is not None:
            # Both signs, since a loader may report a parameter under another name.
            now = self._starts()
            unset += [n for n in starts.keys() - loaded if now.get(n) == starts[n]]
        require_match("checkpoint", unset, self._dropped_biases(), self._ignored)
        return loaded

    def _watched(self, weights: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        for name, tensor in weights:
            if name.endswith(("_proj.bias", "lm_head.bias")) and tensor.any():
                self._biases.append(name)
            # vLLM would stop at a tensor that has no place, even one that is to be ignored.
            if not is_ignored(name, self._ignored) or self._module_of(name) is not None:
                self._current = name
                yield name, tensor
        self._current = None

    def _module_of(self, name: str) -> Any:
        return _module_of(self._model, self._fused, name)

    def _dropped_biases(self) -> list[str]:
        return [n for n in self._biases if getattr(self._module_of(n), "bias", True) is None]

    def _starts(self) -> dict[str, bytes]:
        """The first bytes of each parameter that a checkpoint must supply."""
        return {
            name: bytes(p.detach().reshape(-1)[:64].contiguous().view(torch.uint8).tolist())
            for name, p in self._model.named_parameters()
            if name.rpartition(".")[2] in _LEARNT and p.numel() and not p.is_meta
        }

    def _parts(self) -> Iterator[tuple[str, Any]]:
        """One element from each part of a parameter that is filled from several tensors."""
        for name, parameter in self._model.named_parameters():
            if parameter.dtype not in _FLOATS or parameter.is_meta or not parameter.numel():
                continue
            path, _, kind = name.rpartition(".")
            parent, _, leaf = path.rpartition(".")
            data = parameter.data
            if kind in ("w13_weight", "w2_weight") and data.dim() == 3:
                yield f"some of the experts in {name}", data[:, 0, 0]
                if kind == "w13_weight":
                    yield f"some of the experts' up_proj in {name}", data[:, data.shape[1] // 2, 0]
            elif leaf in self._fused and kind in ("weight", "scales") and data.dim() == 2:
                sizes = getattr(self._model.get_submodule(path), "output_partition_sizes", [])
                rows = data.movedim(getattr(parameter, "output_dim", 0), 0)
                # Gemma's later layers take their keys and values from earlier ones.
                shares = getattr(self._model.get_submodule(parent), "is_kv_shared_layer", False)
                parts = self._fused[leaf]
                if len(sizes) == len(parts) and sum(sizes) == len(rows) and not shares:
                    for part, row in zip(parts, accumulate([0, *sizes]), strict=False):
                        yield f"{parent}.{part}.{kind}", rows[row, :1]


def _tied_heads(worker: Any) -> list[Any]:
    if not getattr(worker.vllm_config.model_config.hf_text_config, "tie_word_embeddings", False):
        return []
    return [m for m in worker.model_runner.get_model().modules() if isinstance(m, ParallelLMHead)]


def _ignored() -> list[str]:
    return list(json.loads(os.environ.get(_VARIABLE, "[]")))


def _module_of(model: Any, fused: Mapping[str, Sequence[str]], name: str) -> Any:
    mapper = getattr(model, "hf_to_vllm_mapper", None)
    for mapped in [name, *(mapper.apply_list([name]) if mapper else ())]:
        parent, _, leaf = mapped.rpartition(".")[0].rpartition(".")
        whole = next((whole for whole, parts in fused.items() if leaf in parts), leaf)
        for child in (leaf, whole):
            with suppress(AttributeError):
                return model.get_submodule(f"{parent}.{child}".lstrip("."))
    return None


def _is_marked(mark: Any) -> bool:
    """A mark that is left becomes zero, in case the user has chosen to ignore the part."""
    values = mark.float()
    if marked := bool(values.isnan().any()):
        mark.copy_(values.nan_to_num())
    return marked


for _format in _FORMATS:
    register_model_loader(_format)(_AuditedLoader)
