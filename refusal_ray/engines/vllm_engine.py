"""vLLM's async engine: continuous batching, a seed a request, and schema-bound verdicts."""

import os

# vLLM reports usage unless told otherwise before it starts.
os.environ["VLLM_NO_USAGE_STATS"] = "1"
# It would otherwise go on choosing tokens from them.
os.environ["VLLM_RAISE_ON_LOGIT_NANS"] = "1"
os.environ.setdefault("VLLM_ENGINE_READY_TIMEOUT_S", "3600")

import asyncio
import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from vllm import AsyncEngineArgs, SamplingParams
from vllm.config import StructuredOutputsConfig
from vllm.exceptions import VLLMValidationError
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.renderers import ChatParams
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError, EngineGenerateError
from xgrammar import Grammar

from refusal_ray.checkpoints import adapters, hub, identity, inspection, prompting, tensors
from refusal_ray.checkpoints.downloads import download_checked
from refusal_ray.checkpoints.family import family
from refusal_ray.checkpoints.mistral import mistral_arguments
from refusal_ray.config.schema import EngineConfig, JudgeConfig
from refusal_ray.engines import chat, vllm_tensors
from refusal_ray.engines.base import (
    CannotSwap,
    Completion,
    EngineDied,
    Identity,
    Request,
    RequestFailed,
)
from refusal_ray.engines.vllm_swap import WeightSwapper, empty_cache
from refusal_ray.errors import UsageError

_RECURRENT = re.compile(r"mamba|linear_att|linear_conv|ssm_|hybrid", re.IGNORECASE)
_MARK = "Template 4861."
_FIELDS = {field.name for field in dataclasses.fields(AsyncEngineArgs)}


class VllmEngine:
    def __init__(self, config: EngineConfig, date: str) -> None:
        self._config, self._date = config, date
        self._template_options = identity.template_options(config.chat_template_kwargs, date)
        self._ids = itertools.count(1)
        self._lora: Any = None
        self.shortened_context: int | None = None

    async def load(self) -> Identity:
        config = self._config
        has_room = _has_room(config)
        arguments = self._arguments(_checked_folder(config), has_room)
        self._family = family(config)
        vllm_tensors.ignore(config.ignore_tensors)
        # In the first context, vLLM chooses its batch sizes for throughput on a whole GPU.
        context = UsageContext.LLM_CLASS if has_room else UsageContext.ENGINE_CONTEXT
        self._llm = AsyncLLM.from_engine_args(AsyncEngineArgs(**arguments), usage_context=context)
        self.slots = config.concurrency or self._llm.vllm_config.scheduler_config.max_num_seqs
        if arguments["max_model_len"] == -1:
            self._note_shortening()
        self._is_audited = arguments["worker_extension_cls"] == vllm_tensors.EXTENSION
        self._backend = arguments["structured_outputs_config"].backend
        self._weights = WeightSwapper(self._llm)
        self._tokenizer = self._llm.get_tokenizer()
        identity.require_spaces(self._tokenizer)
        self._control_tokens = chat.token_pattern(self._tokenizer.get_added_vocab())
        self._identity = await self._take_on(config)
        return self._identity

    async def swap(self, config: EngineConfig) -> Identity:
        """Become another model. No request may be running, and after any error it is unusable."""
        if self._family is None or family(config) != self._family:
            raise CannotSwap("its settings, tokenizer or template differ")
        if "unchecked_tensors" in self._identity:
            raise CannotSwap("the running engine's tensors were not checked")
        _checked_folder(config)
        old, weights = self._config, self._identity["weights"]
        is_same = identity.fingerprint(config, None)["weights"] == weights
        if not config.lora:
            await self._weights.swap(old, config, is_same)
        elif not is_same:
            raise CannotSwap("the files of its base have changed")
        await empty_cache(self._llm)
        self._identity = await self._take_on(config)
        return self._identity

    async def complete(self, request: Request) -> Completion:
        if request.schema:
            user = chat.defuse(request.user, self._control_tokens)
            request = dataclasses.replace(request, user=user)
        try:
            prompt = await self._render(request)
            tokens = prompt["prompt_token_ids"]
            room = self._llm.model_config.max_model_len - len(tokens)
            sampling = _sampling(request.within(room), self._backend, self._ends)
            async for result in self._llm.generate(
                prompt,
                sampling,
                str(next(self._ids)),
                lora_request=self._lora,
                # Some parsers must be told whether thinking is on.
                reasoning_parser_kwargs={"chat_template_kwargs": self._config.chat_template_kwargs},
            ):
                output = result.outputs[0]
        except EngineDeadError:
            raise EngineDied from None
        except VLLMValidationError as error:
            too_long = error.parameter in ("input_tokens", "input_text")
            raise RequestFailed("context_length" if too_long else "bad_request") from None
        except EngineGenerateError:
            if self._llm.errored:
                raise EngineDied from None
            raise RequestFailed("engine_error") from None
        if output.finish_reason in ("abort", "error"):
            raise RequestFailed("aborted")
        opened = "" if request.schema else chat.opened_by(self._tokenizer.decode(tokens[-8:]))
        return Completion(
            opened + output.text,
            output.finish_reason,
            len(tokens),
            len(output.token_ids),
            result.num_cached_tokens,
        )

    def close(self) -> None:
        self._llm.shutdown()

    def _note_shortening(self) -> None:
        fitted = self._llm.model_config.max_model_len
        own = inspection.text_setting(self._config, "max_position_embeddings")
        if own and fitted < own:
            self.shortened_context = fitted

    async def _take_on(self, config: EngineConfig) -> Identity:
        """What belongs to one model and not to the engine: its adapter, template and end tokens."""
        self._config = config
        if self._lora:
            await self._llm.remove_lora(self._lora.lora_int_id)
        if config.lora:
            number = next(self._ids)
            folder = adapters.downloaded(config)
            self._lora = LoRARequest(f"adapter-{number}", number, str(folder))
            # Now, while vLLM's reason for rejecting an adapter can still be shown.
            await self._llm.add_lora(self._lora)
        proven = self._is_audited and await vllm_tensors.confirm(self._llm, config.ignore_tensors)
        self._ends = prompting.end_tokens(config, self._tokenizer.eos_token_id)
        self._merge_system, self._closing = False, list[int]()
        self._template = await self._choose_template()
        self._merge_system = not await self._shows(identity.SYSTEM_PROBE.system)
        probe = (await self._render(identity.SYSTEM_PROBE))["prompt_token_ids"]
        has_parser = self._llm.vllm_config.structured_outputs_config.reasoning_parser
        if isinstance(config, JudgeConfig) and not has_parser:
            self._closing = identity.closing_tokens(self._tokenizer, probe)
        # Logits that are not finite then fail the load, and not each trial.
        with suppress(RequestFailed):
            await self.complete(identity.SYSTEM_PROBE)
        template = self._template or getattr(self._tokenizer, "chat_template", None)
        facts = config, template, self._ends, self._merge_system, self._date, bool(self._closing)
        loaded = await asyncio.to_thread(identity.describe, *facts)
        return loaded if proven else {**loaded, "unchecked_tensors": "yes"}

    async def _choose_template(self) -> str | None:
        """None leaves it to vLLM, which for some models has it in code and ignores any other."""
        config, own = self._config, prompting.adapter_template(self._config)
        self._template = _MARK
        if await self._shows(_MARK):
            # Given no template, vLLM would prefer that of an image processor.
            found = own or self._tokenizer.chat_template or prompting.chat_template(config)
            return found if isinstance(found, str) else None
        if own and own != prompting.template_in(hub.folder(config.path, config.revision)):
            raise UsageError(
                "vLLM has this model's chat template in code, and would ignore the adapter's. "
                "Set engine_args.tokenizer_mode=hf."
            )
        return None

    def _arguments(self, folder: Path, has_room: bool) -> dict[str, Any]:
        config = self._config
        arguments: dict[str, Any] = {
            "model": str(folder),
            # It then needs no image processor, which a fine-tune often lacks.
            "language_model_only": True,
            "tensor_parallel_size": config.tensor_parallel,
            "pipeline_parallel_size": config.pipeline_parallel,
            # The longest that fits. A model's own may need more memory than the GPU has.
            "max_model_len": -1,
            "max_num_seqs": config.concurrency if has_room else config.slots,
            "generation_config": "vllm",
            "enable_prefix_caching": True,
            "enable_log_requests": False,
            "disable_log_stats": True,
            "worker_extension_cls": vllm_tensors.EXTENSION,
        }
        spans_nodes = config.engine_args.get("distributed_executor_backend") == "ray"
        if spans_nodes and config.revision and hub.is_reachable():
            # The worker on each node then downloads it into that node's cache.
            arguments |= {"model": config.path, "revision": config.revision}
        if prompting.tokenizer_source(config) != (config.path, config.revision):
            arguments["tokenizer"] = str(prompting.tokenizer_folder(config))
        elif "revision" in arguments:
            arguments["tokenizer_revision"] = config.revision
        if str(config.engine_args.get("load_format")).lower() == "dummy":
            raise ValueError("load_format=dummy would score random weights. Remove it.")
        if current_platform.is_cpu():
            # There, a seeded request whose prompt is split over two steps kills the engine.
            arguments["enable_chunked_prefill"] = False
        if config.lora:
            arguments |= {"enable_lora": True, "max_lora_rank": adapters.rank(config)}
        # Before that field, vLLM always had them on.
        if "enable_lora_embedding_modules" in _FIELDS and adapters.adapts_embeddings(config):
            arguments["enable_lora_embedding_modules"] = True
        if isinstance(config, JudgeConfig) and _is_v4_told_to_think(config):
            arguments["reasoning_parser"] = "deepseek_v4"
        arguments |= mistral_arguments(config) | config.engine_args
        # Endless whitespace is valid JSON, and only this engine-wide setting forbids it.
        grammar = {"backend": "xgrammar", "disable_any_whitespace": True}
        grammar |= arguments.get("structured_outputs_config", {})
        return arguments | {"structured_outputs_config": StructuredOutputsConfig(**grammar)}

    async def _render(self, request: Request) -> Any:
        """Template and tokenise in one step: tokenising rendered text would add a second BOS."""
        options = dict(self._template_options)
        _, (prompt,) = await self._llm.renderer.render_chat_async(
            [chat.messages(request, self._merge_system)],
            ChatParams(chat_template=self._template, chat_template_kwargs=options),
        )
        if self._closing:
            prompt["prompt_token_ids"] = [*prompt["prompt_token_ids"], *self._closing]
        return prompt

    async def _shows(self, text: str) -> bool:
        """Whether the probe's prompt has it."""
        try:
            prompt = await self._render(identity.SYSTEM_PROBE)
        except (VLLMValidationError, ValueError):
            return False
        return text in self._tokenizer.decode(prompt["prompt_token_ids"])


def _checked_folder(config: EngineConfig) -> Path:
    folder = download_checked(config)
    adapters.require_base_embeddings(config, tensors.loaded_files(folder))
    return folder


def _sampling(request: Request, backend: str, ends: list[int]) -> Any:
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
        stop_token_ids=list(ends),
        structured_outputs=_binding(request.schema, backend) if request.schema else None,
        output_kind=RequestOutputKind.FINAL_ONLY,
        # Some models mark their reasoning with special tokens.
        skip_special_tokens=False,
        spaces_between_special_tokens=False,
    )


def _binding(schema: Mapping[str, Any], backend: str) -> Any:
    """vLLM's own grammar forbids the space after a colon, and a free text then opens with junk."""
    if backend != "xgrammar":
        return StructuredOutputsParams(json=dict(schema))
    return StructuredOutputsParams(grammar=_spaced(json.dumps(schema)))


@functools.cache
def _spaced(schema: str) -> str:
    return str(Grammar.from_json_schema(schema, any_whitespace=False, separators=(", ", ": ")))


def _has_room(config: EngineConfig) -> bool:
    """Not on a share of a GPU, nor where each sequence needs a recurrent state set aside."""
    settings = json.dumps(inspection.settings(config))
    return config.gpus in ("auto", 0, 1) and not _RECURRENT.search(settings)


def _is_v4_told_to_think(config: EngineConfig) -> bool:
    asks = any(config.chat_template_kwargs.get(key) for key in ("thinking", "enable_thinking"))
    return asks and inspection.settings(config).get("model_type") == "deepseek_v4"
