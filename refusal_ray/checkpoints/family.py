"""Which models may follow each other in one running engine: those that differ in weights alone."""

import hashlib
import json

from refusal_ray.checkpoints import adapters, hub, layouts, prompting
from refusal_ray.checkpoints.identity import digest
from refusal_ray.config.schema import EngineConfig

_OWN_KEYS = {"path", "revision", "lora", "lora_revision", "series", "step", "replicas"}
"""The keys of a config that may differ within a family."""
_SETTINGS = ("config.json", "generation_config.json")
_IDLE_SETTINGS = ("_name_or_path", "_from_model_config", "transformers_version", "use_cache")
"""Trainers rewrite these, and vLLM computes nothing from them."""
_OTHER_FILES = (
    *("params.json", "chat_template.jinja", "chat_template.json"),
    "additional_chat_templates/default.jinja",
)
_PLAIN_ARGS = {
    *("dtype", "seed", "max_model_len", "max_num_seqs", "max_num_batched_tokens", "block_size"),
    *("gpu_memory_utilization", "kv_cache_memory_bytes", "enforce_eager", "compilation_config"),
    *("enable_prefix_caching", "enable_chunked_prefill", "disable_custom_all_reduce"),
    *("download_dir", "distributed_executor_backend", "trust_remote_code"),
}
"""Any other engine argument may make an engine keep something that it derived from the weights."""


def family(config: EngineConfig) -> str | None:
    """Hash all that an engine reads but its weights or its adapter. Return None in any doubt."""
    if not config.kind.can_swap or not (config.lora or config.engine_args.keys() <= _PLAIN_ARGS):
        return None
    base, tokenizer = hub.base_folder(config), prompting.tokenizer_folder(config)
    settings = [hub.read_json(base / name) for name in _SETTINGS]
    files = [base / name for name in _OTHER_FILES]
    files += [tokenizer / name for name in prompting.TOKENIZER_FILES]
    keys = {*settings[0], *hub.read_json(tokenizer / "tokenizer_config.json")}
    # A model's own code can read any file, and a quantised model is never reloaded.
    if not config.lora and keys & {"auto_map", "quantization_config"}:
        return None
    facts: list[object] = [
        config.model_dump(exclude=_OWN_KEYS),
        [{k: v for k, v in each.items() if k not in _IDLE_SETTINGS} for each in settings],
        [file.exists() and digest(file).hex() for file in files],
    ]
    if config.lora:
        facts.append([config.path, config.revision, adapters.vllm_rank(config)])
        facts.append([adapters.adapts_embeddings(config), layouts.mistral_arguments(config)])
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
