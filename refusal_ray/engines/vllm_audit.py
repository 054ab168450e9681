"""A loader for vLLM's workers, which proves that a checkpoint fills its model exactly.

vLLM's own check passes over linear layers and quantised models, and it silently drops a bias that
the model has no place for. In a quantised model ours can still miss a scale, or one part of a fused
parameter that is packed into integers.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from vllm.model_executor.model_loader import DefaultModelLoader, register_model_loader

from refusal_ray.checkpoints.layouts import SINGLE_FILE
from refusal_ray.checkpoints.tensors import is_ignored, require_match

_VARIABLE = "REFUSAL_RAY_AUDIT"
_FORMATS = ("auto", "hf", "safetensors", "fastsafetensors", "instanttensor", "mistral", "pt")
_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
# Other parameters, such as the scales of a cache, may be computed or optional.
_LEARNT = ("weight", "bias", "qweight", "weight_packed", "w13_weight", "w2_weight")
_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn)


def ignore(patterns: Sequence[str]) -> None:
    """Hand `ignore_tensors` to the workers of an engine that is about to start."""
    os.environ[_VARIABLE] = json.dumps(list(patterns))


def fused_modules(model: Any) -> dict[str, Sequence[str]]:
    """Give the modules that vLLM makes of several tensors, each with its parts in order."""
    return {**_FUSED, **getattr(model, "packed_modules_mapping", {})}


def module_of(model: Any, name: str) -> Any:
    """Find the module that a checkpoint's tensor is loaded into, or None."""
    mapper, fused = getattr(model, "hf_to_vllm_mapper", None), fused_modules(model)
    for mapped in [name, *(mapper.apply_list([name]) if mapper else ())]:
        parent, _, leaf = mapped.rpartition(".")[0].rpartition(".")
        whole = next((whole for whole, parts in fused.items() if leaf in parts), leaf)
        for child in (leaf, whole):
            with suppress(AttributeError):
                return model.get_submodule(f"{parent}.{child}".lstrip("."))
    return None


class AuditedLoader(DefaultModelLoader):  # type: ignore[misc]
    has_run = False

    def load_weights(self, model: Any, model_config: Any) -> None:
        if model_config.runner_type == "draft":  # It borrows weights, and decides no token.
            super().load_weights(model, model_config)
            return
        # Asked for this format, vLLM would still read Mistral's files beside a single one.
        has_single = Path(model_config.model, SINGLE_FILE).is_file()
        if self.load_config.load_format == "hf" and has_single:
            model.allow_patterns_overrides = [SINGLE_FILE]
        model.load_weights = _Audit(model).load_weights
        super().load_weights(model, model_config)
        del model.load_weights
        AuditedLoader.has_run = True


class _Audit:
    """Stands in for a model's `load_weights`, and sees what that leaves unset or unused."""

    def __init__(self, model: Any) -> None:
        self._model, self._load = model, model.load_weights
        self._ignored = json.loads(os.environ.get(_VARIABLE, "[]"))
        self._loading: str | None = None
        self._biases: list[str] = []

    def load_weights(self, weights: Iterator[tuple[str, Any]]) -> set[str] | None:
        before = self._first_bytes()
        # A parameter counts as loaded once any of its parts is, so each part is marked with NaN.
        marks = dict(self._part_samples())
        for mark in marks.values():
            mark.fill_(torch.nan)
        try:
            loaded: set[str] | None = self._load(self._watched(weights))
        except (ValueError, KeyError, AssertionError) as error:
            if self._loading is None:
                raise
            cause = str(error).partition(" The available parameters")[0]
            raise ValueError(f"vLLM cannot load the tensor {self._loading}. {cause:.300}") from None
        unset = []
        for name, mark in self._part_samples():
            if name in marks and mark.float().isnan().any():
                unset.append(name)
                mark.copy_(mark.float().nan_to_num())  # The user may have chosen to ignore it.
        if loaded is not None:
            # It must also be unchanged, since a loader may report a parameter under another name.
            after = self._first_bytes()
            unset += [name for name in before.keys() - loaded if after.get(name) == before[name]]
        require_match("checkpoint", unset, self._dropped_biases(), self._ignored)
        return loaded

    def _watched(self, weights: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        for name, tensor in weights:
            if name.endswith(("_proj.bias", "lm_head.bias")) and tensor.any():
                self._biases.append(name)
            # vLLM would stop at a tensor that has no place, even one that is to be ignored.
            if not is_ignored(name, self._ignored) or module_of(self._model, name) is not None:
                self._loading = name
                yield name, tensor
        self._loading = None

    def _dropped_biases(self) -> list[str]:
        modules = {name: module_of(self._model, name) for name in self._biases}
        return [name for name, module in modules.items() if getattr(module, "bias", True) is None]

    def _first_bytes(self) -> dict[str, bytes]:
        """Take the first bytes of each parameter that a checkpoint must supply."""
        return {
            name: bytes(p.detach().reshape(-1)[:64].contiguous().view(torch.uint8).tolist())
            for name, p in self._model.named_parameters()
            if name.rpartition(".")[2] in _LEARNT and p.numel() and not p.is_meta
        }

    def _part_samples(self) -> Iterator[tuple[str, Any]]:
        """Yield a view of one element in each part of a parameter that several tensors fill."""
        fused = fused_modules(self._model)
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
            elif leaf in fused and kind in ("weight", "scales") and data.dim() == 2:
                sizes = getattr(self._model.get_submodule(path), "output_partition_sizes", [])
                rows = data.movedim(getattr(parameter, "output_dim", 0), 0)
                # Gemma's later layers take their keys and values from earlier ones.
                shares = getattr(self._model.get_submodule(parent), "is_kv_shared_layer", False)
                parts = fused[leaf]
                if len(sizes) == len(parts) and sum(sizes) == len(rows) and not shares:
                    for part, row in zip(parts, accumulate([0, *sizes]), strict=False):
                        yield f"{parent}.{part}.{kind}", rows[row, :1]


for _format in _FORMATS:
    register_model_loader(_format)(AuditedLoader)
