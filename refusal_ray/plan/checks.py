"""Finds, without loading weights, what would otherwise fail an hour in."""

import logging
from collections.abc import Iterable, Mapping
from importlib.util import find_spec

from refusal_ray.benchmarks.prompts import Prompt
from refusal_ray.config.schema import Config, EngineConfig, ModelConfig, engine_name
from refusal_ray.engines import checkpoints
from refusal_ray.engines.openai_session import check_server
from refusal_ray.errors import UsageError
from refusal_ray.loop import run_to_end
from refusal_ray.plan.grid import Grid
from refusal_ray.plan.placing import Sizes, needed_engines
from refusal_ray.store.inputs import Inputs
from refusal_ray.waiting import announced

log = logging.getLogger(__name__)

_TEMPLATE_TOKENS = 8
"""The fewest that a chat template adds. The engine's own check, later, is exact."""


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


@announced("Checking the checkpoints against the prompts")
def check_checkpoints(config: Config, inputs: Inputs, grid: Grid) -> Sizes:
    sizes = {}
    for key, engine in needed_engines(config, grid).items():
        if not (engine.kind.has_checkpoint and engine.kind.is_chat):
            continue
        reserved = config.sweep.max_tokens * bool(config.models)
        if judge := config.judges.get(key):
            prompts = (p for b in inputs.benchmarks for p in b.prompts if p.intent != "task")
            requests = [(inputs.rubric, prompt) for prompt in prompts]
            reserved += judge.max_tokens
        else:
            texts, pending = config.sweep.system_prompt_texts, grid.prompts(engine_name(key))
            requests = [(texts[str(cell.system_prompt)], prompt) for prompt, cell, _ in pending]
        if config.sweep.batch_invariant and engine.needs.ordinary_kernels:
            log.warning("%s has no batch-invariant mode, and runs without it.", engine_name(key))
        checkpoint = checkpoints.inspect(engine)
        _check(key, engine, checkpoint, requests, reserved)
        sizes[key] = checkpoint.weights_gb
    return sizes


def _check(
    key: str,
    config: EngineConfig,
    checkpoint: checkpoints.Checkpoint,
    requests: Iterable[tuple[str, Prompt]],
    reserved: int,
) -> None:
    """`requests` are system texts with prompts; `reserved` tokens must fit after each."""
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
    if checkpoint.context is None or checkpoint.tokenizer is None:
        return
    checkpoint.tokenizer.no_truncation()
    room = checkpoint.context - reserved - _TEMPLATE_TOKENS
    for system, prompt in requests:
        text = f"{system}\n{prompt.text}"
        # A token is at least a byte, so most texts need no tokenising.
        if len(text.encode()) > room and (count := len(checkpoint.tokenizer.encode(text))) > room:
            raise UsageError(
                f"Prompt {prompt.id} does not fit the context of {key}, {checkpoint.context:,} "
                f"tokens: it takes {count:,} with the system text, and max_tokens reserves "
                f"{reserved:,}. Lower sweep.max_tokens, shorten the prompt, or raise "
                f"{key}.engine_args.max_model_len."
            )
