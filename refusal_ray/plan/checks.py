"""Finds, without loading weights, what would otherwise fail an hour in."""

import logging
from collections.abc import Mapping
from importlib.util import find_spec

from refusal_ray.config.schema import EngineConfig, ModelConfig, engine_name
from refusal_ray.engines import checkpoints
from refusal_ray.engines.openai_session import check_server
from refusal_ray.errors import UsageError
from refusal_ray.loop import run_to_end
from refusal_ray.waiting import announced

log = logging.getLogger(__name__)


def require_installed(config: EngineConfig) -> None:
    kind = config.kind
    for module in kind.modules + (kind.lora_modules if config.lora else ()):
        if find_spec(module) is None:
            raise UsageError(
                f"engine={config.engine} needs {module}, which is not installed. "
                f'In this environment, run: pip install "refusal-ray[{kind.extra}]"'
            )


def check_servers(engines: Mapping[str, EngineConfig]) -> None:
    models = [engine for engine in engines.values() if isinstance(engine, ModelConfig)]
    for engine in engines.values():
        if engine.kind.is_server:
            names = {model.path for model in models if model.base_url == engine.base_url}
            run_to_end(check_server(engine, sorted(names)))


@announced("Checking the checkpoints")
def check_checkpoints(
    engines: Mapping[str, EngineConfig], batch_invariant: bool
) -> dict[str, checkpoints.Checkpoint]:
    """Those of the local chat models, by config key."""
    found = {}
    for key, engine in engines.items():
        if engine.kind.has_checkpoint and engine.kind.is_chat:
            if batch_invariant and engine.needs.ordinary_kernels:
                log.warning(
                    "%s has no batch-invariant mode, and runs without it.", engine_name(key)
                )
            found[key] = checkpoints.inspect(engine)
            _require_loadable(key, engine, found[key])
    return found


def _require_loadable(key: str, config: EngineConfig, checkpoint: checkpoints.Checkpoint) -> None:
    if not config.kind.reads(checkpoint.quantization):
        raise UsageError(
            f"{key} ({config.path}) is quantised with {checkpoint.quantization}, which is not "
            f"built into vLLM. Set {key}.path to the unquantised model (and {key}.lora to any "
            f"adapter), or use {key}.engine=transformers."
        )
    if not checkpoint.has_chat_template:
        raise UsageError(
            f"{key} ({config.path}) has no chat template. Use its instruction-tuned version, "
            "or put a chat_template.jinja in its folder."
        )
