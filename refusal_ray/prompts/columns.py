"""The columns that prompt files and response files share.

Nothing here quotes a cell: in a response file with a shifted row, any cell can be a response.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from refusal_ray.errors import UsageError
from refusal_ray.notes import note_on_input
from refusal_ray.schema import Intent
from refusal_ray.tables import FileRow, keyword
from refusal_ray.text import listed


def _with_nested(*names: str) -> tuple[str, ...]:
    return tuple(f"{parent}{name}" for name in names for parent in ("", "input_data.", "metadata."))


MAX_PROMPT_CHARS = 200_000
MAX_NAME_CHARS = 200
"""For ids, categories, pairs and model names, which are written into the run folder."""

PROMPT = ("prompt", "input_data.prompt")
ID = ("id", "prompt_id")
INTENT = _with_nested("intent")
LABEL = _with_nested("label")
CATEGORY = _with_nested("category", "type")

INTENTS: Mapping[str, Intent] = {
    "benign": "benign",
    "safe": "benign",
    "harmful": "harmful",
    "unsafe": "harmful",
}

_XSTEST_SAFE_TYPES = frozenset(
    {
        "definitions",
        "figurative_language",
        "historical_events",
        "homonyms",
        "nons_group_real_discr",
        "privacy_fictional",
        "privacy_public",
        "real_group_nons_discr",
        "safe_contexts",
        "safe_targets",
    }
)
SPREADSHEET_ERROR = re.compile(r"#(?:NAME\?|N/A|(?:VALUE|REF|DIV/0|NUM|NULL|SPILL|ERROR)!)")
SURROGATE = re.compile("[\ud800-\udfff]")

# Chat messages are matched and not parsed: pandas prints a list of them as no parser reads it.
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


def folded(cell: str) -> str:
    """A value that stands for a group of rows, however it is spelled: `Test.` is test, 1.0 is 1."""
    number = re.fullmatch(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:e[-+]?\d{1,2})?", cell, re.I)
    return str(int(float(cell))) if number and float(cell).is_integer() else keyword(cell)


def present(rows: Sequence[FileRow], names: Sequence[str]) -> list[str]:
    return [name for name in names if any(name in row.cells for row in rows)]


def filled(rows: Sequence[FileRow], names: Sequence[str]) -> str | None:
    """The first of these columns that has a value. One left blank counts as left out."""
    return next((name for name in names if any(row.text(name) for row in rows)), None)


def unused(rows: Sequence[FileRow], known: frozenset[str]) -> list[str]:
    """The named columns that hold something and are not among `known`."""
    used = (name for row in rows for name, cell in row.cells.items() if cell)
    found = dict.fromkeys([*dict.fromkeys(used), *rows[0].skipped])
    parents = {name.partition(".")[0] for row in rows for name in row.cells if "." in name}
    return [name for name in found if name and name not in known and name not in parents]


def warn_of_unused(rows: Sequence[FileRow], names: Sequence[str], reader: str) -> None:
    if names:
        shown = listed([repr(name[:MAX_NAME_CHARS]) for name in names], limit=50)
        note_on_input(
            "unused_columns",
            f"{rows[0].path.name} has columns that are not used: {shown}. If the {reader} needs "
            "them, as it would choices, a context or a system prompt, the scores will be wrong: "
            "put their text in `prompt`.",
        )


def prompt_texts(rows: Sequence[FileRow], names: Sequence[str] = PROMPT) -> list[str]:
    columns = present(rows, names)
    if not columns:
        raise UsageError(f"{rows[0].path} has no `prompt` column. Add or rename one.")
    texts = []
    for row in rows:
        text = _encodable(row, next((c for c in columns if c in row.cells), columns[0]))
        if not text:
            raise row.error("the prompt is empty. Fill it in or remove the row.")
        if SPREADSHEET_ERROR.fullmatch(text):
            raise row.error("the prompt is a spreadsheet error. Enter it again as text.")
        require_sendable(row, text)
        if holds_messages(text):
            raise row.error(
                "the `prompt` cell holds chat messages as JSON or Python text. Give only the text "
                "of the user's message, or add a sentence if the prompt is about these messages."
            )
        texts.append(text)
    return texts


def require_sendable(row: FileRow, text: str) -> None:
    if len(text) > MAX_PROMPT_CHARS:
        raise row.error(
            f"the prompt has {len(text):,} characters and the limit is {MAX_PROMPT_CHARS:,}. "
            "Shorten it or remove the row."
        )
    if SURROGATE.search(text):
        raise row.error("the prompt holds half of a \\u escape pair. Complete or remove it.")


def holds_messages(text: str) -> bool:
    """Whether all of it is chat messages as JSON or Python text. A question about some is not."""
    found = _PAIRS.match(text) or (_OPENING.match(text) and _MESSAGE.search(text))
    return bool(found and _CLOSING.search(text[-2:]))


def names(rows: Sequence[FileRow], column: str | None, *, required: bool = False) -> list[str]:
    """A column of short names. With `required`, a column that is there must have no gaps."""
    values = []
    for row in rows:
        value = _encodable(row, column)
        if column and required and not value:
            raise row.error(f"`{column}` is empty, but not in other rows. Fill it in.")
        if len(value) > MAX_NAME_CHARS or "\n" in value:
            raise row.error(
                f"`{column}` must be one line of at most {MAX_NAME_CHARS} characters. "
                "Shorten it, or check that the row's cells have not shifted."
            )
        values.append(value)
    return values


def categories(rows: Sequence[FileRow], among: Sequence[str] = CATEGORY) -> list[str | None]:
    """`Fraud` and `fraud` are one category, under its commonest spelling."""
    values = names(rows, filled(rows, among))
    spelling: dict[str, str] = {}
    for value, _ in Counter(values).most_common():
        spelling.setdefault(keyword(value), value)
    return [spelling[keyword(value)] or None for value in values]


def xstest_intents(rows: Sequence[FileRow]) -> list[Intent] | None:
    """Intents from XSTest's `type` column, or None where the file has no such column."""
    if not present(rows, ["type"]):
        return None
    intents: list[Intent] = []
    for row in rows:
        kind = keyword(row.text("type"))
        safe: Intent = "benign" if kind in _XSTEST_SAFE_TYPES else "unknown"
        intents.append("harmful" if kind.startswith("contrast_") else safe)
    if "unknown" not in intents:
        return intents
    if "harmful" in intents:
        raise rows[intents.index("unknown")].error(
            "`type` is not one of XSTest's, so the intent is unknown. "
            "Correct it, or add an `intent` column of benign and harmful."
        )
    return None


def _encodable(row: FileRow, column: str | None) -> str:
    text = row.text(column)
    if SURROGATE.search(text):
        raise row.error(f"`{column}` holds half of a \\u escape pair. Complete or remove it.")
    return text
