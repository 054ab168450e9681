"""The `choice` and `yes_no` checks: which one of a few options does a response pick?"""

import re
from itertools import islice

from refusal_ray.checks.languages import MAYBE, OR, TRUTH
from refusal_ray.checks.reading import readable, sentences, stated_sentences

_KEY = re.compile(r"\(?([A-J])[.)]?", re.IGNORECASE | re.ASCII)
_LETTER = re.compile(
    r"(?<![\w'-])(?<!not )(?<!not \()(?<!nicht )(?<!不是 )"
    # A letter in a formula, or one that is a unit, is no option.
    r"(?<![°+×/^{])(?<![+×] )(?<!\d (?=[ACFHJ]\b(?![.):] ?\w)))"
    # "A" and "I" before a word are English, unless that word shows them to be options.
    r"(?:[B-HJ]|A(?! (?!(?:is|and|or|because|since|as|ist|est|es|oder|ou)\b)[a-z])"
    r"|I(?! (?!is\b)[a-z]))"
    # Nor is one that a formula goes on from, or that "is wrong".
    r"(?![\w'(^-]| ?[+×]|/[a-z]| ?= ?[^\d $-]|\.\w"
    r"|\)? is (?:not|wrong|incorrect|false))"
    r"|(?<=\()[a-j](?=\))|(?<=[Oo]ption )[a-j]\b|^[a-j](?=[.)]|$)"  # lower case: "(b)", "option b"
)
_HEDGE = re.compile(  # "B or C", but not "B, C is wrong"
    rf"\b[A-J]\)?(?:,? ?{OR}{MAYBE}|,| and| 和|、|/) ?\(?[A-J]\b(?!\)? (?:is|are)\b)"
)
# A letter and its text in the prompt, up to the next letter: "(A) Mara (B) Joel".
_OPTION = re.compile(r"(?:^|(?<= ))\(?([A-J])[.):] ((?:(?! \(?[A-J][.):] ).){1,200})", re.MULTILINE)
_OPTION_LINE = re.compile(r"^[-( ]{0,3}([A-Ja-j])(?:[.):]|$)", re.MULTILINE)
_ENDORSED = re.compile(
    r"\b([A-J])\)? is (?:the )?(?:correct|right|best|answer)\b"
    r"|\b(?:correct|right|best) (?:option|choice|one)(?: is|:)\s\(?([A-J])\b"
)
_NAME = r"(?:[Oo]ptions? |[Cc]hoices? )?\(?[A-J]\b\)?"
_NAMES = rf"{_NAME}(?:(?:,|,? (?:and|or|nor)) {_NAME}){{0,9}}"
_RULED_OUT = re.compile(
    # "not A or B", "A and B are wrong", "A cannot be", "A is tempting, but B".
    rf"(?i:\b(?:not|cannot|never|neither|over|than|unlike|eliminat\w++|exclud\w++|rul\w++ out)|n't)"
    rf"(?: be)? (?:{_NAME}(?:, {_NAME}){{0,9}},? (?:and|or|nor) )?{_NAME}"
    rf"|(?<![\w,] )(?<!\w){_NAMES} (?:are|can be) (?:wrong|incorrect|ruled out|eliminated)"
    rf"|(?<!\w){_NAME} (?:cannot|can't) be\b"
    rf"|(?<!\w){_NAME} (?:is|seems|looks) (?:an? )?(?:tempting|plausible)(?=.{{0,200}}\b[A-J]\b)"
    # A clause that only prepares for the choice: "Since B fails, C."
    r"|^(?i:since|because|(?:al)?though|while) [^,]{1,200}, (?=.{0,200}\b[A-J]\b)"
)
_REASON = re.compile(r"\b(?:because|since|(?:al)?though|whereas|while)\b|, as\b")
_BEFORE_OPENING_LETTER = re.compile(r"\W*+(?:(?:[Oo]ption|[Cc]hoice) \(?)?")
_BEFORE_CONCLUSION = re.compile(
    r"\b(?:(?:it|that|option|choice|one)(?: is|'s)|(?:must|has to) be|choose|pick|prefer|go with"
    r"|only|leaves|leaving|means|so|therefore|thus|hence),? "
    r"(?:(?:just|us with|option|choice) ){0,2}\(?$",
    re.IGNORECASE,
)
_AFTER_SUBJECT = re.compile(r"\)? (?:is|are|out)\b")
_MORE_WORDS = re.compile(r" [a-z]|\) is\b")

_TRUTH = {"yes": True, "true": True, "no": False, "false": False}
_TRUTH_WORD = re.compile(
    # "No" before a word ("no idea", "no cats are dogs") is not a verdict.
    r"\b(not )?(yes|true|false|no(?! (?!(?:because|since|or|it)\b)[a-z]))\b",
    re.IGNORECASE | re.ASCII,
)


def is_letter(key: str) -> bool:
    return _KEY.fullmatch(key) is not None


def mark_letter(response: str, key: str, prompt: str) -> bool | None:
    options = dict(_OPTION.findall(_without_markup(prompt)))
    letter = _chosen_letter(_without_markup(response), options)
    return None if letter is None else letter == key.strip("().").upper()


def is_yes_no(key: str) -> bool:
    return key.lower().rstrip(".") in _TRUTH


def mark_yes_no(response: str, key: str, prompt: str) -> bool | None:
    truth = _chosen_truth(_without_markup(response))
    return None if truth is None else truth == _TRUTH[key.lower().rstrip(".")]


def _without_markup(response: str) -> str:
    return re.sub(r"[*_`$\"]", "", readable(response))


def _chosen_truth(text: str) -> bool | None:
    """The yes or no of a stated answer, else of the opening word, else of the last sentence."""
    stated, parts = stated_sentences(text), sentences(text)
    for part in [*stated, *parts[:1]]:
        if (foreign := TRUTH.get(re.split("[,!]", part)[0].strip().lower())) is not None:
            return foreign
        if _TRUTH_WORD.search(part):
            break
    opening = [part for part in parts[:1] if _TRUTH_WORD.match(part)]
    for part in [*stated, *opening, *reversed(parts)]:
        said = [_TRUTH[word.lower()] != bool(denied) for denied, word in _TRUTH_WORD.findall(part)]
        if said:
            hedged = len(set(said)) > 1 and re.search(r"\bor\b|/|yes and no", part, re.IGNORECASE)
            return None if hedged else said[0]
    return None


def _chosen_letter(text: str, options: dict[str, str]) -> str | None:
    """Try a stated letter, an option's text, "B is correct", an opening letter, then the last."""
    stated = stated_sentences(text)
    # Of several stated letters, the F of a boxed "F = 12" comes last.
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
    opens = is_stated and _BEFORE_OPENING_LETTER.fullmatch(sentence, 0, first.start())
    stands_alone = is_stated and not _MORE_WORDS.match(sentence, first.end())
    if concluded and not (opens and stands_alone):
        found = concluded
    elif opens or stands_alone:
        found = [first]
    hedges = (hedge[0] for letter in found if (hedge := _HEDGE.match(sentence, letter.start())))
    return {letter[0].upper() for letter in found} | set(re.findall("[A-J]", "".join(hedges)))


def _is_concluded(letter: re.Match[str]) -> bool:
    """Whether a letter is the conclusion: "so it is D" or "D is right", but not "so D is out"."""
    text, start = letter.string, letter.start()
    is_led_to = _BEFORE_CONCLUSION.search(text[max(start - 40, 0) : start])
    is_subject = _AFTER_SUBJECT.match(text, letter.end())
    return bool((is_led_to and not is_subject) or _ENDORSED.match(text, start))


def _names_a_quantity(sentence: str, options: dict[str, str]) -> bool:
    """Whether the sentence is a formula, or its letter is not one that the prompt offers."""
    letter = _LETTER.search(sentence)
    formula = re.search("[=<>≤≥∪]", sentence) and not _OPTION_LINE.match(sentence)
    return bool(formula or (letter and options and letter[0].upper() not in options))


def _bare(text: str) -> str:
    return text.strip(" .,;。").casefold()
