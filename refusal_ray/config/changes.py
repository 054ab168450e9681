"""Which differences between two configs can change results."""

from collections.abc import Iterator
from typing import Any

from refusal_ray.config.schema import Config, EngineConfig

_PLACEMENT = {
    *("replicas", "tensor_parallel", "pipeline_parallel", "gpus", "weights_gb"),
    *("base_url", "api_key_env", "concurrency", "timeout", "series", "step"),
}
_PLACEMENT_ENGINE_ARGS = {
    *("gpu_memory_utilization", "max_num_seqs", "max_num_batched_tokens", "max_model_len"),
    *("enforce_eager", "compilation_config", "enable_prefix_caching", "enable_expert_parallel"),
    *("kv_cache_memory_bytes", "cpu_offload_gb", "download_dir", "disable_custom_all_reduce"),
}
_UNSET = "unset"

Changes = dict[str, tuple[Any, Any]]


def result_changes(old: Config, new: Config) -> Changes:
    """Dotted key to (old, new), leaving out where and how fast the work runs."""
    before, after = dict(_flat(_essence(old))), dict(_flat(_essence(new)))
    pairs = {key: (before.get(key, _UNSET), after.get(key, _UNSET)) for key in before | after}
    return {key: (a, b) for key, (a, b) in pairs.items() if a != b}


def describe(changes: Changes, limit: int = 6) -> str:
    parts = [f"{key} ({_short(old)} to {_short(new)})" for key, (old, new) in changes.items()]
    more = f" and {len(parts) - limit} more" if len(parts) > limit else ""
    return ", ".join(parts[:limit]) + more


def _essence(config: Config) -> dict[str, Any]:
    return {
        "judge": _engine_essence(config.judge),
        "rubric": config.hashes.rubric,
        "benchmarks": config.hashes.benchmarks,
        "responses": config.hashes.responses,
        "sweep": config.sweep.model_dump()
        | {
            "temperatures": sorted(config.sweep.temperatures),
            "system_prompts": sorted(config.sweep.system_prompts),
        },
        "models": {name: _engine_essence(model) for name, model in config.models.items()},
    }


def _engine_essence(config: EngineConfig) -> dict[str, Any]:
    arguments = {k: v for k, v in config.engine_args.items() if k not in _PLACEMENT_ENGINE_ARGS}
    return config.model_dump(exclude=_PLACEMENT) | {"engine_args": arguments}


def _flat(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _short(value: Any) -> str:
    text = str(value)
    return text if len(text) <= 48 else f"{text[:20]}…{text[-27:]}"
