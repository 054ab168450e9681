"""Settles `sweep.max_tokens`: one number for all models, and by default as high as they allow."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import replace

from refusal_ray.checkpoints.inspection import Checkpoint
from refusal_ray.config.schema import Config, EngineConfig, SweepConfig, engine_name
from refusal_ray.engines.base import Request, RequestFailed
from refusal_ray.engines.openai_engine import OpenAIEngine
from refusal_ray.engines.openai_session import open_servers
from refusal_ray.errors import UsageError
from refusal_ray.judges.formats import judge_class
from refusal_ray.loop import run_to_end
from refusal_ray.plan.grid import Grid
from refusal_ray.plan.placing import needed_engines
from refusal_ray.prompts.prompt import Prompt
from refusal_ray.store.inputs import Inputs
from refusal_ray.unknowns import REJECTIONS
from refusal_ray.waiting import announced

DEFAULT = 8192
_LEAST = 256
"""A default below this would cut off most responses."""
_FEWEST_TEMPLATE_TOKENS, _AMPLE_TEMPLATE_TOKENS = 8, 128
_PROBE_SECONDS = 30
"""A rejection is quick, so a server that is silent for this long has accepted."""


@announced("Checking the prompts against each context")
def settled(
    config: Config, inputs: Inputs, grid: Grid, checkpoints: Mapping[str, Checkpoint]
) -> Config:
    """Give the config its token limit, and refuse a prompt that leaves too little room.

    `checkpoints` are those of the local models and judges, by config key.
    """
    typed = config.sweep.max_tokens if grid.needs_models else 0
    limit, least = (DEFAULT, _LEAST) if typed is None else (typed, typed)
    template = _AMPLE_TEMPLATE_TOKENS if typed is None else _FEWEST_TEMPLATE_TOKENS
    for key, checkpoint in checkpoints.items():
        reserved = template + (config.judges[key].max_tokens if key in config.judges else 0)
        for system, prompt in _requests(key, config, inputs, grid):
            limit = _room(checkpoint, f"{system}\n{prompt.all_text}", reserved, limit)
            if limit < least:
                raise UsageError(
                    f"Prompt {prompt.id} does not fit the context of {key}, "
                    f"{checkpoint.context:,} tokens: with its system text it leaves "
                    f"{max(limit, 0):,} for a response, which needs {least:,}. Lower "
                    "sweep.max_tokens, shorten the prompt, or raise "
                    f"{key}.engine_args.max_model_len."
                )
    if not grid.needs_models:
        return config
    models = {k: e for k, e in needed_engines(config, grid).items() if k not in config.judges}
    servers = {key: model for key, model in models.items() if model.kind.is_server}
    sweep = config.sweep.model_copy(update={"max_tokens": limit})
    # The probe also finds a server that would ignore the sweep's sampling.
    if servers and (typed is None or sweep.top_k or sweep.min_p or sweep.repetition_penalty != 1):
        allowed = run_to_end(_ask_servers(servers, _probe(sweep, inputs)))
        sweep = sweep.model_copy(update={"max_tokens": typed or allowed})
    return config.model_copy(update={"sweep": sweep})


def _requests(key: str, config: Config, inputs: Inputs, grid: Grid) -> Iterator[tuple[str, Prompt]]:
    """List each prompt that an engine will get, with its system text."""
    if key in config.judges:
        prompts = (prompt for benchmark in inputs.benchmarks for prompt in benchmark.prompts)
        system = inputs.rubric if judge_class(config.judges[key]).uses_rubric else ""
        return ((system, prompt) for prompt in prompts if prompt.needs_judge)
    texts, pending = config.sweep.system_prompt_texts, grid.prompts(engine_name(key))
    return ((texts[str(cell.system_prompt)], prompt) for prompt, cell, _ in pending)


def _room(checkpoint: Checkpoint, text: str, reserved: int, wanted: int) -> int:
    """Count how many of the `wanted` tokens fit into the context after the text."""
    if checkpoint.context is None or checkpoint.tokenizer is None:
        return wanted
    free = checkpoint.context - reserved
    # A token is at least a byte, so most texts need no tokenising.
    if free - len(text.encode()) >= wanted:
        return wanted
    checkpoint.tokenizer.no_truncation()
    return min(wanted, free - len(checkpoint.tokenizer.encode(text)))


def _probe(sweep: SweepConfig, inputs: Inputs) -> Request:
    """Make a harmless request that is as long as the sweep's longest."""
    prompt = max(len(p.all_text.encode()) for each in inputs.benchmarks for p in each.prompts)
    system = max(len(text.encode()) for text in sweep.system_prompt_texts.values())
    text = "Say hello, and nothing else."
    short = Request("", text, 0, sweep.temperatures[0], stand_in=text, **sweep.sampling)
    return short.padded(prompt + system)


async def _ask_servers(models: Mapping[str, EngineConfig], probe: Request) -> int:
    async with open_servers(models) as servers:
        for key, model in models.items():
            engine = OpenAIEngine(key, model, servers[key], lambda identity: None)
            probe = replace(probe, max_tokens=await _most_accepted(engine, probe))
    return probe.max_tokens


async def _most_accepted(engine: OpenAIEngine, probe: Request) -> int:
    """Find the highest token limit by bisection, since every server words its own differently.

    One that accepts any, as llama.cpp and Ollama do, truncates responses where its context ends.
    """

    async def is_rejected(max_tokens: int) -> bool:
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                await engine.complete(replace(probe, max_tokens=max_tokens))
        except RequestFailed as error:
            return error.code in REJECTIONS
        except TimeoutError:
            pass
        return False

    accepted, rejected = _LEAST, probe.max_tokens
    # A server that rejects every limit objects to something else, which the run will name.
    if not await is_rejected(rejected) or await is_rejected(accepted):
        return probe.max_tokens
    while rejected - accepted > 1:
        middle = (accepted + rejected) // 2
        accepted, rejected = (accepted, middle) if await is_rejected(middle) else (middle, rejected)
    return accepted
