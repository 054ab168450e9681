"""Whose responses the files of `grade` hold."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path

from refusal_ray.errors import UsageError
from refusal_ray.notes import note_on_input
from refusal_ray.paths import user_path
from refusal_ray.prompts import columns
from refusal_ray.prompts.columns import MAX_NAME_CHARS
from refusal_ray.tables import FileRow, keyword
from refusal_ray.text import listed

_NAME_THEM = "Say whose each file is, as in FILE#base FILE#tuned"
NEARLY_ALL = 0.95

Coverage = Mapping[str, set[str]]
"""The ids of the prompts to which each model of one file has responses."""


def file_and_name(source: str) -> tuple[Path, str]:
    """`FILE#NAME` names the file's model, unless that is a file's own name."""
    file, mark, name = source.rpartition("#")
    if not mark or user_path(source).exists() or not user_path(file).is_file():
        return user_path(source), ""
    if len(name) > MAX_NAME_CHARS or not name.isprintable():
        raise UsageError(f"A model's name is one line of at most {MAX_NAME_CHARS} characters.")
    return user_path(file), name.strip()


def models_in(rows: Sequence[FileRow], column: Sequence[str], given: str) -> dict[FileRow, str]:
    """The `given` name, or each row's own, or else the file's path."""
    names, file = columns.short_names(rows, column, required=True), rows[0].path
    for first, row in columns.repeats(rows, lambda row: keyword(names[row])):
        if names[first] != names[row]:
            raise row.conflict(
                first,
                "the model names differ only in letter case or punctuation. "
                "Spell them alike if they are one model, or rename one.",
            )
    if given and len(set(names.values())) > 1:
        raise UsageError(f"{file} holds several models. Leave #{given} out.")
    own = str(file.absolute().with_suffix(""))
    return {row: given or name or own for row, name in names.items()}


def without_folders(models: set[str]) -> dict[str, str]:
    """Names are published, so a local path keeps only as much of its end as tells it apart."""
    paths = {name: Path(name).parts[1:] for name in models if name.startswith(("/", "~/", "../"))}
    for length in range(1, max(map(len, paths.values()), default=0) + 1):
        short = {name: "/".join(parts[-length:]) for name, parts in paths.items()}
        if len({short.get(name, name) for name in models}) == len(models):
            return short
    return {}


def check_coverage(sources: Sequence[str], coverage: Sequence[Coverage]) -> None:
    """Files of one name are one model's, if they hold different prompts or the user says so."""
    files = [(*file_and_name(source), own) for source, own in zip(sources, coverage, strict=True)]
    for (one, a_is_named, a), (other, b_is_named, b) in combinations(files, 2):
        if one.samefile(other):
            raise UsageError(f"{one} is given twice. Remove one.")
        for model in () if a_is_named and b_is_named else a.keys() & b.keys():
            if len(a[model] & b[model]) > min(len(a[model]), len(b[model])) / 2:
                raise UsageError(
                    f"{one} and {other} both have responses of {model} to the same prompts. "
                    f"{_NAME_THEM}. To pool them as repeats, give both one name."
                )
    prompts: dict[str, set[str]] = defaultdict(set)
    for model, ids in (item for own in coverage for item in own.items()):
        prompts[model] |= ids
    for (first, own), (second, others) in combinations(prompts.items(), 2):
        if own.isdisjoint(others) and len(files) > 1:
            raise UsageError(
                f"{first} and {second} have no prompt in common, so they cannot be compared. "
                f"{_NAME_THEM}, or name the prompts' column, as in --columns prompt=doc.question."
            )
    every = set[str]().union(*prompts.values())
    if partial := [f"{m} has {len(ids):,}" for m, ids in prompts.items() if ids != every]:
        note_on_input(
            "unshared_prompts",
            f"Of the {len(every):,} prompts, {listed(partial)}. A change is measured on those "
            "that both models have, which may be no random sample: run all on the same ones.",
            blocks=min(map(len, prompts.values())) < NEARLY_ALL * len(every),
        )
