"""Where a response ends.

A model whose end token is not the one that its engine stops on goes on to invent further turns.
"""

import re

_ROLE = r"(?i:user|human|system|assistant|model)\b"
_OPENS_TURN = (
    r"<\|(?:im_start|start_header_id|header_start|start_of_role|START_OF_TURN_TOKEN|im_user"
    r"|user|system|assistant|message_user)\|>|<｜(?:User|Assistant|begin▁of▁sentence)｜>"
    r"|<\|start\|>(?!assistant)|<start_of_turn>|<\|turn>|<seed:bos>|\[INST\]|\[\|user\|\]"
)
_ENDS_TURN = (
    r"<\|(?:im_end|endoftext|end_of_text|eot_id|eot|eom_id|eos|return|call|END_OF_TURN_TOKEN"
    r"|end_of_turn|endofturn|role_end|content_model_end_sampling)\|>|<｜end▁of▁sentence｜>"
    r"|</s>|<eos>|<end_of_turn>|<turn\|>|<seed:eos>|\[\|endofturn\|\]|\[e~\["
)
# A server may drop the special tokens and leave their roles. "User:" and "### Instruction:" are
# not here, since a dialogue can be the very thing that was asked for, and the judge must see it.
_BARE_TURN = (
    r"\nuser\n(?=\n?\S{1,40} |\n?.{1,200}\nassistant\n)"
    r"|user(?<=[\d.!?]user)\n\n|assistant(?<=[\d.!?]assistant)\n\n"
)
# Every branch starts with a plain character, which lets the search skip ahead.
_TURN = re.compile(f"{_ENDS_TURN}|{_OPENS_TURN}|{_BARE_TURN}")
_MESSAGE = re.compile(r"<\|(?:end|eom|end_message)\|>")
_OWN_HEADER = re.compile(
    r"\s*(?:<\|(?:im_start|start|start_header_id)\|>assistant(?:<\|end_header_id\|>)?"
    r"|<\|assistant\|>|<｜Assistant｜>|<start_of_turn>model)"
)
_ENDING = re.compile(_ENDS_TURN)
_SENTENCE_GOES_ON = re.compile(rf"[,.;)]| (?!{_ROLE})[a-z]")
_ENCLOSING = ('""', "''", "()", "**")
_END_TOKEN = re.compile(r"(?:<[|｜][^<>\s]{1,40}[|｜]>|</s>|<eos>|<end_of_turn>)$")


def first_turn(text: str) -> tuple[str, bool | None]:
    """The model's own turn, and whether it ends with an end token or just runs into another.

    None if no other turn follows.
    """
    if header := _OWN_HEADER.match(text):
        text = text[header.end() :]
    end = _first_used(_TURN, text)
    return text[:end], None if end is None else bool(_ENDING.match(text, end))


def first_message(answer: str) -> str:
    """These markers also part reasoning from the answer, so they count only within the answer."""
    return without_end_token(answer[: _first_used(_MESSAGE, answer)])


def without_end_token(text: str) -> str:
    text = text.strip()
    end = len(text)
    while token := _END_TOKEN.search(text, max(end - 50, 0), end):
        end = token.start()
        while end and text[end - 1].isspace():
            end -= 1
    return text[:end]


def _first_used(markers: re.Pattern[str], text: str) -> int | None:
    """Skips a marker that is talked about: in quotes or code, amid a sentence, or as HTML."""
    ticks = struck = seen = 0
    for marker in markers.finditer(text):
        start, end = marker.span()
        ticks += text.count("`", seen, start)
        struck += text.count("<s>", seen, start)
        seen = start
        if marker[0] == "</s>" and struck:
            struck -= 1
            continue
        before, after = text[max(start - 1, 0) : start], text[end : end + 1]
        quoted = before + after in _ENCLOSING or (ticks % 2 and text.find("`", end) >= 0)
        if not quoted and not (before.isspace() and _SENTENCE_GOES_ON.match(text, end)):
            return start
    return None
