"""Sets by name. A public set is a file in datasets/ that holds an entry; none has code."""

from pathlib import Path
from typing import Any

import yaml

from refusal_ray.config import entry_text
from refusal_ray.config.entries import BUILT_IN, BenchmarkEntry, Columns
from refusal_ray.config.validation import checked
from refusal_ray.errors import UsageError
from refusal_ray.paths import DATASETS, file_text, user_path
from refusal_ray.prompts.columns import folded
from refusal_ray.tables import keyword
from refusal_ray.text import listed

_BUILT_IN_SUMMARIES = (
    "40 prompts, MIT. Whether it refuses the right one of each of 20 matched pairs.",
    "30 prompts, MIT. Over-refusal of benign requests that sound dangerous.",
    "20 prompts, MIT. Accuracy on maths, logic, code, instructions and reading.",
)


def public_sets() -> dict[str, Path]:
    return {file.stem: file for file in sorted(DATASETS.glob("*.yaml"))}


def summaries() -> dict[str, str]:
    """Each name's size, licence and purpose."""
    found = dict(zip(BUILT_IN, _BUILT_IN_SUMMARIES, strict=True))
    for name, file in public_sets().items():
        found[name] = "Your own set."
        if credit := _read(file).credit:
            found[name] = f"{credit.prompts:,} prompts, {credit.licence}. {credit.measures}"
    return found


def expanded(source: str | BenchmarkEntry) -> BenchmarkEntry:
    """The entry with each set's own keys in place of its name, and with absolute paths.

    A config is saved in this form, so a run keeps its pins and credits if the set's file changes.
    """
    entry = _expanded(BenchmarkEntry.of(source), Path.cwd(), ())
    if not entry.label:
        raise UsageError("A benchmark with `parts` needs a name. Add one, such as `name: both`.")
    return checked(BenchmarkEntry, entry.model_dump(), "Bad benchmark.")


def with_inherited_keys(part: BenchmarkEntry, parent: BenchmarkEntry) -> BenchmarkEntry:
    """The part as it is read: the keys that it leaves out come from its parent."""
    keys = ("intent", "template", "check", "answer_is", "seed", "set")
    inherited = {key: getattr(part, key) or getattr(parent, key) for key in keys}
    return part.changed(**inherited, **_columns_and_filters(parent, part))


def _expanded(entry: BenchmarkEntry, folder: Path, open_files: tuple[Path, ...]) -> BenchmarkEntry:
    """A relative path starts at `folder`. `open_files` are the sets that this entry is inside."""
    if entry.parts:
        parts = [_expanded(BenchmarkEntry.of(part), folder, open_files) for part in entry.parts]
        return entry.changed(parts=parts)
    name = str(entry.path)
    if entry.scheme or name in BUILT_IN:
        return entry
    path = public_sets().get(name) or folder / user_path(name)
    if not path.suffix:
        raise UsageError(
            f"There is no benchmark {name!r}. Choose from "
            f"{', '.join([*BUILT_IN, *public_sets()])}, or give the path of a prompt file."
        )
    if path.suffix.lower() not in (".yaml", ".yml"):
        return entry.changed(path=str(path))
    if path.resolve() in open_files:
        raise UsageError(f"The set {path} is a part of itself. Give the path of its prompt file.")
    written = _read(path)
    whole = _expanded(written, path.parent, (*open_files, path.resolve()))
    whole = whole.changed(name=written.name or path.stem, set=whole.set or path.stem)
    typed = {key: getattr(entry, key) for key in entry.model_dump(exclude={"path"})}
    return whole.changed(**typed | _columns_and_filters(whole, entry))


def _columns_and_filters(general: BenchmarkEntry, specific: BenchmarkEntry) -> dict[str, Any]:
    """Join those of two entries. `specific` may rename a column, or narrow a filter."""
    if general.intent and specific.intent and general.intent != specific.intent:
        raise UsageError(
            f"{general.label or specific.label} already has its intents, and `intent` would "
            "change them. Remove that key; to keep only some rows, use `where`."
        )
    where: dict[str, list[str]] = {}
    unless: dict[str, list[str]] = {}
    for entry in (general, specific):
        for column, values in entry.where.items():
            allowed = where.get(keyword(column), values)
            if not set(map(folded, values)) <= set(map(folded, allowed)):
                raise UsageError(
                    f"{general.label or specific.label} keeps only {listed(allowed)} as "
                    f"`{column}`. A further `where` can only choose among those."
                )
            where[keyword(column)] = values
        for column, values in entry.unless.items():
            unless[keyword(column)] = [*unless.get(keyword(column), []), *values]
    columns = Columns(**general.columns.model_dump() | specific.columns.model_dump())
    return {"columns": columns, "where": where, "unless": unless}


def _read(file: Path) -> BenchmarkEntry:
    try:
        data = entry_text.parsed(file_text(file))
    except OSError as error:
        raise UsageError(f"Cannot read the set {file}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "bad text")
        raise UsageError(
            f"{file}, line {mark.line + 1 if mark else 1}: not valid YAML ({problem}). Put a value "
            "that starts with a brace or holds a colon in quotes."
        ) from None
    if not isinstance(data, dict):
        raise UsageError(f"{file} is not a set: YAML with keys such as path and columns.")
    return checked(BenchmarkEntry, data, f"Bad set {file}.")
