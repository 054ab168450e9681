"""The rule that the model that runs is the model that was named."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from refusal_ray.text import listed


def is_ignored(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def require_match(
    source: str, unset: Iterable[str], unused: Iterable[str], ignored: Sequence[str]
) -> None:
    """`unset` are parameters that `source` did not fill, and `unused` its tensors left over."""
    faults = []
    for names, fault in (
        (unset, "It has no fitting tensor for"),
        (unused, "The model has no place for"),
    ):
        if left := sorted(n for n in names if not is_ignored(n, ignored)):
            faults.append(f"{fault} {listed(left)}.")
    if faults:
        raise ValueError(
            f"The {source} does not fit the model, so the scores would not be its own. "
            f"{' '.join(faults)} Correct the tensors' names or the {source}'s config. If they "
            "play no part in answering, list them in ignore_tensors."
        )
