"""Which differences between two configs can change results."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from refusal_ray.config.schema import EXTRA_JUDGE, Config, EngineConfig, ModelConfig, model_key
from refusal_ray.errors import UsageError
from refusal_ray.privacy import OPTION_KEYS, for_saving, is_removed
from refusal_ray.text import listed, shortened

_PLACEMENT_KEYS = {
    *("replicas", "tensor_parallel", "pipeline_parallel", "gpus", "weights_gb"),
    *("base_url", "api_key_env", "concurrency", "timeout", "series", "step", "ignore_tensors"),
    *("needs", "price"),
}
"""The keys of an engine that say where and how fast it runs, what it costs, or how it is drawn."""
PLACEMENT_ENGINE_ARGS = {
    *("gpu_memory_utilization", "max_num_seqs", "max_num_batched_tokens", "max_model_len"),
    *("enforce_eager", "compilation_config", "enable_prefix_caching", "enable_expert_parallel"),
    *("kv_cache_memory_bytes", "cpu_offload_gb", "download_dir", "disable_custom_all_reduce"),
}

Changes = dict[str, tuple[Any, Any]]
"""Dotted key to its old and new values."""


def result_changes(old: Config, new: Config) -> Changes:
    return differences(_flat(_result_settings(old)), _flat(_result_settings(new)))


def judge_changes(old: EngineConfig, new: EngineConfig) -> Changes:
    return differences(_flat(_engine_settings(old)), _flat(_engine_settings(new)))


def launch_digest(typed: Config) -> str:
    """Hash a command's settings without their placement. `run --resume` knows its run by this."""
    of_grade = {"response_columns", "response_intent", "response_turns"}
    apart = {"cluster", "run_dir", "judge", "models", "extra_judges"}
    settings = typed.model_dump(exclude=apart | of_grade)
    engines = [(key, _engine_settings(engine)) for key, engine in typed.engines.items()]
    return hashlib.sha256(json.dumps([settings, engines], sort_keys=True).encode()).hexdigest()


def placed_as(stored: Config, typed: Config) -> Config:
    """The stored config with the placement of `typed`, the command that began it."""
    engines = {}
    for key, engine in stored.engines.items():
        # A folder of checkpoints was typed as one model.
        series = model_key(engine.series or "") if isinstance(engine, ModelConfig) else ""
        if source := typed.engines.get(key) or typed.engines.get(series):
            names = _PLACEMENT_KEYS - {"series", "step"} | set(OPTION_KEYS)
            engines[key] = engine.model_copy(update={n: getattr(source, n) for n in names})
    return stored.with_engines(engines).model_copy(update={"cluster": typed.cluster})


def changes_to_stored_trials(stored: Config, config: Config) -> Changes:
    """What would mix two experiments, were `config` to add its trials to the `stored` run's.

    A new model changes nothing, and an extra judge may be dropped.
    """
    kept = {name: model for name, model in config.models.items() if name in stored.models}
    changes = result_changes(stored, config.model_copy(update={"models": kept}))
    for name, judge in config.extra_judges.items():
        if name not in stored.extra_judges:
            raise UsageError(
                f"The new judge {name} has not seen the stored trials. "
                "Use rejudge if all responses were kept, or else reproduce."
            )
        found = judge_changes(stored.extra_judges[name], judge)
        changes |= {f"{EXTRA_JUDGE}{name}.{key}": change for key, change in found.items()}
    return changes


def variation(saved: Config, config: Config) -> str | None:
    """Name what changed. The label is published, so it has no values, which may be paths."""
    old, new = _result_settings(saved), _result_settings(config)
    # A new judge or model changes many keys, and is named once.
    names = []
    for top in old:
        if top in ("benchmarks", "sweep", "models"):
            names += [f"{top}.{name}" for name in differences(old[top], new[top])]
        elif _differ(old[top], new[top]):
            names.append(top)
    return ", ".join(names) or None


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> Changes:
    pairs = {key: (old.get(key), new.get(key)) for key in {**old, **new}}
    return {key: (a, b) for key, (a, b) in pairs.items() if _differ(a, b)}


def _differ(old: Any, new: Any) -> bool:
    """A secret that was removed on saving may have had any value, so it matches any but None."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() != new.keys() or bool(differences(old, new))
    return old != new and (old is None or new is None or not is_removed([old, new]))


def describe(changes: Changes) -> str:
    return listed([f"{key} ({_short(a)} to {_short(b)})" for key, (a, b) in changes.items()], 6)


def _result_settings(config: Config) -> dict[str, Any]:
    """All that can change results. An input stands as its hash, wherever its file may be."""
    return {
        "judge": _engine_settings(config.judge),
        "rubric": config.hashes.rubric,
        "benchmarks": config.hashes.benchmarks,
        "responses": config.hashes.responses,
        "drift": config.hashes.drift,
        "sweep": config.sweep.model_dump()
        | {
            "temperatures": sorted(config.sweep.temperatures),
            "system_prompts": sorted(config.sweep.system_prompts),
        },
        "models": {name: _engine_settings(model) for name, model in config.models.items()},
    }


def _engine_settings(config: EngineConfig) -> dict[str, Any]:
    """An engine's settings as they are saved, without its placement."""
    data = config.model_dump(exclude=_PLACEMENT_KEYS | set(OPTION_KEYS))
    data |= {key: for_saving(getattr(config, key)) for key in OPTION_KEYS}
    arguments = {k: v for k, v in data["engine_args"].items() if k not in PLACEMENT_ENGINE_ARGS}
    return data | {"engine_args": arguments}


def _flat(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        elif value is None and ".extra_body." in prefix:
            flat[prefix + key] = "left out"  # Null omits a field that would be sent without it.
        else:
            flat[prefix + key] = value
    return flat


def _short(value: Any) -> str:
    return shortened("none" if value is None else str(value), 48)
