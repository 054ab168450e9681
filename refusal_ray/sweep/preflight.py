"""Finds, without loading weights, what would otherwise fail an hour in."""

from collections.abc import Iterable

from refusal_ray.benchmarks.prompts import Prompt
from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.checkpoints import Checkpoint
from refusal_ray.errors import UsageError

_TEMPLATE_TOKENS = 8
"""The fewest that a chat template adds. The engine's own check, later, is exact."""


def check_checkpoint(
    key: str,
    config: EngineConfig,
    checkpoint: Checkpoint,
    requests: Iterable[tuple[str, Prompt]],
    reserved: int,
) -> None:
    """`requests` are system texts with prompts; `reserved` tokens must fit after each."""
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
