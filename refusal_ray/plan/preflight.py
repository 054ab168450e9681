"""Finds, without loading weights, what would otherwise fail an hour in."""

import logging
from collections.abc import Mapping
from importlib.util import find_spec

from refusal_ray.checkpoints import adapters, hub, inspection, prompting
from refusal_ray.config.schema import EngineConfig, ModelConfig, engine_name
from refusal_ray.engines.openai_session import check_server
from refusal_ray.errors import UsageError
from refusal_ray.loop import run_to_end
from refusal_ray.text import listed
from refusal_ray.waiting import announced

log = logging.getLogger(__name__)


def require_installed(config: EngineConfig) -> None:
    kind = config.kind
    for module in kind.modules + (kind.lora_modules if config.lora else ()):
        if find_spec(module) is None:
            raise UsageError(
                f"engine={config.engine} needs {module}, which is not installed. "
                f'In this environment, run: pip install "refusal-ray[{kind.pip_extra}]"'
            )


def check_servers(engines: Mapping[str, EngineConfig]) -> None:
    models = [engine for engine in engines.values() if isinstance(engine, ModelConfig)]
    for engine in engines.values():
        if engine.kind.is_server:
            names = {model.path for model in models if model.base_url == engine.base_url}
            run_to_end(check_server(engine, sorted(names)))


@announced("Checking the checkpoints")
def check_checkpoints(
    engines: Mapping[str, EngineConfig], batch_invariant: bool, has_begun: bool = False
) -> dict[str, inspection.Checkpoint]:
    """Inspect the checkpoint of each local chat model, and give them by config key."""
    found = {}
    for key, engine in engines.items():
        if engine.kind.has_checkpoint and engine.kind.is_chat:
            if batch_invariant and engine.needs.ordinary_kernels:
                log.warning(
                    "%s has no batch-invariant mode, and runs without it.", engine_name(key)
                )
            found[key] = inspection.inspect(engine)
            _require_loadable(key, engine, found[key])
            _require_template(key, engine, has_begun)
    return found


def _require_loadable(key: str, config: EngineConfig, checkpoint: inspection.Checkpoint) -> None:
    if not config.kind.reads_quantization(checkpoint.quantization):
        raise UsageError(
            f"{key} ({config.path}) is quantised with {checkpoint.quantization}, which is not "
            f"built into vLLM. Set {key}.path to the unquantised model (and {key}.lora to any "
            f"adapter), or use {key}.engine=transformers."
        )
    if config.lora:
        size = inspection.text_setting(config, "vocab_size")
        adapters.require_applicable(key, config, size)
        _require_embeddings(key, config, size)


def _require_embeddings(key: str, config: EngineConfig, base_size: int | None) -> None:
    """Refuse an adapter whose tokenizer puts a token with no embedding into every chat."""
    folder = prompting.tokenizer_folder(config)
    if not base_size or folder == hub.base_folder(config):
        return
    settings = hub.read_json(folder / "tokenizer_config.json")
    used = f"{prompting.chat_template(config)} {settings.get('eos_token')}"
    size = adapters.vocabulary_size(config) or base_size
    added = hub.read_json(folder / "tokenizer.json").get("added_tokens", [])
    if beyond := [t["content"] for t in added if t["id"] >= size and t["content"] in used]:
        raise UsageError(
            f"The tokenizer of {key} ({config.lora}) adds {listed(beyond)}, for which neither the "
            "adapter nor its base has embeddings. Save it again with save_embedding_layers=True."
        )


def _require_template(key: str, config: EngineConfig, has_begun: bool) -> None:
    mode = config.engine_args.get("tokenizer_mode", "auto")
    if "tokenizer" in config.engine_args or mode not in ("auto", "hf", "slow"):
        return
    if not (template := prompting.chat_template(config)):
        # These templates are Python code inside vLLM.
        if inspection.settings(config).get("model_type", "").startswith(("deepseek_v", "mistral")):
            return
        raise UsageError(
            f"{key} ({config.path}) has no chat template. Use its instruction-tuned version, "
            "or put a chat_template.jinja in its folder."
        )
    given = config.chat_template_kwargs.keys()
    if given and (idle := sorted(given - prompting.variables(template))):
        cause = f"The chat template of {key} ({config.lora or config.path}) does not use"
        if not has_begun:
            raise UsageError(f"{cause} {listed(idle)}. Correct {key}.chat_template_kwargs.")
        # A run that has trials cannot change its settings, and must not be stranded.
        log.warning("%s %s.", cause, listed(idle))
