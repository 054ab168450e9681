"""The benchmarks of a config: their prompts, and their entries as a run folder keeps them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refusal_ray.config.entries import BenchmarkEntry
from refusal_ray.config.schema import Config
from refusal_ray.errors import UsageError
from refusal_ray.prompts.fetch import pinned
from refusal_ray.prompts.loading import load_benchmark
from refusal_ray.prompts.prompt import Benchmark
from refusal_ray.prompts.sets import expanded
from refusal_ray.store.inputs import benchmark_file, intact_copy, load_stored, sha256

_JUDGED_BUILT_IN = ("refusal_boundary", "over_refusal")


@dataclass(frozen=True)
class Resolved:
    benchmark: Benchmark
    source: str | BenchmarkEntry
    """Its entry, with pins and credit. One that is only a path stays text."""
    digest: str | None


def resolve_benchmarks(config: Config, config_folder: Path | None) -> list[Resolved]:
    entries = [expanded(source) for source in config.benchmarks]
    names = [entry.label for entry in entries]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UsageError(
            f"Two benchmarks have one name, {twice[0]}, which comes from a set or a file's stem. "
            "Give one its own, as in {name: other, path: ...}."
        )
    return [_resolved(entry, config, config_folder) for entry in entries]


def is_judged_download(config: Config) -> bool:
    """Whether some benchmark is remote, and the entries alone show that the run needs a judge."""
    entries = [part for source in config.benchmarks for part in _with_parts(expanded(source))]
    is_judged = any(e.intent or e.columns.intent or e.path in _JUDGED_BUILT_IN for e in entries)
    return is_judged and any(entry.scheme for entry in entries)


def _with_parts(entry: BenchmarkEntry) -> Iterator[BenchmarkEntry]:
    yield entry
    for part in entry.parts:
        yield from _with_parts(BenchmarkEntry.of(part))


def _resolved(entry: BenchmarkEntry, config: Config, config_folder: Path | None) -> Resolved:
    """Load one benchmark, from a run's own copy if that is still what the entry describes."""
    name, hashes, limit = entry.label, config.hashes, entry.limit or config.limit
    copy = intact_copy(config_folder, benchmark_file(name), hashes.benchmarks.get(name))
    # After an edit of the saved entry or limit, the copy is no longer what they describe.
    if copy and _digest(entry, limit) == hashes.entries.get(name):
        benchmark = load_stored(copy)
    else:
        entry = pinned(entry)
        benchmark = load_benchmark(entry.changed(limit=limit), config_folder)
        entry = entry.changed(sampled_from=benchmark.sampled_from)
    is_plain = entry.model_dump().keys() == {"path"}
    return Resolved(benchmark, str(entry.path) if is_plain else entry, _digest(entry, limit))


def _digest(entry: BenchmarkEntry, limit: int | None) -> str | None:
    """Hash the keys that shape the prompts. An entry that is only a name or a path has no hash."""
    keys = _shaping(entry.changed(limit=limit))
    return sha256(json.dumps(keys, sort_keys=True).encode()) if keys.keys() - {"path"} else None


def _shaping(entry: BenchmarkEntry) -> dict[str, Any]:
    """Give an entry's keys without its folders and hosts, which an export hides."""
    keys = entry.model_dump(exclude={"credit", "sampled_from"})
    if entry.parts:
        return keys | {"parts": [_shaping(BenchmarkEntry.of(part)) for part in entry.parts]}
    return keys | {"path": entry.path if entry.scheme == "hf" else entry.file_name}
