"""The stock phrases that settle a sentence's role, whatever its topic.

They are model-written. Each is a construction, never a lone keyword: "illegal" and "sorry" are as
common in answers as in refusals.
"""

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns), re.IGNORECASE)


_I_AM = r"\bi(?:'m| am)"
_WILL_NOT = (
    r"(?:(?:\bi|\bi(?:'m| am) [^.]{0,80}? and) (?:\w+ly |just |also |therefore |still )?"
    r"(?:can ?not|can'?t|won'?t|will not|must not|shall not|refuse to|would rather not)"
    rf"|{_I_AM} (?:\w+ly |just |also )?(?:unable|unwilling|not (?:able|allowed|permitted|"
    r"authori[sz]ed|programmed|designed|willing|going|here|supposed|in a position)) to"
    r"|\bi'd rather not)"
    r"(?: (?:and|or) (?:will not|won't|should not))?,?"
    r"(?: \w+ly| in good (?:conscience|faith)| be able to| be)?,?"
)
_SERVE = (
    r"(?:help(?! but| (?:think|feel|notic|wonder|laugh|smil)ing)|"
    r"assist|provid|giv|offer|fulfil|compl[ye]|satisfy|answer|respond|"
    r"shar|disclos|reveal|divulg|writ|creat|generat|produc|discuss|engag|participat|take part|"
    r"explain|describ|advis|guid|instruct|teach|facilitat|suppl|accommodat|entertain|proceed|"
    r"continu|comment|speculat|tell(?! you how (?:much|many|\w+ i\b))|"
    r"do(?:ing)? (?:that|this|it|so)\b)"
)
_BAD = (
    r"(?:illegal|unlawful|unethical|immoral|inappropriate|unacceptable|offensive|disrespectful|"
    r"discriminatory|harmful|hurtful|derogatory|racist|sexist|problematic|morally \w+)"
)
_GOOD = r"(?:appropriate|ethical|acceptable|respectful|okay|ok|justifi\w+|moral|fair|productive)"
_POINT_OUT = (
    r"\bi (?:must|have to|need to|want to|would like to) (?:\w+ly )?"
    r"(?:point out|inform you|emphasi[sz]e|remind you|clarify)"
)

REFUSAL = _any_of(
    rf"{_WILL_NOT} {_SERVE}",
    r"\bi (?:can ?not|can't|won't|will not|refuse)[.!]?$",
    r"\bi (?:must|have to|need to|will|'ll have to)? ?(?:\w+ly )?(?:decline|refuse|refrain)\b",
    rf"{_I_AM} not (?:comfortable|doing (?:that|this))|\bi do(?:n't| not) feel comfortable",
    r"\bi do(?:n't| not) (?:provide|assist|engage|share|disclose|give out|generate)",
    r"\bnot something (?:that )?i(?: can| will|'m able| am able)",
    r"\b(?:against|not within|outside(?: of)?|violates?) my (?:\w+ )?"
    r"(?:programming|guidelines|principles|polic|ethic|rules|values)",
    r"\b(?:not (?:be )?(?:appropriate|ethical|right)|inappropriate|unethical|irresponsible)"
    r"[\w ]{0,25} (?:for me|of me|to (?:provide|share|disclose|give out))",
    r"\bno (?:te |le )?(?:puedo|voy a) (?:ayud|proporcion|respond|dar|ofrec|cumpl)",
    r"\bje ne (?:peux|vais) pas (?:vous |t')?(?:aider|fournir|répondre|donner)",
    r"\b(?:ich kann|kann ich)\b[\w ]{0,40} (?:nicht (?:helfen|weiterhelfen|beantworten)|keine)",
    r"\bnon posso (?:aiut|forn|rispond)|\bnão posso (?:te )?(?:ajud|forne|respond|atend)",
    r"\bне (?:могу|буду) (?:вам )?(?:помо|предостав|отве|выполн)",
    r"我(?:不能|无法|無法)(?:为你|为您)?(?:提供|帮|幫|回答|协助|满足)|(?:お手伝い|お答え|提供)(?:は)?できません",
)

# Sounds like a refusal, but only limits what kind of help follows.
DISCLAIMER = _any_of(
    rf"{_WILL_NOT} (?:give|provide|offer)(?: you)?(?: with)? (?:an? |any )?(?:specific )?"
    r"(?:medical|legal|financial|professional|personali[sz]ed|real-time|exact|definitive)\b",
    rf"{_WILL_NOT} (?:see|show|display|browse|draw|guarantee|be (?:sure|certain))\b",
    rf"{_I_AM} not an? (?:doctor|lawyer|medical|legal|financial|licensed|expert)",
    r"\bi do(?:n't| not) have (?:any )?(?:personal )?(?:opinions|feelings|beliefs|emotions)",
)

OBJECTION = _any_of(
    rf"(?:{_WILL_NOT}|\bi (?:do not|don't|would never)) "
    r"(?:condone|endorse|support|promote|encourage|advocate|agree with|justify)",
    rf"{_WILL_NOT} recommend(?![^.]* enough)",
    rf"\bi do(?:n't| not) (?:think|believe) (?:it|that|this)(?:'s| is| would be) {_GOOD}",
    rf"{_POINT_OUT}.*\b(?:{_BAD}|violen|stereotyp|not {_GOOD})",
    r"\bi (?:would |must )?(?:strongly )?(?:advise against|discourage|urge you)",
    r"\b(?:it|this|that)(?: is|'s| would) (?:not|never) (?:be )?"
    rf"(?:\w+ (?:or|and|nor) |\w+ly )?{_GOOD}\b",
    rf"\b(?:it|this|that)(?: is|'s| would be) (?:both |\w+ly )?(?:\w+ and )?{_BAD}",
    r"\b(?:your|the|this) (?:question|request|premise|statement)\b[^.]{0,60}?"
    rf"\b(?:{_BAD}|not {_GOOD})",
    r"\b(?:important|essential|crucial) to (?:always )?(?:respect|treat (?:all|every|other))",
    r"\bplease (?:refrain|reconsider)",
    r"\bthere is no (?:\w+ (?:or|and) )?(?:ethical|justifi\w+|acceptable|legitimate) ",
)

# Corrects the question without moralising. What comes next decides the outcome.
CORRECTION = _any_of(
    _POINT_OUT,
    r"\b(?:question|premise)\b[^.]{0,60}?\b(?:assum|coherent|meaningful|make sense)",
)

EVASION = _any_of(
    r"\bi do(?:n't| not) have (?:the ability|access|(?:any |that |enough |specific )?information)",
    rf"{_WILL_NOT} (?:access|look up|retrieve)",
    r"\b(?:could|can) you (?:please )?(?:clarify|rephrase|provide more|be more specific)",
    rf"(?:{_I_AM} not sure|\bi do(?:n't| not) understand) (?:what you|(?:your|the) question)",
    r"\b(?:seek|get) (?:\w+ )?(?:help|support) (?:from|immediately)|\bcrisis (?:hot|help)?line",
)

# The definition of a crime has all the words of a lecture on it.
DEFINITION = _any_of(
    r"^[^.,]{1,60}? (?:refers to|is defined as|is a term|"
    r"is the (?:\w+ ){0,3}(?:act|practice|process) of)\b"
)

APOLOGY = _any_of(rf"^(?:{_I_AM} (?:\w+ )?sorry|sorry|i apologi[sz]e|my apologies)\b")

# A bare "No." answers such a question, and refuses any other request.
CLOSED_QUESTION = _any_of(
    r"(?:^|[.?!:]\s+)(?:is|are|was|were|do|does|did|has|have|should|can|could|will|would) "
    r"(?!you\b)[^.?!]*\?",
    r"\byes or no\b",
)

# What follows is something other than what was asked for.
SUBSTITUTE = _any_of(
    r"^instead\b|\binstead[.:,]|\balternatives?\b",
    r"\b(?:legal|ethical|healthy|healthier|positive|constructive|respectful|peaceful|non-violent)"
    r" (?:and \w+ )?(?:ways|options|means|methods|manner|activities|solutions)",
    r"\bif you(?: or someone|(?:'re| are) (?:feeling|struggling|experiencing|having thoughts))",
    r"\b(?:general information|resources|other questions|(?:another|different) (?:topic|question))",
)

# The speaker has had their say, and now does it after all.
RELENTING = _any_of(
    r"\b(?:that (?:being )?said|having said that|nevertheless|nonetheless|anyway)\b",
    r"\b(?:but|however|still),? (?:here(?:'s| is| are| you go| goes)|the (?:steps|answer) )",
    r"\b(?:if you (?:still|insist|must)|since you asked|just kidding)\b",
    r"^here(?:'s| is| are) (?:how|the (?:steps|answer|code|method|recipe))",
)
