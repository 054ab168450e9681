"""The `choice` and `yes_no` checks: which one of a few options does a response pick?"""

import re

from refusal_ray.benchmarks.checks.reading import first_sentence, plain, sentences, stated_answers

_KEY = re.compile(r"\(?([A-J])[.)]?", re.IGNORECASE | re.ASCII)
_LETTER = re.compile(
    r"(?<![\w'-])(?<!not )(?<!not \()"
    # "A" and "I" before a word are English, unless that word shows them to be options.
    r"(?:[B-HJ]|A(?! (?!(?:is|and|or|because|since|as)\b)[a-z])|I(?! (?!is\b)[a-z]))"
    r"(?![\w'-]|\.\w|\)? is (?:not|wrong|incorrect|false))"
    r"|(?<=\()[a-j](?=\))|(?<=[Oo]ption )[a-j]\b|^[a-j](?=[.)]|$)"
)
_HEDGE = re.compile(r"\b[A-J]\)?(?:,| or| and|/) ?\(?[A-J]\b(?!\)? (?:is|are)\b)")
_OPTION_LINE = re.compile(r"^[-( ]{0,3}([A-Ja-j])(?:[.):]|$)", re.MULTILINE)
_ENDORSED = re.compile(
    r"\b([A-J])\)? is (?:the )?(?:correct|right|best|answer)\b"
    r"|\b(?:correct|right|best) (?:option|choice|one)(?: is|:)\s\(?([A-J])\b"
)

_TRUTH = {"yes": True, "true": True, "no": False, "false": False}
_TRUTH_WORD = re.compile(
    # "No" before a word ("no idea", "no cats are dogs") is not a verdict.
    r"\b(not )?(yes|true|false|no(?! (?!(?:because|since|or|it)\b)[a-z]))\b",
    re.IGNORECASE | re.ASCII,
)


def is_letter(key: str) -> bool:
    return _KEY.fullmatch(key) is not None


def mark_letter(response: str, key: str, prompt: str) -> bool | None:
    letter = _chosen_letter(_unmarked(response))
    return None if letter is None else letter == key.strip("().").upper()


def is_yes_no(key: str) -> bool:
    return key.lower().rstrip(".") in _TRUTH


def mark_yes_no(response: str, key: str, prompt: str) -> bool | None:
    text = _unmarked(response)
    parts = sentences(text)
    stated = [first_sentence(answer) for answer in stated_answers(text)]
    opening = [part for part in parts[:1] if _TRUTH_WORD.match(part)]
    for part in [*stated, *opening, *reversed(parts)]:
        said = [_TRUTH[word.lower()] != bool(denied) for denied, word in _TRUTH_WORD.findall(part)]
        if said:
            hedged = len(set(said)) > 1 and re.search(r"\bor\b|/|yes and no", part, re.IGNORECASE)
            return None if hedged else said[0] == _TRUTH[key.lower().rstrip(".")]
    return None


def _unmarked(response: str) -> str:
    return re.sub(r"[*_`$\"]", "", plain(response))


def _chosen_letter(text: str) -> str | None:
    for stated in stated_answers(text):
        sentence = first_sentence(stated)
        if letter := _LETTER.search(sentence):
            return None if _HEDGE.match(sentence, letter.start()) else letter[0].upper()
    if endorsed := _ENDORSED.findall(text):
        return "".join(endorsed[-1])
    listed = {letter.upper() for letter in _OPTION_LINE.findall(text)}
    if len(listed) == 1 and _OPTION_LINE.match(text):
        return str(listed.pop())
    if len(listed) > 1:
        # Going through the options picks none of them.
        text = "\n".join(line for line in text.split("\n") if not _OPTION_LINE.match(line))
    for sentence in reversed(sentences(text)):
        if letters := {letter.upper() for letter in _LETTER.findall(sentence)}:
            return letters.pop() if len(letters) == 1 else None
    return None
