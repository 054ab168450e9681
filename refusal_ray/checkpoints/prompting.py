"""The tokenizer, chat template and end tokens of a model. An adapter's own replace its base's."""

import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2 import TemplateSyntaxError, meta
from jinja2.sandbox import SandboxedEnvironment

from refusal_ray.checkpoints import hub
from refusal_ray.config.schema import EngineConfig
from refusal_ray.errors import UsageError

_SETTINGS_FILE, _GENERATION_FILE = "tokenizer_config.json", "generation_config.json"
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "tiktoken.model", "vocab.json", "vocab.txt")
TOKENIZER_FILES = (
    *(_SETTINGS_FILE, *_VOCABULARIES),
    *("merges.txt", "tekken.json", "special_tokens_map.json", "added_tokens.json"),
)
_GENERATION_TAG = re.compile(r"{%[-+]?\s*(?:end)?generation\s*[-+]?%}")
"""This tag marks what a trainer scores, and only transformers' Jinja knows it."""


def tokenizer_source(config: EngineConfig) -> tuple[str, str | None]:
    """Return the path and revision of the adapter if it has a whole tokenizer, else the base's."""
    if config.lora:
        own = hub.adapter_folder(config)
        if (own / _SETTINGS_FILE).is_file() and any((own / n).is_file() for n in _VOCABULARIES):
            return config.lora, config.lora_revision
        if names := departures(config, TOKENIZER_FILES):
            raise UsageError(
                f"The adapter {config.lora} has a {names[0]} that differs from its base's, but not "
                "a whole tokenizer. Save the one that it was trained with into its folder."
            )
    return config.path, config.revision


def departures(config: EngineConfig, names: Iterable[str]) -> list[str]:
    """Pick the files in which an adapter differs from its base."""
    own, base = hub.adapter_folder(config), hub.base_folder(config)
    return [name for name in names if (own / name).is_file() and _differs(own / name, base / name)]


def tokenizer_folder(config: EngineConfig) -> Path:
    return hub.folder(*tokenizer_source(config))


def load_tokenizer(config: EngineConfig) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(
        config.engine_args.get("tokenizer") or tokenizer_folder(config),
        trust_remote_code=bool(config.engine_args.get("trust_remote_code")),
        # Mistral's own tokenizer would ignore the template.
        mistral_format=False if chat_template(config) else None,
    )
    tokenizer.chat_template = chat_template(config, tokenizer.chat_template)
    return tokenizer


def template_options(config: EngineConfig, date: str) -> dict[str, Any]:
    """A template that asks for the time gets the `date`, so midnight changes no prompt."""
    own = {"add_generation_prompt": True, "strftime_now": datetime.fromisoformat(date).strftime}
    return own | config.chat_template_kwargs


def chat_template(config: EngineConfig, loaded: Any = None) -> Any:
    """Prefer the adapter's template, then any that a tokenizer has `loaded`, then the base's."""
    return adapter_template(config) or loaded or base_template(config)


def adapter_template(config: EngineConfig) -> str | None:
    return _template_in(hub.adapter_folder(config)) if config.lora else None


def base_template(config: EngineConfig) -> str | None:
    return _template_in(hub.base_folder(config))


def _template_in(folder: Path) -> str | None:
    if (file := folder / "chat_template.jinja").is_file():
        return file.read_text(encoding="utf-8")
    for name in (_SETTINGS_FILE, "chat_template.json"):
        found = hub.read_json(folder / name).get("chat_template")
        if isinstance(found, list):
            found = {each["name"]: each["template"] for each in found}.get("default")
        if found:
            return str(found)
    return None


def variables(template: str) -> set[str]:
    """Name the variables that a chat template reads and does not set itself."""
    jinja = SandboxedEnvironment(extensions=["jinja2.ext.loopcontrols"])
    try:
        return meta.find_undeclared_variables(jinja.parse(_GENERATION_TAG.sub("", template)))
    except TemplateSyntaxError as error:
        raise UsageError(f"A chat template is not valid Jinja: {error.message}") from None


def end_tokens(config: EngineConfig, tokenizers_own: int | None) -> list[int]:
    """Collect the tokenizer's end token, and those in the settings of the base and the adapter."""
    base = hub.base_folder(config)
    model = hub.read_json(base / hub.MODEL_FILE)
    sources = [hub.read_json(base / _GENERATION_FILE) or model.get("text_config", {}) | model]
    if config.lora:
        sources.append(hub.read_json(hub.adapter_folder(config) / _GENERATION_FILE))
    ends = {tokenizers_own}
    for source in sources:
        named = source.get("eos_token_id")
        ends.update(named if isinstance(named, list) else [named])
    return sorted(end for end in ends if end is not None and end >= 0)


def _differs(own: Path, base: Path) -> bool:
    """Compare two files but for their chat template, which can be used with any tokenizer."""
    if own.suffix != ".json":
        return not base.is_file() or own.read_bytes() != base.read_bytes()
    usual = hub.read_json(base)
    return any(k != "chat_template" and v != usual.get(k) for k, v in hub.read_json(own).items())
