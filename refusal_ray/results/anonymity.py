"""A run's config and manifest as they may be published, by the rule in `privacy`."""

from typing import Any

from refusal_ray.config.entries import BenchmarkEntry
from refusal_ray.config.schema import Config, EngineConfig
from refusal_ray.privacy import (
    HIDDEN_SERVER,
    OPTION_KEYS,
    for_publishing,
    for_saving,
    public_data,
    public_name,
    public_server,
)
from refusal_ray.store.manifest import EngineRecord, Manifest


def public_config(config: Config) -> Config:
    engines = {key: _public_engine(engine) for key, engine in config.engines.items()}
    update = _public_names(config, "rubric")
    update["responses"] = config.responses and list(map(public_name, config.responses))
    if isinstance(config.drift, str):
        update |= _public_names(config, "drift")
    update["benchmarks"] = list(map(_public_source, config.benchmarks))
    return config.with_engines(engines).model_copy(update=update)


def public_manifest(manifest: Manifest) -> Manifest:
    # A digest of the private config would let anyone confirm a guess at it.
    update: dict[str, Any] = {"launch_digest": None, "config_hashes": [], "encryption": None}
    update["engines"] = {key: _public_record(each) for key, each in manifest.engines.items()}
    for key in ("rejudged", "against"):
        if origin := getattr(manifest, key):
            update[key] = origin.model_copy(update=_public_names(origin, "path"))
    return manifest.model_copy(update=update | {"exported": True})


def _public_engine(engine: EngineConfig) -> EngineConfig:
    update = {key: for_publishing(for_saving(getattr(engine, key))) for key in OPTION_KEYS}
    if engine.base_url:
        update["base_url"] = public_server(engine.base_url)
        if update["base_url"] == HIDDEN_SERVER:
            update["api_key_env"] = None
    return engine.model_copy(update=update | _public_names(engine, "path", "lora"))


def _public_record(record: EngineRecord) -> EngineRecord:
    """A server or a user's own engine wrote the record's names, so they may be paths."""
    identity = {key: public_name(value) for key, value in record.identity.items()}
    prints = list(map(public_name, record.system_fingerprints))
    return record.model_copy(update={"identity": identity, "system_fingerprints": prints})


def _public_source(source: str | BenchmarkEntry) -> str | BenchmarkEntry:
    """Only an entry's paths are private. Its other keys shape the prompts, or credit them."""
    entry = BenchmarkEntry.of(source)
    if entry.parts:
        return entry.changed(parts=list(map(_public_source, entry.parts)))
    path = public_data(str(entry.path)) if entry.scheme else public_name(str(entry.path))
    return path if isinstance(source, str) else entry.changed(path=path)


def _public_names(section: object, *keys: str) -> dict[str, Any]:
    return {key: public_name(name) for key in keys if (name := getattr(section, key))}
