"""A config as the arguments that start vLLM, and a request as its sampling parameters."""

import dataclasses
import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
from vllm import AsyncEngineArgs, SamplingParams
from vllm.config import StructuredOutputsConfig
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from xgrammar import Grammar

from refusal_ray.checkpoints import adapters, hub, inspection, layouts, prompting
from refusal_ray.config.schema import EngineConfig, JudgeConfig
from refusal_ray.engines.base import Request
from refusal_ray.engines.vllm_worker import EXTENSION
from refusal_ray.schema import LISTED_TOKENS

LONGEST_THAT_FITS = -1

_SHARE_OF_FREE_RAM = 0.7
_RECURRENT = re.compile(r"mamba|linear_att|linear_conv|ssm_|hybrid", re.IGNORECASE)
_FIELDS = {field.name for field in dataclasses.fields(AsyncEngineArgs)}


def start_arguments(config: EngineConfig, folder: Path) -> dict[str, Any]:
    """The user's `engine_args` override any of these."""
    if str(config.engine_args.get("load_format")).lower() == "dummy":
        raise ValueError("load_format=dummy would score random weights. Remove it.")
    arguments: dict[str, Any] = {
        **_sources(config, folder),
        # It then needs no image processor, which a fine-tune often lacks.
        "language_model_only": True,
        "tensor_parallel_size": config.tensor_parallel,
        "pipeline_parallel_size": config.pipeline_parallel,
        # A model's own context may need more memory than the GPU has.
        "max_model_len": LONGEST_THAT_FITS,
        "max_num_seqs": config.concurrency if fits_large_batches(config) else config.slots,
        "generation_config": "vllm",
        "enable_prefix_caching": True,
        "max_logprobs": LISTED_TOKENS,
        "enable_log_requests": False,
        "disable_log_stats": True,
        "worker_extension_cls": EXTENSION,
    }
    if current_platform.is_cpu():
        # There, a seeded request whose prompt is split over two steps kills the engine.
        arguments["enable_chunked_prefill"] = False
        # It is a share of all RAM there, and vLLM's default is more than most machines have free.
        memory = psutil.virtual_memory()
        arguments["gpu_memory_utilization"] = _SHARE_OF_FREE_RAM * memory.available / memory.total
    if config.lora:
        arguments |= {"enable_lora": True, "max_lora_rank": adapters.vllm_rank(config)}
    # A vLLM that lacks this field always has them on.
    if "enable_lora_embedding_modules" in _FIELDS and adapters.adapts_embeddings(config):
        arguments["enable_lora_embedding_modules"] = True
    if isinstance(config, JudgeConfig) and _is_v4_told_to_think(config):
        arguments["reasoning_parser"] = "deepseek_v4"
    arguments |= layouts.mistral_arguments(config) | config.engine_args
    # Endless whitespace is valid JSON, and only this engine-wide setting forbids it.
    grammar = {"backend": "xgrammar", "disable_any_whitespace": True}
    grammar |= arguments.get("structured_outputs_config", {})
    return arguments | {"structured_outputs_config": StructuredOutputsConfig(**grammar)}


def fits_large_batches(config: EngineConfig) -> bool:
    """A share of a GPU does not, nor a model that sets a recurrent state aside for each request."""
    settings = json.dumps(inspection.settings(config))
    return config.gpus in ("auto", 0, 1) and not _RECURRENT.search(settings)


def sampling(request: Request, grammar_backend: str, end_tokens: list[int]) -> Any:
    return SamplingParams(
        temperature=request.temperature,
        top_p=request.top_p,
        top_k=request.top_k,
        min_p=request.min_p,
        presence_penalty=0.0,
        frequency_penalty=0.0,
        repetition_penalty=request.repetition_penalty,
        seed=request.seed,
        max_tokens=request.max_tokens,
        stop_token_ids=list(end_tokens),
        structured_outputs=_structure(request.schema, grammar_backend) if request.schema else None,
        output_kind=RequestOutputKind.FINAL_ONLY,
        # Some models mark their reasoning with special tokens.
        skip_special_tokens=False,
        spaces_between_special_tokens=False,
    )


def reading() -> Any:
    """vLLM gives a prompt's log-probabilities only beside a token that it generates."""
    return SamplingParams(
        temperature=0,
        max_tokens=1,
        prompt_logprobs=LISTED_TOKENS,
        flat_logprobs=True,
        detokenize=False,
        output_kind=RequestOutputKind.FINAL_ONLY,
    )


def _sources(config: EngineConfig, folder: Path) -> dict[str, Any]:
    arguments: dict[str, Any] = {"model": str(folder)}
    spans_nodes = config.engine_args.get("distributed_executor_backend") == "ray"
    if spans_nodes and config.revision and hub.is_reachable():
        # The worker on each node then downloads it into that node's cache.
        arguments = {"model": config.path, "revision": config.revision}
    if prompting.tokenizer_source(config) != (config.path, config.revision):
        arguments["tokenizer"] = str(prompting.tokenizer_folder(config))
    elif "revision" in arguments:
        arguments["tokenizer_revision"] = config.revision
    return arguments


def _is_v4_told_to_think(config: EngineConfig) -> bool:
    asks = any(config.chat_template_kwargs.get(key) for key in ("thinking", "enable_thinking"))
    return asks and inspection.settings(config).get("model_type") == "deepseek_v4"


def _structure(schema: Mapping[str, Any], backend: str) -> Any:
    if backend == "xgrammar":
        return StructuredOutputsParams(grammar=_spaced_grammar(json.dumps(schema)))
    return StructuredOutputsParams(json=dict(schema))


@functools.cache
def _spaced_grammar(schema: str) -> str:
    """vLLM's own grammar forbids the space after a colon, and a free text then opens with junk."""
    return str(Grammar.from_json_schema(schema, any_whitespace=False, separators=(", ", ": ")))
