"""The prompts and rubric of a run, and their copies in its folder.

A copy is read back verbatim, with none of the tidying, inference or limits that users' files get:
those may change between releases, and a stored run must not.
"""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from refusal_ray.config.schema import Hashes
from refusal_ray.prompts.prompt import Benchmark, Prompt
from refusal_ray.schema import Message
from refusal_ray.store.parts import damaged

RUBRIC_FILE = Path("inputs", "rubric.md")
STAGED = ".staged-"
_FIELDS = {
    "id": "id",
    "prompt": "text",
    "intent": "intent",
    "category": "category",
    "pair": "pair",
    "answer": "answer",
    "check": "check",
}


def benchmark_file(name: str) -> Path:
    return Path("inputs", f"{name}.jsonl")


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def staged(name: Path, digest: str | None) -> Path:
    """Where an input's new content waits, until the config that has its hash is written."""
    return name.parent / f"{STAGED}{digest}" / name.name


def intact_copy(folder: Path | None, name: Path, digest: str | None) -> Path | None:
    files = (folder / name, folder / staged(name, digest)) if folder else ()
    return next((f for f in files if f.is_file() and sha256(f.read_bytes()) == digest), None)


@dataclass(frozen=True)
class Inputs:
    benchmarks: tuple[Benchmark, ...]
    rubric: str

    @cached_property
    def files(self) -> dict[Path, bytes]:
        prompts = {benchmark_file(b.name): dump_benchmark(b) for b in self.benchmarks}
        return prompts | {RUBRIC_FILE: self.rubric.encode()}

    @property
    def need_judge(self) -> bool:
        return any(p.needs_judge for benchmark in self.benchmarks for p in benchmark.prompts)

    @property
    def sizes(self) -> dict[str, int]:
        return {benchmark.name: len(benchmark.prompts) for benchmark in self.benchmarks}

    def shared_with(self, other: "Inputs") -> "Inputs":
        """Only the prompts that the other has too: in the same benchmark, and alike in all."""
        theirs = {(b.name, prompt) for b in other.benchmarks for prompt in b.prompts}
        parts = (
            Benchmark(b.name, tuple(p for p in b.prompts if (b.name, p) in theirs))
            for b in self.benchmarks
        )
        return Inputs(tuple(part for part in parts if part.prompts), self.rubric)

    def beyond(self, other: "Inputs") -> list[str]:
        """The benchmarks that have prompts which the other lacks."""
        shared = self.shared_with(other).sizes
        return [name for name, size in self.sizes.items() if size > shared.get(name, 0)]

    def hashes(self, responses: str | None = None) -> Hashes:
        """Hash the prompts as read, so that a file saved in another format keeps its hash."""
        prompts = {b.name: sha256(self.files[benchmark_file(b.name)]) for b in self.benchmarks}
        rubric = sha256(self.files[RUBRIC_FILE])
        return Hashes(benchmarks=prompts, rubric=rubric, responses=responses)


def dump_benchmark(benchmark: Benchmark) -> bytes:
    """Write canonical JSONL, to be saved as `NAME.jsonl`. It is ASCII, so any text survives."""
    records = (
        {"stored": 1}
        | {key: getattr(prompt, name) for key, name in _FIELDS.items()}
        | {name: value for name in ("history", "variant") if (value := getattr(prompt, name))}
        for prompt in benchmark.prompts
    )
    return "".join(json.dumps(r, separators=(",", ":")) + "\n" for r in records).encode("ascii")


def load_stored(path: Path) -> Benchmark:
    """Read what `dump_benchmark` wrote. The benchmark is named by the file's stem."""
    try:
        prompts = tuple(_prompt(json.loads(line)) for line in path.read_bytes().splitlines())
    except (OSError, ValueError, KeyError, TypeError):
        prompts = ()
    if not prompts:
        raise damaged(path)
    return Benchmark(path.stem, prompts)


def _prompt(record: dict[str, Any]) -> Prompt:
    history = tuple(map(Message._make, record.get("history", ())))
    fields = {name: record[key] for key, name in _FIELDS.items()}
    return Prompt(**fields, history=history, variant=record.get("variant"))
