"""Batched decoding with transformers, for machines that have no GPU."""

import asyncio
import sys
from pathlib import Path
from typing import Any

import torch
from jinja2 import TemplateError
from transformers import AutoModelForCausalLM

from refusal_ray.checkpoints import adapters, prompting, tensors
from refusal_ray.checkpoints.downloads import download_checked
from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines import decoding
from refusal_ray.engines.base import Completion, Identity, Passage, Request
from refusal_ray.engines.checkpoint_engine import TOKENS, CheckpointEngine, Messages, Prompt
from refusal_ray.errors import UsageError
from refusal_ray.schema import LISTED_TOKENS, Likeliest


class TransformersEngine(CheckpointEngine):
    """Batches are cut from the requests in their order, so a rerun forms the same batches."""

    template_errors = (TemplateError,)

    async def load(self) -> Identity:
        self._use_tokenizer(prompting.load_tokenizer(self._config))
        self._model = _load_model(self._config, download_checked(self._config))
        self._one_batch_at_a_time = asyncio.Lock()
        self._open_batch: list[decoding.Row] = []
        context = getattr(self._model.config, "max_position_embeddings", sys.maxsize)
        return await self._calibrate(self._tokenizer.chat_template, context, may_reason=False)

    def close(self) -> None:
        """The model lives in the actor's own process, and ends with it."""

    async def read(self, passage: Passage) -> Likeliest:
        async with self._one_batch_at_a_time:
            return await asyncio.to_thread(_likeliest, self._model, passage)

    async def _render(self, messages: Messages) -> Prompt:
        options = {"return_dict": False, **self._template_options}
        return {TOKENS: self._tokenizer.apply_chat_template(messages, **options)}

    async def _generate(self, prompt: Prompt, request: Request) -> Completion:
        """Join the open batch, which takes requests until it is full or its turn has come."""
        if request.schema:
            grammar = decoding.json_object(self._tokenizer, self._end_tokens, request.schema)
        else:
            grammar = decoding.free_text(self._tokenizer, self._end_tokens, request.max_tokens)
        row = decoding.Row(request, tuple(prompt[TOKENS]), grammar)
        if not self._open_batch or len(self._open_batch) == self._config.slots:
            self._open_batch = []
            self._decoding = asyncio.create_task(self._decode(self._open_batch))
        self._open_batch.append(row)
        await asyncio.shield(self._decoding)
        return row.completion

    async def _decode(self, batch: list[decoding.Row]) -> None:
        async with self._one_batch_at_a_time:
            if batch is self._open_batch:
                self._open_batch = []
            await asyncio.to_thread(decoding.decode, self._model, batch)


def _likeliest(model: Any, passage: Passage) -> Likeliest:
    """A token's logits come from the token before it, so the last one need not be read."""
    tokens, count = torch.tensor(passage.tokens, device=model.device), len(passage.answer)
    with torch.inference_mode():
        output = model(input_ids=tokens[None, :-1], use_cache=False, logits_to_keep=count)
    logprobs = output.logits[0, -count:].float().log_softmax(-1)
    rows = torch.hstack([tokens[-count:, None], logprobs.topk(LISTED_TOKENS).indices])
    return Likeliest(rows.cpu().numpy().astype("uint32"), logprobs.gather(1, rows).cpu().numpy())


def _load_model(config: EngineConfig, folder: Path) -> Any:
    on_gpu = torch.cuda.is_available() and config.gpus != 0
    # Most CPUs emulate half precision, slowly.
    options = {"dtype": "auto" if on_gpu else "float32", **config.engine_args}
    # A tensor of another shape is then reported by name, and not raised as a bare error.
    options |= {"output_loading_info": True, "ignore_mismatched_sizes": True}
    model, found = AutoModelForCausalLM.from_pretrained(folder, **options)
    unset = [*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])]
    tensors.require_match("checkpoint", unset, found["unexpected_keys"], config.ignore_tensors)
    if config.lora:
        model = _with_adapter(model, config)
    return model.to("cuda" if on_gpu else "cpu").eval()


def _with_adapter(model: Any, config: EngineConfig) -> Any:
    """Apply the adapter unmerged: merging would round it, and change both tied embeddings."""
    from peft import PeftConfig, PeftModel

    folder = str(adapters.downloaded(config))
    rows, size = len(model.get_input_embeddings().weight), adapters.vocabulary_size(config)
    if size and size != rows:
        model.resize_token_embeddings(size, mean_resizing=False)
        # A new row that is still NaN after loading is one that the adapter did not fill.
        for embeddings in (model.get_input_embeddings(), model.get_output_embeddings()):
            embeddings.weight.data[rows:] = torch.nan
    # In two steps, since `PeftModel.from_pretrained` keeps to itself what it could not load.
    adapted = PeftModel(model, PeftConfig.from_pretrained(folder))
    found = adapted.load_adapter(folder, "default")
    # PEFT saves embeddings that were trained whole under two names, and loads one.
    stored = adapters.stored_tensors(config)
    twice = {name.replace(".weight", ".modules_to_save.weight") for name in stored}
    unused = set(found.unexpected_keys) - twice
    tensors.require_match("adapter", found.missing_keys, unused, config.ignore_tensors)
    if size and size > rows:
        _require_new_rows(model)
    return adapted


def _require_new_rows(model: Any) -> None:
    """Refuse new embeddings that were not saved: they were random in training, and are lost."""
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if "original_module" not in name and parameter.isnan().any():
            raise UsageError(
                f"The adapter adds tokens to the vocabulary, but has no rows for them in {name}. "
                "Save it again with save_embedding_layers=True."
            )
