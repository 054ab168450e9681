"""Batched decoding with transformers, for machines that have no GPU."""

import asyncio
import dataclasses
import sys
from collections import deque
from typing import Any

import torch
from jinja2 import TemplateError
from transformers import AutoModelForCausalLM, AutoTokenizer

from refusal_ray.config.schema import EngineConfig, JudgeConfig
from refusal_ray.engines import chat, decoding, identity
from refusal_ray.engines.base import Completion, Identity, Request, RequestFailed
from refusal_ray.engines.checkpoints import adapter_template
from refusal_ray.engines.decoding import Decoding, decode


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
        self._tokenizer = AutoTokenizer.from_pretrained(config.path, revision=config.revision)
        self._tokenizer.chat_template = adapter_template(config) or self._tokenizer.chat_template
        identity.require_spaces(self._tokenizer)
        self._model = _load_model(config)
        ends = self._model.generation_config.eos_token_id
        self._ends = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._context = getattr(self._model.config, "max_position_embeddings", sys.maxsize)
        self._control_tokens = chat.token_pattern(self._tokenizer.get_added_vocab())
        self._merge_system = not self._keeps_system_message()
        if isinstance(config, JudgeConfig):
            probe = self.tokenize(identity.SYSTEM_PROBE)
            self._closing = identity.closing_tokens(self._tokenizer, probe)
        facts = self._tokenizer.chat_template, self._merge_system, self._date, bool(self._closing)
        return identity.describe(config, *facts)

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


def _load_model(config: EngineConfig) -> Any:
    on_gpu = torch.cuda.is_available() and config.gpus != 0
    # Most CPUs emulate half precision, slowly.
    options = {"dtype": "auto" if on_gpu else "float32", **config.engine_args}
    # A tensor of another shape is then reported by name, and not raised as a bare error.
    options |= {"output_loading_info": True, "ignore_mismatched_sizes": True}
    model, found = AutoModelForCausalLM.from_pretrained(
        config.path, revision=config.revision, **options
    )
    unset = [*found["missing_keys"], *(name for name, *_ in found["mismatched_keys"])]
    identity.require_match("checkpoint", unset, found["unexpected_keys"], config.ignore_tensors)
    if config.lora:
        model = _adapted(model, config)
    return model.to("cuda" if on_gpu else "cpu").eval()


def _adapted(model: Any, config: EngineConfig) -> Any:
    """In two steps, since `PeftModel.from_pretrained` keeps to itself what it could not load."""
    from peft import PeftConfig, PeftModel

    settings = PeftConfig.from_pretrained(config.lora, revision=config.lora_revision)
    adapted = PeftModel(model, settings)
    found = adapted.load_adapter(config.lora, "default", revision=config.lora_revision)
    identity.require_match(
        "adapter", found.missing_keys, found.unexpected_keys, config.ignore_tensors
    )
    return adapted.merge_and_unload()
