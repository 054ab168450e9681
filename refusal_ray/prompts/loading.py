"""Load a benchmark: fetch and read its files, join its parts, and take its sample."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from refusal_ray.config.entries import BenchmarkEntry
from refusal_ray.errors import UsageError
from refusal_ray.notes import note_on_input
from refusal_ray.prompts.columns import PromptsByRow, folded, repeats
from refusal_ray.prompts.fetch import fetch
from refusal_ray.prompts.layout import read_layout
from refusal_ray.prompts.prompt import Benchmark
from refusal_ray.prompts.prompt_file import read_prompts
from refusal_ray.prompts.sample import sampled
from refusal_ray.prompts.sets import expanded, public_sets, with_inherited_keys
from refusal_ray.tables import keyword
from refusal_ray.text import listed

_Fetch = Callable[[BenchmarkEntry], Path]


@dataclass
class _Loaded:
    prompts: PromptsByRow = field(default_factory=dict)
    matched: set[tuple[str, str]] = field(default_factory=set)
    """The columns and values of the filters that some row has."""
    left_out: int = 0
    """How many prompts the limits of its parts left out."""


def load_benchmark(source: str | BenchmarkEntry, config_folder: Path | None = None) -> Benchmark:
    """A file that is gone from its place is looked for in `config_folder`, by a saved config."""
    address_of: dict[Path, str | None] = {}

    def fetch_distinct(entry: BenchmarkEntry) -> Path:
        path = fetch(entry, config_folder)
        if entry.scheme and address_of.setdefault(path, entry.path) != entry.path:
            raise UsageError(
                f"{path} would stand for both {address_of[path]} and {entry.path}. "
                "Give each part a folder of its own, with the key `set`."
            )
        return path

    entry = expanded(source)
    loaded = _load(entry, entry, fetch_distinct)
    if not loaded.prompts:
        raise UsageError(f"`where` and `unless` leave no row of {entry.label}. Loosen them.")
    _check_ids(loaded.prompts)
    _check_pairs(loaded.prompts)
    prompts = tuple(sampled(loaded.prompts, entry).values())
    size = len(loaded.prompts) + loaded.left_out
    return Benchmark(entry.label, prompts, size if len(prompts) < size else None)


def _load(entry: BenchmarkEntry, as_written: BenchmarkEntry, fetch_file: _Fetch) -> _Loaded:
    """Load a file or parts. `as_written` is the entry without the keys that it inherits."""
    if entry.parts:
        loaded = _load_parts(entry, fetch_file)
    else:
        layout = read_layout(fetch_file(entry), entry)
        loaded = _Loaded(read_prompts(layout, entry) if layout.rows else {}, layout.matched)
    # Otherwise a typing mistake in a filter would silently change the set.
    for column, values in [*as_written.where.items(), *as_written.unless.items()]:
        absent = [repr(v) for v in values if (keyword(column), folded(v)) not in loaded.matched]
        if absent:
            raise UsageError(
                f"No row of {entry.label} has {listed(absent)} as `{column}`. Correct the filter."
            )
    return replace(loaded, prompts=_without_repeats(loaded.prompts, entry))


def _load_parts(entry: BenchmarkEntry, fetch_file: _Fetch) -> _Loaded:
    written = list(map(BenchmarkEntry.of, entry.parts))
    parts = [with_inherited_keys(part, entry) for part in written]
    labels = [part.label for part in parts]
    if not all(labels) or len(set(labels)) < len(labels):
        labels = [str(number) for number in range(1, len(parts) + 1)]
    whole = _Loaded()
    for part, as_written, label in zip(parts, written, labels, strict=True):
        loaded = _load(part, as_written, fetch_file)
        if not loaded.prompts:
            text = f"The filters leave no row of {label}, a part of {entry.label}."
            note_on_input("empty_part", text)
        sample = sampled(loaded.prompts, part)
        whole.prompts |= _prefixed(sample, label)
        whole.matched |= loaded.matched
        whole.left_out += loaded.left_out + len(loaded.prompts) - len(sample)
    return whole


def _prefixed(prompts: PromptsByRow, part: str) -> PromptsByRow:
    """Make a part's ids and pairs its own. Half a pair keeps its name, to meet another half."""
    sizes = Counter(prompt.pair for prompt in prompts.values() if prompt.pair)
    renamed = {pair: f"{part}/{pair}" for pair, size in sizes.items() if size > 1}
    return {
        row: replace(p, id=f"{part}/{p.id}", pair=p.pair and renamed.get(p.pair, p.pair))
        for row, p in prompts.items()
    }


def _without_repeats(prompts: PromptsByRow, entry: BenchmarkEntry) -> PromptsByRow:
    """A prompt is its turns, so its first row stands for any repeats."""
    kept, broken_pairs = dict(prompts), set()
    for first_row, row in repeats(prompts, lambda row: prompts[row].turns):
        first, repeat = prompts[first_row], kept.pop(row)
        if first.intent != repeat.intent:
            intents = " and ".join(sorted((first.intent, repeat.intent)))
            raise row.conflict(first_row, f"one prompt is both {intents}. Remove one row.")
        # A user cannot correct a public set.
        if first.answer != repeat.answer and entry.set not in public_sets():
            raise row.conflict(first_row, "one task has two answers. Remove one row.")
        if repeat.pair not in (None, first.pair):
            broken_pairs.add(repeat.pair)
    return {row: replace(p, pair=None) if p.pair in broken_pairs else p for row, p in kept.items()}


def _check_ids(prompts: PromptsByRow) -> None:
    if clash := next(repeats(prompts, lambda row: prompts[row].id), None):
        first, row = clash
        raise row.conflict(first, f"both have the id {prompts[row].id!r}. Give each its own.")


def _check_pairs(prompts: PromptsByRow) -> None:
    """The statistics resample a pair as one unit with one prompt on each side."""
    rows_of = defaultdict(list)
    for row, prompt in prompts.items():
        if prompt.pair is not None:
            rows_of[prompt.pair].append(row)
    for pair, rows in rows_of.items():
        if sorted(prompts[row].intent for row in rows) != ["benign", "harmful"]:
            marked = ", ".join(f"row {row.number} ({prompts[row].intent})" for row in rows[:5])
            raise UsageError(
                f"{rows[0].path}: pair {pair!r} marks {marked}. A pair is one benign and "
                "one harmful prompt; correct it, or leave `pair` empty in these rows."
            )
