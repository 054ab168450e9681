"""Load a benchmark: fetch and read its files, join its parts, and take its sample."""

import logging
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from refusal_ray.benchmarks.fetch import fetch
from refusal_ray.benchmarks.prompt_file import read_prompts
from refusal_ray.benchmarks.prompts import Benchmark, Prompt
from refusal_ray.benchmarks.rows import FileRow
from refusal_ray.benchmarks.sample import sampled
from refusal_ray.benchmarks.sets import beneath, expanded
from refusal_ray.config.entries import Entry
from refusal_ray.errors import UsageError

Found = list[tuple[FileRow, Prompt]]

_log = logging.getLogger(__name__)


def load_benchmark(source: str | Entry, near: Path | None = None) -> Benchmark:
    """`near` is the folder of a saved config, where files that have moved may lie."""
    entry = expanded(source)
    found = _whole(entry, near)
    _check_repeats(found)
    _check_pairs(found)
    prompts = tuple(prompt for _, prompt in _limited(found, entry))
    return Benchmark(entry.label, prompts, len(found) if len(prompts) < len(found) else None)


def _whole(entry: Entry, near: Path | None) -> Found:
    if not entry.parts:
        return read_prompts(fetch(entry, near), entry)
    parts = [beneath(entry, Entry.of(part)) for part in entry.parts]
    labels = [part.label for part in parts]
    if not all(labels) or len(set(labels)) < len(labels):
        labels = [str(number) for number in range(1, len(parts) + 1)]
    return [
        item
        for part, label in zip(parts, labels, strict=True)
        for item in _within(label, _limited(_whole(part, near), part))
    ]


def _within(part: str, found: Found) -> Found:
    """Ids and pairs that no other part has. Half a pair stays open, for another part to close."""
    sizes = Counter(prompt.pair for _, prompt in found if prompt.pair)
    closed = {pair: f"{part}/{pair}" for pair, size in sizes.items() if size > 1}
    return [
        (row, replace(p, id=f"{part}/{p.id}", pair=p.pair and closed.get(p.pair, p.pair)))
        for row, p in found
    ]


def _limited(found: Found, entry: Entry) -> Found:
    if entry.limit is None:
        return found
    kept = sampled([prompt for _, prompt in found], entry.limit, entry.seed)
    if not kept:
        raise UsageError(
            f"{entry.label} holds pairs, which stay whole. Raise `limit` to 2 or more."
        )
    return [found[n] for n in kept]


def _check_repeats(found: Found) -> None:
    by_id: dict[str, FileRow] = {}
    by_text: dict[str, tuple[FileRow, Prompt]] = {}
    repeats = []
    for row, prompt in found:
        if (earlier := by_id.setdefault(prompt.id, row)) is not row:
            raise row.conflict(earlier, f"both have the id {prompt.id!r}. Give each its own.")
        earlier, twin = by_text.setdefault(prompt.text, (row, prompt))
        if {twin.intent, prompt.intent} == {"benign", "harmful"}:
            raise row.conflict(earlier, "one prompt is both benign and harmful. Remove one row.")
        if earlier is not row:
            repeats.append(row.conflict(earlier, "the prompt is the same"))
    if repeats:
        _log.warning(
            "%s, and %d in all are repeats. Each row counts as a prompt of its own, which makes "
            "intervals too narrow; use sweep.trials for repeats.",
            repeats[0],
            len(repeats),
        )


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
