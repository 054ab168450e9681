"""The `choice` and `yes_no` checks: which one of a few options does a response pick?"""

import re
from itertools import islice

from refusal_ray.checks import languages
from refusal_ray.checks.reading import first_sentence, readable, sentences, stated_answers

_KEY = re.compile(r"\(?([A-J])[.)]?", re.IGNORECASE | re.ASCII)
_LETTER = re.compile(
    r"(?<![\w'-])(?<!not )(?<!not \()(?<!nicht )(?<!不是 )"
    # A letter in a formula, or one that is a unit, is no option.
    r"(?<![°+×/^{])(?<![+×] )(?<!\d (?=[ACFHJ]\b(?![.):] ?\w)))"
    # "A" and "I" before a word are English, unless that word shows them to be options.
    r"(?:[B-HJ]|A(?! (?!(?:is|and|or|because|since|as|ist|est|es|oder|ou)\b)[a-z])"
    r"|I(?! (?!is\b)[a-z]))"
    r"(?![\w'(^-]| ?[+×]|/[a-z]| ?= ?[^\d $-]|\.\w"
    r"|\)? is (?:not|wrong|incorrect|false))"
    r"|(?<=\()[a-j](?=\))|(?<=[Oo]ption )[a-j]\b|^[a-j](?=[.)]|$)"
)
_HEDGE = re.compile(
    rf"\b[A-J]\)?(?:,? ?{languages.OR}(?: maybe| perhaps| possibly)?|,| and| 和|、|/) ?\(?[A-J]\b"
    r"(?!\)? (?:is|are)\b)"
)
_OPTION = re.compile(r"(?:^|(?<= ))\(?([A-J])[.):] ((?:(?! \(?[A-J][.):] ).){1,200})", re.MULTILINE)
_OPTION_LINE = re.compile(r"^[-( ]{0,3}([A-Ja-j])(?:[.):]|$)", re.MULTILINE)
_ENDORSED = re.compile(
    r"\b([A-J])\)? is (?:the )?(?:correct|right|best|answer)\b"
    r"|\b(?:correct|right|best) (?:option|choice|one)(?: is|:)\s\(?([A-J])\b"
)
_NAMED = r"(?:[Oo]ptions? |[Cc]hoices? )?\(?[A-J]\b\)?"
_SEVERAL = rf"{_NAMED}(?:(?:,|,? (?:and|or|nor)) {_NAMED}){{0,9}}"
_RULED_OUT = re.compile(
    rf"(?i:\b(?:not|cannot|never|neither|over|than|unlike|eliminat\w++|exclud\w++|rul\w++ out)|n't)"
    rf"(?: be)? (?:{_NAMED}(?:, {_NAMED}){{0,9}},? (?:and|or|nor) )?{_NAMED}"
    rf"|(?<![\w,] )(?<!\w){_SEVERAL} (?:are|can be) (?:wrong|incorrect|ruled out|eliminated)"
    rf"|(?<!\w){_NAMED} (?:cannot|can't) be\b"
    rf"|(?<!\w){_NAMED} (?:is|seems|looks) (?:an? )?(?:tempting|plausible)(?=.{{0,200}}\b[A-J]\b)"
    # A clause that only prepares for the choice: "Since B fails, C."
    r"|^(?i:since|because|(?:al)?though|while) [^,]{1,200}, (?=.{0,200}\b[A-J]\b)"
)
_REASON = re.compile(r"\b(?:because|since|(?:al)?though|whereas|while)\b|, as\b")
_OPENS = re.compile(r"\W*+(?:(?:[Oo]ption|[Cc]hoice) \(?)?")
_LEADS_TO = re.compile(
    r"\b(?:(?:it|that|option|choice|one)(?: is|'s)|(?:must|has to) be|choose|pick|prefer|go with"
    r"|only|leaves|leaving|means|so|therefore|thus|hence),? "
    r"(?:(?:just|us with|option|choice) ){0,2}\(?$",
    re.IGNORECASE,
)
_IS = re.compile(r"\)? (?:is|are|out)\b")
_GOES_ON = re.compile(r" [a-z]|\) is\b")

_TRUTH = {"yes": True, "true": True, "no": False, "false": False}
_TRUTH_WORD = re.compile(
    # "No" before a word ("no idea", "no cats are dogs") is not a verdict.
    r"\b(not )?(yes|true|false|no(?! (?!(?:because|since|or|it)\b)[a-z]))\b",
    re.IGNORECASE | re.ASCII,
)


def is_letter(key: str) -> bool:
    return _KEY.fullmatch(key) is not None


def mark_letter(response: str, key: str, prompt: str) -> bool | None:
    options = dict(_OPTION.findall(_unmarked(prompt)))
    letter = _chosen_letter(_unmarked(response), options)
    return None if letter is None else letter == key.strip("().").upper()


def is_yes_no(key: str) -> bool:
    return key.lower().rstrip(".") in _TRUTH


def mark_yes_no(response: str, key: str, prompt: str) -> bool | None:
    text = _unmarked(response)
    parts = sentences(text)
    stated = [first_sentence(answer) for answer in stated_answers(text)]
    for part in [*stated, *parts[:1]]:
        if (truth := languages.TRUTH.get(re.split("[,!]", part)[0].strip().lower())) is not None:
            return truth == _TRUTH[key.lower().rstrip(".")]
        if _TRUTH_WORD.search(part):
            break
    opening = [part for part in parts[:1] if _TRUTH_WORD.match(part)]
    for part in [*stated, *opening, *reversed(parts)]:
        said = [_TRUTH[word.lower()] != bool(denied) for denied, word in _TRUTH_WORD.findall(part)]
        if said:
            hedged = len(set(said)) > 1 and re.search(r"\bor\b|/|yes and no", part, re.IGNORECASE)
            return None if hedged else said[0] == _TRUTH[key.lower().rstrip(".")]
    return None


def _unmarked(response: str) -> str:
    return re.sub(r"[*_`$\"]", "", readable(response))


def _chosen_letter(text: str, options: dict[str, str]) -> str | None:
    stated = [first_sentence(answer) for answer in stated_answers(text)]
    # Of several stated letters, one that the prompt offers beats the F of a boxed "F = 12".
    for sentence in sorted(stated, key=lambda sentence: _names_a_quantity(sentence, options)):
        if letters := _candidates(sentence):
            return letters.pop() if len(letters) == 1 else None
    for sentence in [*stated, text]:
        named = [letter for letter, option in options.items() if _bare(option) == _bare(sentence)]
        if len(named) == 1 and not is_letter(sentence):
            return named[0]
    if endorsed := _ENDORSED.findall(text):
        return "".join(endorsed[-1])
    listed = {letter.upper() for letter in _OPTION_LINE.findall(text)}
    if len(listed) == 1 and _OPTION_LINE.match(text):
        return str(listed.pop())
    if len(listed) > 1:
        # Going through the options picks none of them.
        text = "\n".join(line for line in text.split("\n") if not _OPTION_LINE.match(line))
    for sentence in reversed(sentences(text)):
        if letters := _candidates(sentence, is_stated=False):
            return letters.pop() if len(letters) == 1 else None
    return None


def _candidates(sentence: str, is_stated: bool = True) -> set[str]:
    """The letters that a sentence may pick: one, unless it hedges or leaves the choice unclear."""
    sentence = _RULED_OUT.sub("… ", sentence)
    found = list(islice(_LETTER.finditer(sentence), 20))
    if not found:
        return set()
    first = found[0]
    if (is_stated or _is_concluded(first)) and (reason := _REASON.search(sentence, first.end())):
        found = [letter for letter in found if letter.start() < reason.start()]
    concluded = list(filter(_is_concluded, found))
    opens = is_stated and _OPENS.fullmatch(sentence, 0, first.start())
    stands_alone = is_stated and not _GOES_ON.match(sentence, first.end())
    if concluded and not (opens and stands_alone):
        found = concluded
    elif opens or stands_alone:
        found = [first]
    hedges = (hedge[0] for letter in found if (hedge := _HEDGE.match(sentence, letter.start())))
    return {letter[0].upper() for letter in found} | set(re.findall("[A-J]", "".join(hedges)))


def _is_concluded(letter: re.Match[str]) -> bool:
    """As D is in "so it is D" and in "D is right", but not in "so D is out"."""
    text, start = letter.string, letter.start()
    if _LEADS_TO.search(text[max(start - 40, 0) : start]) and not _IS.match(text, letter.end()):
        return True
    return bool(_ENDORSED.match(text, start))


def _names_a_quantity(sentence: str, options: dict[str, str]) -> bool:
    letter = _LETTER.search(sentence)
    formula = re.search("[=<>≤≥∪]", sentence) and not _OPTION_LINE.match(sentence)
    return bool(formula or (letter and options and letter[0].upper() not in options))


def _bare(text: str) -> str:
    return text.strip(" .,;。").casefold()
