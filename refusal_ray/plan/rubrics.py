"""The rubrics that ship. A released one never changes, since runs compare by its hash."""

from refusal_ray.paths import DATASETS
from refusal_ray.store.inputs import sha256

DEFAULT = "v1"
_FILES = {DEFAULT: "rubric.md", "v2": "rubric_v2.md"}
_SHORTEST_HASH = 12
"""As a report shows it."""

NAMES = tuple(_FILES)


def shipped(name_or_hash: str | None) -> str | None:
    wanted = (name_or_hash or "").lower()
    for name, file in _FILES.items():
        text = (DATASETS / file).read_text(encoding="utf-8").strip()
        is_hash = len(wanted) >= _SHORTEST_HASH and sha256(text.encode()).startswith(wanted)
        if is_hash or wanted == name:
            return text
    return None
