"""Recognise chat messages that an export wrote into a cell as JSON or Python text.

They are matched and not parsed, as pandas prints a list of them in a form that no parser reads.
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
    """Whether the whole text is such messages. A question about some is not."""
    listed = _PAIRS.match(text) or (_OPENING.match(text) and _MESSAGE.search(text))
    return bool(listed and _CLOSING.search(text[-2:]))
