"""Decodes a batch with a seed and a grammar for each row. transformers has one seed for all."""

import json
from collections.abc import Collection, Generator, Mapping
from typing import Any, TypeVar

import torch
from transformers import RepetitionPenaltyLogitsProcessor

from refusal_ray.engines.base import Completion, Request

T = TypeVar("T")
Steps = Generator[list[int] | None, int, T]
"""A generator that yields the tokens allowed next (None for any), and is sent the chosen one."""
Grammar = Steps[tuple[str, str]]
"""The steps of a whole reply, which return its text and its finish reason."""


def free_text(tokenizer: Any, end_tokens: Collection[int], max_tokens: int) -> Grammar:
    tokens: list[int] = []
    while len(tokens) < max_tokens:
        token = yield None
        if token in end_tokens:
            return tokenizer.decode(tokens), "stop"
        tokens.append(token)
    return tokenizer.decode(tokens), "length"


def json_object(tokenizer: Any, end_tokens: Collection[int], schema: Mapping[str, Any]) -> Grammar:
    """Fill a flat schema of enums, bounded integers and bounded strings. It cannot be invalid."""
    values: dict[str, Any] = {}
    for key, rule in schema["properties"].items():
        lead = (" " if values else "{") + f'"{key}":'
        if "maxLength" in rule:
            yield from _choice(tokenizer, {lead + ' "': None})
            values[key] = yield from _string(tokenizer, end_tokens, rule["maxLength"])
        else:
            options = rule.get("enum") or range(rule["minimum"], rule["maximum"] + 1)
            # The comma ends a number, so that 1, 10 and 100 are told apart.
            texts = {f"{lead} {json.dumps(option)},": option for option in options}
            values[key] = yield from _choice(tokenizer, texts)
    return json.dumps(values), "stop"


def _choice(tokenizer: Any, options: Mapping[str, T]) -> Steps[T]:
    """Allow only the tokens that spell one of the texts, and return the value of that text."""
    # Each option that is still possible: the tokens that it lacks, and its value.
    left = [(tokenizer.encode(text, add_special_tokens=False), v) for text, v in options.items()]
    while left[0][0]:
        token = yield sorted({tokens[0] for tokens, _ in left if tokens})
        left = [(tokens[1:], value) for tokens, value in left if tokens[:1] == [token]]
    return left[0][1]


def _string(tokenizer: Any, end_tokens: Collection[int], length: int) -> Steps[str]:
    """Allow any token until a quotation mark, an end token or the limit."""
    tokens: list[int] = []
    text = ""
    while len(text) < length and len(tokens) < length and '"' not in text:
        token = yield None
        if token in end_tokens:
            break
        tokens.append(token)
        text = tokenizer.decode(tokens)
    return text.partition('"')[0][:length]


class Row:
    """One request in a batch."""

    completion: Completion
    """Set once the row `is_done`."""

    def __init__(self, request: Request, prompt: tuple[int, ...], grammar: Grammar) -> None:
        self.prompt, self.is_done = prompt, False
        self._request, self._grammar = request, grammar
        self._random = torch.Generator().manual_seed(request.seed)
        self._allowed = next(grammar)
        self._tokens: list[int] = []

    def advance(self, logits: Any) -> int:
        """Choose the next token."""
        if self._request.repetition_penalty != 1:
            # This makes a copy, as it must: the trials of one prompt share their first logits.
            penalise = RepetitionPenaltyLogitsProcessor(float(self._request.repetition_penalty))
            logits = penalise(torch.tensor([[*self.prompt, *self._tokens]]), logits[None])[0]
        if self._allowed is None:
            token = sample(logits, self._request, self._random)
        else:
            token = self._allowed[sample(logits[self._allowed], self._request, self._random)]
        self._tokens.append(token)
        try:
            self._allowed = self._grammar.send(token)
        except StopIteration as end:
            text, finish_reason = end.value
            self.completion = Completion(text, finish_reason, len(self.prompt), len(self._tokens))
            self.is_done = True
        return token


def sample(logits: Any, request: Request, random: Any) -> int:
    """Apply in vLLM's order: temperature, min_p, top_k, and top_p of what those have left."""
    if not logits.max().isfinite():
        raise FloatingPointError("NaNs detected in logits")
    if request.temperature == 0:
        return int(logits.argmax())
    chances = torch.softmax(logits.double() / request.temperature, dim=0)
    if request.min_p or request.top_k:
        least = chances.topk(min(request.top_k, len(chances))).values[-1] if request.top_k else 0
        chances[chances < max(least, request.min_p * chances.max())] = 0
        chances /= chances.sum()
    if request.top_p < 1:
        ranked, order = chances.sort(descending=True, stable=True)
        chances[order[ranked.cumsum(0) - ranked >= request.top_p]] = 0
    total = chances.cumsum(0)
    point = torch.rand((), generator=random, dtype=total.dtype) * total[-1]
    return int(torch.searchsorted(total, point, right=True))


def decode(model: Any, rows: list[Row]) -> None:
    """Run every row to its end. A prompt's trials share one pass over the prompt."""
    prompts = list(dict.fromkeys(row.prompt for row in rows))
    width = max(map(len, prompts))

    def tensor(values: Any) -> Any:
        return torch.tensor(values, device=model.device)

    tokens = tensor([(0,) * (width - len(prompt)) + prompt for prompt in prompts])
    mask = tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    # Each unfinished row, with the index of its logits in the model's output.
    indices = {row: prompts.index(row.prompt) for row in rows}
    cache = None
    with torch.inference_mode():
        while True:
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
            output = model(
                input_ids=tokens,
                attention_mask=mask,
                position_ids=positions,
                past_key_values=cache,
                use_cache=True,
                logits_to_keep=1,
            )
            logits, cache = output.logits[:, -1].float().cpu(), output.past_key_values
            chosen = {row: row.advance(logits[index]) for row, index in indices.items()}
            unfinished = [row for row in indices if not row.is_done]
            if not unfinished:
                return
            kept = [indices[row] for row in unfinished]
            if kept != list(range(len(logits))):
                cache.reorder_cache(tensor(kept))
                mask = mask[kept]
            tokens = tensor([[chosen[row]] for row in unfinished])
            mask = torch.cat([mask, torch.ones_like(tokens)], dim=1)
            indices = {row: index for index, row in enumerate(unfinished)}
