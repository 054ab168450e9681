"""The texts on which drift is measured.

A user's own may be a model's responses, so a run keeps their hash and never a copy.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

from refusal_ray.config.schema import Config
from refusal_ray.errors import UsageError
from refusal_ray.paths import DATASETS, find_file
from refusal_ray.plan.inputs import require_hash
from refusal_ray.prompts.response_table import load_exchanges
from refusal_ray.store.inputs import sha256

BUILT_IN = DATASETS / "drift.jsonl"
MOST_TEXTS = 1_000


@dataclass(frozen=True)
class Text:
    row: int
    prompt: str = field(repr=False)
    answer: str = field(repr=False)


def resolve_texts(config: Config, config_folder: Path | None) -> tuple[Config, list[Text]]:
    """Read the texts, and pin them in the config."""
    texts, digest, source = [], None, config.drift
    if source:
        if config.responses:
            raise UsageError("grade runs no model, so it cannot measure drift. Leave drift out.")
        file = BUILT_IN if source is True else find_file(source, config_folder).absolute()
        texts = _texts_in(file)
        digest = sha256(json.dumps([[text.prompt, text.answer] for text in texts]).encode())
        require_hash(file.name, digest, config.hashes.drift, "drift")
        source = source is True or str(file)
    hashes = config.hashes.model_copy(update={"drift": digest})
    return config.model_copy(update={"drift": source, "hashes": hashes}), texts


def _texts_in(file: Path) -> list[Text]:
    """Each text once, in an order that the file's own does not change."""
    texts: dict[str, Text] = {}
    for row, prompt, answer in load_exchanges(file):
        if not answer:
            raise row.error("the response is empty. Fill it in, or remove the row.")
        first = texts.setdefault(prompt, Text(row.number, prompt, answer))
        if first.answer != answer:
            raise row.error(f"row {first.row} has another response to this prompt. Keep one.")
    if len(texts) > MOST_TEXTS:
        raise UsageError(f"{file} has {len(texts):,} texts, and drift takes up to {MOST_TEXTS:,}.")
    return [texts[prompt] for prompt in sorted(texts)]
