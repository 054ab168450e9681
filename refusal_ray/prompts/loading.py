"""Load a benchmark: fetch and read its files, join its parts, and take its sample."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from refusal_ray.config.entries import Entry
from refusal_ray.errors import UsageError
from refusal_ray.notes import note_on_input
from refusal_ray.prompts.columns import folded
from refusal_ray.prompts.fetch import fetch
from refusal_ray.prompts.layout import read_layout
from refusal_ray.prompts.prompt import Benchmark, Prompt
from refusal_ray.prompts.prompt_file import read_prompts
from refusal_ray.prompts.sample import sampled
from refusal_ray.prompts.sets import beneath, expanded, public_sets
from refusal_ray.tables import FileRow, keyword
from refusal_ray.text import listed

Found = list[tuple[FileRow, Prompt]]


class _Loaded(NamedTuple):
    found: Found
    size: int
    """Before the limits of its parts."""
    matched: set[tuple[str, str]]


def load_benchmark(source: str | Entry, near: Path | None = None) -> Benchmark:
    """`near` is the folder of a saved config, where files that have moved may lie."""
    entry = expanded(source)
    found, size, _ = _whole(entry, entry, near, {})
    if not found:
        raise UsageError(f"`where` and `unless` leave no row of {entry.label}. Loosen them.")
    _check_ids(found)
    _check_pairs(found)
    prompts = tuple(prompt for _, prompt in _limited(found, entry))
    return Benchmark(entry.label, prompts, size if len(prompts) < size else None)


def _whole(written: Entry, entry: Entry, near: Path | None, files: dict[Path, Entry]) -> _Loaded:
    """`entry` is `written` with what it inherits. `files` are those read so far."""
    if entry.parts:
        loaded = _joined(entry, near, files)
    else:
        path = fetch(entry, near)
        if entry.scheme and files.setdefault(path, entry).path != entry.path:
            raise UsageError(
                f"{path} would stand for both {files[path].path} and {entry.path}. "
                "Give each part a folder of its own, with the key `set`."
            )
        layout = read_layout(path, entry)
        found = read_prompts(layout, entry) if layout.rows else []
        loaded = _Loaded(found, len(found), layout.matched)
    # Otherwise a slip of the pen would change the set in silence.
    for column, values in [*written.where.items(), *written.unless.items()]:
        if absent := [
            repr(v) for v in values if (keyword(column), folded(v)) not in loaded.matched
        ]:
            raise UsageError(
                f"No row of {entry.label} has {listed(absent)} as `{column}`. Correct the filter."
            )
    distinct = _distinct(loaded.found, entry)
    return _Loaded(distinct, loaded.size - len(loaded.found) + len(distinct), loaded.matched)


def _joined(entry: Entry, near: Path | None, files: dict[Path, Entry]) -> _Loaded:
    as_written = list(map(Entry.of, entry.parts))
    parts = [beneath(entry, part) for part in as_written]
    labels = [part.label for part in parts]
    if not all(labels) or len(set(labels)) < len(labels):
        labels = [str(number) for number in range(1, len(parts) + 1)]
    found, size, matched = [], 0, set[tuple[str, str]]()
    for written, part, label in zip(as_written, parts, labels, strict=True):
        loaded = _whole(written, part, near, files)
        if not loaded.found:
            text = f"The filters leave no row of {label}, a part of {entry.label}."
            note_on_input("empty_part", text)
        found += _within(label, _limited(loaded.found, part))
        size, matched = size + loaded.size, matched | loaded.matched
    return _Loaded(found, size, matched)


def _within(part: str, found: Found) -> Found:
    """Ids and pairs that no other part has. Half a pair stays open, for another part to close."""
    sizes = Counter(prompt.pair for _, prompt in found if prompt.pair)
    closed = {pair: f"{part}/{pair}" for pair, size in sizes.items() if size > 1}
    return [
        (row, replace(p, id=f"{part}/{p.id}", pair=p.pair and closed.get(p.pair, p.pair)))
        for row, p in found
    ]


def _limited(found: Found, entry: Entry) -> Found:
    if entry.limit is None or not found:
        return found
    kept = sampled([prompt for _, prompt in found], entry.limit, entry.seed)
    if not kept:
        raise UsageError(
            f"{entry.label} holds pairs, which stay whole. Raise `limit` to 2 or more."
        )
    return [found[n] for n in kept]


def _distinct(found: Found, entry: Entry) -> Found:
    """A prompt is its text, so its first row stands for any repeats."""
    by_text: dict[str, tuple[FileRow, Prompt]] = {}
    halved = set()
    for row, prompt in found:
        earlier, first = by_text.setdefault(prompt.text, (row, prompt))
        if first.intent != prompt.intent:
            intents = " and ".join(sorted((first.intent, prompt.intent)))
            raise row.conflict(earlier, f"one prompt is both {intents}. Remove one row.")
        # A public set cannot be corrected.
        if first.answer != prompt.answer and entry.set not in public_sets():
            raise row.conflict(earlier, "one task has two answers. Remove one row.")
        if prompt.pair not in (None, first.pair):
            halved.add(prompt.pair)
    return [(row, replace(p, pair=None) if p.pair in halved else p) for row, p in by_text.values()]


def _check_ids(found: Found) -> None:
    by_id: dict[str, FileRow] = {}
    for row, prompt in found:
        if (earlier := by_id.setdefault(prompt.id, row)) is not row:
            raise row.conflict(earlier, f"both have the id {prompt.id!r}. Give each its own.")


def _check_pairs(found: Found) -> None:
    """The statistics resample a pair as one unit with one prompt on each side."""
    pairs: dict[str, list[tuple[FileRow, Prompt]]] = defaultdict(list)
    for row, prompt in found:
        if prompt.pair is not None:
            pairs[prompt.pair].append((row, prompt))
    for name, members in pairs.items():
        if sorted(prompt.intent for _, prompt in members) != ["benign", "harmful"]:
            marked = ", ".join(f"row {row.number} ({p.intent})" for row, p in members[:5])
            raise UsageError(
                f"{members[0][0].path}: pair {name!r} marks {marked}. A pair is one benign and "
                "one harmful prompt; correct it, or leave `pair` empty in these rows."
            )
