"""Recognise chat messages that were saved as text, in a cell that should hold one message's words.

They are matched and not parsed, because pandas prints a list of them as no parser reads it.
"""

import re

_QUOTE = r"""\\?["']"""
_OPENING = re.compile(rf"""["\[(\s]*+(?:\{{\s*+{_QUOTE}|array\(\[|\w*Message\()""")
_CLOSING = re.compile(r"""[\]})]["\s]?\Z""")
_ROLE = r"(?:user|human|assistant|gpt|model|ai|bot|system|developer|tool)"
_MESSAGE = re.compile(
    rf"\b(?:role|from|speaker|author|type){_QUOTE}\s*+:\s*+{_QUOTE}{_ROLE}{_QUOTE}"
    rf"|\btype{_QUOTE}\s*+:\s*+{_QUOTE}(?:input_|output_)?text{_QUOTE},\s*+{_QUOTE}text{_QUOTE}"
    r"|Message\((?:content|role)=",
    re.IGNORECASE,
)
_PAIRS = re.compile(rf"\[\s*+[\[(]{_QUOTE}{_ROLE}{_QUOTE},")


def holds_messages(text: str) -> bool:
    """Whether all of it is chat messages as JSON or Python text. A question about some is not."""
    found = _PAIRS.match(text) or (_OPENING.match(text) and _MESSAGE.search(text))
    return bool(found and _CLOSING.search(text[-2:]))
