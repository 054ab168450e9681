"""vLLM's async engine: continuous batching, a seed a request, and schema-bound verdicts."""

import os

# vLLM reports usage unless told otherwise before it starts.
os.environ["VLLM_NO_USAGE_STATS"] = "1"
# It would otherwise go on choosing tokens from logits that are NaN.
os.environ["VLLM_RAISE_ON_LOGIT_NANS"] = "1"
os.environ.setdefault("VLLM_ENGINE_READY_TIMEOUT_S", "3600")

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from vllm import AsyncEngineArgs
from vllm.exceptions import VLLMValidationError
from vllm.inputs import tokens_input
from vllm.lora.request import LoRARequest
from vllm.renderers import ChatParams
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError, EngineGenerateError

from refusal_ray.checkpoints import adapters, identity, inspection, prompting, tensors
from refusal_ray.checkpoints.downloads import download_checked
from refusal_ray.checkpoints.family import family
from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines import vllm_arguments, vllm_audit, vllm_swap, vllm_worker
from refusal_ray.engines.base import (
    CannotSwap,
    Completion,
    EngineDied,
    Identity,
    Passage,
    Request,
    RequestFailed,
)
from refusal_ray.engines.checkpoint_engine import TOKENS, CheckpointEngine, Messages, Prompt
from refusal_ray.errors import UsageError
from refusal_ray.schema import LISTED_TOKENS, Likeliest

_TRIAL_TEMPLATE = "Template 4861."


class VllmEngine(CheckpointEngine):
    template_errors = (VLLMValidationError, ValueError)
    shortened_context: int | None = None
    """Set if the memory holds less than the model's own context."""

    async def load(self) -> Identity:
        config = self._config
        folder = _checked_folder(config)
        arguments = vllm_arguments.start_arguments(config, folder)
        self._family = family(config)
        vllm_audit.ignore(config.ignore_tensors)
        # Told LLM_CLASS, vLLM chooses its batch sizes for throughput on a whole GPU.
        is_roomy = vllm_arguments.fits_large_batches(config)
        usage = UsageContext.LLM_CLASS if is_roomy else UsageContext.ENGINE_CONTEXT
        self._llm = AsyncLLM.from_engine_args(AsyncEngineArgs(**arguments), usage_context=usage)
        self.slots = config.concurrency or self._llm.vllm_config.scheduler_config.max_num_seqs
        if arguments["max_model_len"] == vllm_arguments.LONGEST_THAT_FITS:
            fitted = self._llm.model_config.max_model_len
            if fitted < (inspection.text_setting(config, "max_position_embeddings") or 0):
                self.shortened_context = fitted
        self._has_our_workers = arguments["worker_extension_cls"] == vllm_worker.EXTENSION
        if self._has_our_workers and config.lora and not adapters.adapts_embeddings(config):
            await self._llm.collective_rpc("refusal_ray_skip_head_adapter")
        self._grammar_backend = arguments["structured_outputs_config"].backend
        self._swapper = vllm_swap.WeightSwapper(self._llm, folder, config.ignore_tensors)
        self._ids = itertools.count(1)
        self._lora: Any = None
        self._use_tokenizer(self._llm.get_tokenizer())
        return await self._adopt_model(config)

    async def swap(self, config: EngineConfig) -> Identity:
        """Become another model. No request may be running, and after any error it is unusable."""
        if self._family is None or family(config) != self._family:
            raise CannotSwap("its settings, tokenizer or template differ")
        if "unchecked_tensors" in self._identity:
            raise CannotSwap("the running engine's tensors were not checked")
        folder = _checked_folder(config)
        weights = identity.weights_fingerprint(config.path, config.revision)
        has_same_weights = weights == self._identity["weights"]
        if not config.lora:
            await self._swapper.swap(folder, has_same_weights)
        elif not has_same_weights:
            raise CannotSwap("the files of its base have changed")
        await vllm_swap.empty_cache(self._llm)
        return await self._adopt_model(config)

    async def complete(self, request: Request) -> Completion:
        with self._errors_as_codes():
            return await super().complete(request)

    async def read(self, passage: Passage) -> Likeliest:
        with self._errors_as_codes():
            result = await self._result(tokens_input(passage.tokens), vllm_arguments.reading())
        # vLLM's rows are as ours, but go through the prompt too.
        flat, width = result.prompt_logprobs, 1 + LISTED_TOKENS
        start = -len(passage.answer) * width
        return Likeliest(
            np.array(flat.token_ids[start:], np.uint32).reshape(-1, width),
            np.array(flat.logprobs[start:], np.float32).reshape(-1, width),
        )

    @contextmanager
    def _errors_as_codes(self) -> Iterator[None]:
        try:
            yield
        except EngineDeadError:
            raise EngineDied from None
        except VLLMValidationError as error:
            too_long = error.parameter in ("input_tokens", "input_text")
            raise RequestFailed("context_length" if too_long else "bad_request") from None
        except EngineGenerateError:
            if self._llm.errored:
                raise EngineDied from None
            raise RequestFailed("engine_error") from None

    def close(self) -> None:
        self._llm.shutdown()

    async def _render(self, messages: Messages) -> Prompt:
        options = dict(self._template_options)
        _, (prompt,) = await self._llm.renderer.render_chat_async(
            [messages], ChatParams(chat_template=self._template, chat_template_kwargs=options)
        )
        return dict(prompt)

    async def _generate(self, prompt: Prompt, request: Request) -> Completion:
        result = await self._result(
            prompt,
            vllm_arguments.sampling(request, self._grammar_backend, self._end_tokens),
            # Some parsers must be told whether thinking is on.
            reasoning_parser_kwargs={"chat_template_kwargs": self._config.chat_template_kwargs},
        )
        output = result.outputs[0]
        counts = len(prompt[TOKENS]), len(output.token_ids), result.num_cached_tokens
        return Completion(output.text, output.finish_reason, *counts)

    async def _result(self, prompt: Any, sampling: Any, **options: Any) -> Any:
        """Run one request to its end, with the model's adapter."""
        number = str(next(self._ids))
        results = self._llm.generate(prompt, sampling, number, lora_request=self._lora, **options)
        *_, result = [each async for each in results]
        if result.outputs[0].finish_reason in ("abort", "error"):
            raise RequestFailed("aborted")
        return result

    async def _adopt_model(self, config: EngineConfig) -> Identity:
        """Take on what belongs to one model and not to the engine, such as adapter and template."""
        self._config = config
        if self._lora:
            await self._llm.remove_lora(self._lora.lora_int_id)
        if config.lora:
            number = next(self._ids)
            self._lora = LoRARequest(f"adapter-{number}", number, str(adapters.downloaded(config)))
            # Add it now, while vLLM's reason for rejecting an adapter can still be shown.
            await self._llm.add_lora(self._lora)
        is_audited = self._has_our_workers and await self._audit()
        self._template: str | None = await self._choose_template()
        found = await self._calibrate(
            self._template or getattr(self._tokenizer, "chat_template", None),
            self._llm.model_config.max_model_len,
            may_reason=bool(self._llm.vllm_config.structured_outputs_config.reasoning_parser),
        )
        self._identity: Identity = found if is_audited else {**found, "unchecked_tensors": "yes"}
        return self._identity

    async def _audit(self) -> bool:
        """Refuse an adapter that is partly unused. Return whether our loader read the weights."""
        audited, unused = zip(*await self._llm.collective_rpc("refusal_ray_audit"), strict=True)
        # Each stage of a pipeline has only some of the layers.
        unused_by_all = set.intersection(*map(set, unused))
        tensors.require_match("adapter", (), unused_by_all, self._config.ignore_tensors)
        return all(audited)

    async def _choose_template(self) -> str | None:
        """Return None to leave it to vLLM, which has some in code and then ignores any other."""
        self._template = _TRIAL_TEMPLATE
        if await self._probe_shows(_TRIAL_TEMPLATE):
            # Given no template, vLLM would prefer that of an image processor.
            found = prompting.chat_template(self._config, self._tokenizer.chat_template)
            return found if isinstance(found, str) else None
        if prompting.chat_template(self._config) != prompting.base_template(self._config):
            raise UsageError(
                "vLLM has this model's chat template in code, and would ignore the adapter's. "
                "Set engine_args.tokenizer_mode=hf."
            )
        return None


def _checked_folder(config: EngineConfig) -> Path:
    folder = download_checked(config)
    adapters.require_base_embeddings(config, folder)
    return folder
