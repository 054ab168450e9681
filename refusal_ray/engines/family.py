"""Which models may follow each other in one running engine: those that differ in weights alone."""

import hashlib
import json
from pathlib import Path

from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.checkpoints import adapter_rank
from refusal_ray.engines.identity import digest

_OWN_KEYS = {"path", "revision", "lora", "lora_revision", "series", "step", "replicas"}
_SETTINGS = ("config.json", "generation_config.json")
_IDLE_SETTINGS = ("_name_or_path", "_from_model_config", "transformers_version", "use_cache")
"""Trainers rewrite these, and vLLM computes nothing from them."""
_OTHER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "tekken.json", "params.json"),
    *("special_tokens_map.json", "added_tokens.json", "vocab.json", "vocab.txt", "merges.txt"),
    *("chat_template.jinja", "chat_template.json", "additional_chat_templates/default.jinja"),
)
_PLAIN_ARGS = {
    *("dtype", "seed", "max_model_len", "max_num_seqs", "max_num_batched_tokens", "block_size"),
    *("gpu_memory_utilization", "kv_cache_memory_bytes", "enforce_eager", "compilation_config"),
    *("enable_prefix_caching", "enable_chunked_prefill", "disable_custom_all_reduce"),
    *("download_dir", "distributed_executor_backend", "trust_remote_code"),
}
"""Any other may make an engine keep something that it derived from the weights."""


def family(config: EngineConfig) -> str | None:
    """A digest of all that an engine reads but its weights or its adapter. None in any doubt."""
    if not config.kind.can_swap or not (config.lora or config.engine_args.keys() <= _PLAIN_ARGS):
        return None
    try:
        files = {name: _file(config, name) for name in (*_SETTINGS, *_OTHER_FILES)}
        settings = [_settings(files[name]) for name in _SETTINGS]
        tokenizer = _settings(files["tokenizer_config.json"])
        others = [(file := files[name]) and digest(file).hex() for name in _OTHER_FILES]
    except Exception:  # Those of the HTTP library are no OSError.
        return None
    # Code of its own can read any file.
    if not config.lora and {*settings[0], *tokenizer} & {"auto_map", "quantization_config"}:
        return None
    facts = [
        config.model_dump(exclude=_OWN_KEYS),
        [{k: v for k, v in each.items() if k not in _IDLE_SETTINGS} for each in settings],
        others,
        config.lora and [config.path, config.revision, adapter_rank(config)],
    ]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def _settings(file: Path | None) -> dict[str, object]:
    return dict(json.loads(file.read_bytes()) if file else {})


def _file(config: EngineConfig, name: str) -> Path | None:
    """None if the checkpoint lacks it. A network that fails to say so raises an error."""
    if not config.revision:
        return file if (file := Path(config.path, name)).exists() else None
    try:
        return Path(hf_hub_download(config.path, name, revision=config.revision))
    except EntryNotFoundError as error:
        # A mirror's plain 404 comes as the cause.
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        if status != 404 and not constants.HF_HUB_OFFLINE:
            raise
        return None
