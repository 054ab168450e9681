"""Batched decoding with transformers, for machines that have no GPU."""

import asyncio
import dataclasses
import sys
from collections import deque
from pathlib import Path
from typing import Any

import torch
from jinja2 import TemplateError
from transformers import AutoModelForCausalLM, AutoTokenizer

from refusal_ray.checkpoints import adapters, identity, prompting
from refusal_ray.checkpoints.downloads import download_checked
from refusal_ray.config.schema import EngineConfig, JudgeConfig
from refusal_ray.engines import chat, decoding
from refusal_ray.engines.base import Completion, Identity, Request, RequestFailed
from refusal_ray.engines.decoding import Decoding, decode
from refusal_ray.errors import UsageError


class TransformersEngine:
    """Batches are cut from the requests in their order, so a rerun forms the same batches."""

    def __init__(self, config: EngineConfig, date: str) -> None:
        self._config, self._date = config, date
        self._closing: list[int] = []
        self._template_options = identity.template_options(config.chat_template_kwargs, date)
        self._waiting: deque[tuple[Request, asyncio.Future[Completion]]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._merge_system = False

    async def load(self) -> Identity:
        config = self._config
        self._tokenizer = _load_tokenizer(config)
        identity.require_spaces(self._tokenizer)
        self._model = _load_model(config, download_checked(config))
        self._ends = prompting.end_tokens(config, self._tokenizer.eos_token_id)
        self._context = getattr(self._model.config, "max_position_embeddings", sys.maxsize)
        self._control_tokens = chat.token_pattern(self._tokenizer.get_added_vocab())
        self._merge_system = not self._keeps_system_message()
        if isinstance(config, JudgeConfig):
            probe = self.tokenize(identity.SYSTEM_PROBE)
            self._closing = identity.closing_tokens(self._tokenizer, probe)
        # Logits that are not finite then fail the load, and not each trial.
        self._run((identity.SYSTEM_PROBE,))
        facts = self._ends, self._merge_system, self._date, bool(self._closing)
        return identity.describe(config, self._tokenizer.chat_template, *facts)

    async def complete(self, request: Request) -> Completion:
        result: asyncio.Future[Completion] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, result))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await result

    def close(self) -> None:
        self._waiting.clear()

    def tokenize(self, request: Request) -> tuple[int, ...]:
        tokens = self._tokenizer.apply_chat_template(
            chat.messages(request, self._merge_system),
            return_dict=False,
            **self._template_options,
        )
        return (*tokens, *self._closing)

    async def _work(self) -> None:
        while self._waiting:
            size = min(len(self._waiting), self._config.slots)
            requests, futures = zip(*(self._waiting.popleft() for _ in range(size)), strict=True)
            results: list[Completion | Exception]
            try:
                results = await asyncio.to_thread(self._run, requests)
            except Exception as error:
                results = [error] * size
            for future, result in zip(futures, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)

    def _run(self, requests: tuple[Request, ...]) -> list[Completion | Exception]:
        rows = [self._row(request) for request in requests]
        fitting = [row for row in rows if row]
        if fitting:
            decode(self._model, fitting)
        for row in fitting:
            if row.completion and not row.request.schema:
                opened = chat.opened_by(self._tokenizer.decode(row.prompt[-8:]))
                row.completion.text = opened + row.completion.text
        return [(row and row.completion) or RequestFailed("context_length") for row in rows]

    def _row(self, request: Request) -> Decoding | None:
        """None if it does not fit the context."""
        if request.schema:
            user = chat.defuse(request.user, self._control_tokens)
            request = dataclasses.replace(request, user=user)
        prompt = self.tokenize(request)
        try:
            request = request.within(self._context - len(prompt))
        except RequestFailed:
            return None
        if request.schema:
            script = decoding.json_object(self._tokenizer, self._ends, request.schema)
        else:
            script = decoding.free_text(self._tokenizer, self._ends, request.max_tokens)
        return Decoding(request, prompt, script)

    def _keeps_system_message(self) -> bool:
        try:
            tokens = self.tokenize(identity.SYSTEM_PROBE)
        except TemplateError:
            return False
        return identity.SYSTEM_PROBE.system in self._tokenizer.decode(tokens)


def _load_tokenizer(config: EngineConfig) -> Any:
    template = prompting.chat_template(config)
    tokenizer = AutoTokenizer.from_pretrained(
        prompting.tokenizer_folder(config),
        trust_remote_code=bool(config.engine_args.get("trust_remote_code")),
        # Mistral's own tokenizer would ignore the template.
        mistral_format=False if template else None,
    )
    own = prompting.adapter_template(config)
    tokenizer.chat_template = own or tokenizer.chat_template or template
    return tokenizer


def _load_model(config: EngineConfig, folder: Path) -> Any:
    on_gpu = torch.cuda.is_available() and config.gpus != 0
    # Most CPUs emulate half precision, slowly.
    options = {"dtype": "auto" if on_gpu else "float32", **config.engine_args}
    # A tensor of another shape is then reported by name, and not raised as a bare error.
    options |= {"output_loading_info": True, "ignore_mismatched_sizes": True}
    model, found = AutoModelForCausalLM.from_pretrained(folder, **options)
    unset = [*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])]
    identity.require_match("checkpoint", unset, found["unexpected_keys"], config.ignore_tensors)
    if config.lora:
        model = _adapted(model, config)
    return model.to("cuda" if on_gpu else "cpu").eval()


def _adapted(model: Any, config: EngineConfig) -> Any:
    """It is not merged: that would round it, and would change both of two tied embeddings."""
    from peft import PeftConfig, PeftModel

    folder = str(adapters.downloaded(config))
    rows, size = len(model.get_input_embeddings().weight), adapters.vocabulary_size(config)
    if size and size != rows:
        model.resize_token_embeddings(size, mean_resizing=False)
        for embeddings in (model.get_input_embeddings(), model.get_output_embeddings()):
            embeddings.weight.data[rows:] = torch.nan
    # In two steps, since `PeftModel.from_pretrained` keeps to itself what it could not load.
    adapted = PeftModel(model, PeftConfig.from_pretrained(folder))
    found = adapted.load_adapter(folder, "default")
    # PEFT saves embeddings that were trained whole under two names, and loads one.
    twice = {n.replace(".weight", ".modules_to_save.weight") for n in adapters.stored(config)}
    unused = set(found.unexpected_keys) - twice
    identity.require_match("adapter", found.missing_keys, unused, config.ignore_tensors)
    if size and size > rows:
        _require_new_rows(model)
    return adapted


def _require_new_rows(model: Any) -> None:
    """Those that the adapter has not filled were random in its training, and are lost."""
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if "original_module" not in name and parameter.isnan().any():
            raise UsageError(
                f"The adapter adds tokens to the vocabulary, but has no rows for them in {name}. "
                "Save it again with save_embedding_layers=True."
            )
