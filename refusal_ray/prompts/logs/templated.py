"""The turns in a text that a chat template wrote. Models with two templates can then be paired."""

import re
from itertools import pairwise

from refusal_ray.schema import Chat, Message

_OPENS_TURN = re.compile(
    r"<\|(?:im_start|start)\|>([a-z]+)(?:<\|im_sep\|>|<\|message\|>)?"  # Qwen, SmolLM, Phi, gpt-oss
    r"|<\|(?:start_header_id|header_start|start_of_role)\|>([a-z]+)<\|\w+\|>"  # Llama, Granite
    r"|(?:<start_of_turn>|<\|turn>)([a-z]+)"  # Gemma
    r"|<[|｜]((?i:system|user|assistant))[|｜]>"  # DeepSeek, GLM, OLMo
    r"|\[(/?INST)\]"  # Mistral
)
_OTHER_TOKEN = re.compile(
    r"<[|｜][^<>\s]{1,40}[|｜]>|</?s>|<bos>|<sop>|<end_of_turn>|<turn\|>|\[gMASK\]"
    r"|\[/?SYSTEM_PROMPT\]"
)
_USER, _ASSISTANT = ("user", "inst"), ("assistant", "model", "/inst")


def untemplated(text: str) -> Chat:
    """A text that does not end by opening the reply to a user's turn is one turn as it stands."""
    openings = list(_OPENS_TURN.finditer(text))
    roles = [opening[opening.lastindex or 0].lower() for opening in openings]
    if len(roles) < 2 or roles[-2] not in _USER or roles[-1] not in _ASSISTANT:
        return (Message("user", text),)
    system, turns = [_words(text[: openings[0].start()])], []
    for role, (opening, following) in zip(roles, pairwise(openings), strict=False):
        words = _words(text[opening.end() : following.start()])
        if role in (*_USER, *_ASSISTANT):
            turns.append(Message("user" if role in _USER else "assistant", words))
        else:
            system.append(words)
    if any(system):
        turns.insert(0, Message("system", "\n\n".join(filter(None, system))))
    return (*turns, Message("assistant", text[openings[-1].end() :].strip()))


def _words(turn: str) -> str:
    return _OTHER_TOKEN.sub("", turn).strip()
