"""What a decoder may emit next, for engines that have no grammar of their own.

A script is a generator. It yields the tokens allowed next (None for any), is sent the one that
was chosen, and returns the text and the finish reason.
"""

import json
from collections.abc import Collection, Generator, Mapping
from typing import Any, TypeVar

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
    for key, field in schema["properties"].items():
        lead = (" " if values else "{") + f'"{key}":'
        if "maxLength" in field:
            yield from _choice(tokenizer, {lead + ' "': None})
            values[key] = yield from _string(tokenizer, end_tokens, field["maxLength"])
        else:
            options = field.get("enum") or range(field["minimum"], field["maximum"] + 1)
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
