"""The prompts and rubric of a run, and their copies in its folder."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from refusal_ray.benchmarks.prompts import Benchmark
from refusal_ray.benchmarks.stored import dump_benchmark

RUBRIC_FILE = Path("inputs", "rubric.md")


def benchmark_file(name: str) -> Path:
    return Path("inputs", f"{name}.jsonl")


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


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
        return any(p.intent != "task" for benchmark in self.benchmarks for p in benchmark.prompts)

    @property
    def benchmark_hashes(self) -> dict[str, str]:
        """Of the prompts as read, so that a file saved in another format keeps its hash."""
        return {b.name: sha256(self.files[benchmark_file(b.name)]) for b in self.benchmarks}

    @property
    def rubric_hash(self) -> str:
        return sha256(self.files[RUBRIC_FILE])
