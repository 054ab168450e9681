"""The form in which a run folder keeps its prompts.

It is read back verbatim, with none of the tidying, inference or limits that users' files get:
those may change between releases, and a stored run must not.
"""

import json
from pathlib import Path

from refusal_ray.benchmarks.prompts import Benchmark, Prompt
from refusal_ray.errors import UsageError

_FIELDS = {
    "id": "id",
    "prompt": "text",
    "intent": "intent",
    "category": "category",
    "pair": "pair",
    "answer": "answer",
    "check": "check",
}


def dump_benchmark(benchmark: Benchmark) -> bytes:
    """Canonical JSONL, to be saved as `NAME.jsonl`. It is ASCII, so any text survives."""
    records = (
        {"stored": 1} | {key: getattr(prompt, name) for key, name in _FIELDS.items()}
        for prompt in benchmark.prompts
    )
    return "".join(json.dumps(r, separators=(",", ":")) + "\n" for r in records).encode("ascii")


def load_stored(path: str | Path) -> Benchmark:
    """Read what `dump_benchmark` wrote. The benchmark is named by the file's stem."""
    path = Path(path)
    try:
        records = [json.loads(line) for line in path.read_bytes().splitlines()]
        prompts = tuple(Prompt(**{name: r[key] for key, name in _FIELDS.items()}) for r in records)
    except (OSError, ValueError, KeyError, TypeError):
        prompts = ()
    if not prompts:
        raise UsageError(
            f"The stored prompts in {path} are missing or damaged. "
            "Restore the file, or start a new run."
        )
    return Benchmark(path.stem, prompts)
