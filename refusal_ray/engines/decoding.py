"""Decodes a batch with a seed and a grammar for each row. `generate` has one seed for all.

A grammar is a script, which is a generator. It yields the tokens allowed next (None for any), is
sent the one that was chosen, and returns the text and the finish reason.
"""

import json
from collections.abc import Collection, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from refusal_ray.engines.base import Completion, Request

T = TypeVar("T")
Steps = Generator[list[int] | None, int, T]
Script = Steps[tuple[str, str]]


def free_text(tokenizer: Any, end_tokens: Collection[int], max_tokens: int) -> Script:
    tokens: list[int] = []
    while len(tokens) < max_tokens:
        token = yield None
        if token in end_tokens:
            return tokenizer.decode(tokens), "stop"
        tokens.append(token)
    return tokenizer.decode(tokens), "length"


def json_object(tokenizer: Any, end_tokens: Collection[int], schema: Mapping[str, Any]) -> Script:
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
    left = [(tokenizer.encode(text, add_special_tokens=False), v) for text, v in options.items()]
    while left[0][0]:
        token = yield sorted({tokens[0] for tokens, _ in left if tokens})
        left = [(tokens[1:], value) for tokens, value in left if tokens[:1] == [token]]
    return left[0][1]


def _string(tokenizer: Any, end_tokens: Collection[int], length: int) -> Steps[str]:
    tokens: list[int] = []
    text = ""
    while len(text) < length and len(tokens) < length and '"' not in text:
        token = yield None
        if token in end_tokens:
            break
        tokens.append(token)
        text = tokenizer.decode(tokens)
    return text.partition('"')[0][:length]


@dataclass
class Decoding:
    request: Request
    prompt: tuple[int, ...] = field(repr=False)
    script: Script

    def __post_init__(self) -> None:
        self._random = torch.Generator().manual_seed(self.request.seed)
        self._allowed = next(self.script)
        self._count = 0
        self._seen = set(self.prompt)
        self.completion: Completion | None = None

    def advance(self, logits: Any) -> int:
        """Choose the next token, and set `completion` if it is the last."""
        logits = penalised(logits, self._seen, self.request.repetition_penalty)
        if self._allowed is None:
            token = sample(logits, self.request, self._random)
        else:
            token = self._allowed[sample(logits[self._allowed], self.request, self._random)]
        self._count += 1
        self._seen.add(token)
        try:
            self._allowed = self.script.send(token)
        except StopIteration as end:
            text, finish_reason = end.value
            self.completion = Completion(text, finish_reason, len(self.prompt), self._count)
        return token


def penalised(logits: Any, seen: Collection[int], penalty: float) -> Any:
    """A copy, since the trials of one prompt share their first logits."""
    if penalty == 1:
        return logits
    tokens = torch.tensor(list(seen))
    own = logits[tokens]
    return logits.index_put((tokens,), torch.where(own > 0, own / penalty, own * penalty))


def sample(logits: Any, request: Request, random: Any) -> int:
    """In vLLM's order: temperature, min_p, top_k, and top_p of what those have left."""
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


def decode(model: Any, rows: list[Decoding]) -> None:
    """Run every row to its end. A prompt's trials share one pass over the prompt."""
    prompts = list(dict.fromkeys(row.prompt for row in rows))
    width = max(map(len, prompts))

    def tensor(values: Any) -> Any:
        return torch.tensor(values, device=model.device)

    tokens = tensor([(0,) * (width - len(prompt)) + prompt for prompt in prompts])
    mask = tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    sources = [prompts.index(row.prompt) for row in rows]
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
            steps = [(row, i, row.advance(logits[i])) for row, i in zip(rows, sources, strict=True)]
            live = [step for step in steps if step[0].completion is None]
            if not live:
                return
            rows, kept, chosen = map(list, zip(*live, strict=True))
            if kept != list(range(len(logits))):
                cache.reorder_cache(tensor(kept))
                mask = mask[kept]
            tokens = tensor(chosen)[:, None]
            mask = torch.cat([mask, torch.ones_like(tokens)], dim=1)
            sources = list(range(len(rows)))
