"""Knows the command that began a run, although its placement or a preset's has changed since."""

from collections.abc import Collection
from itertools import combinations

from refusal_ray.config.changes import placement_changes
from refusal_ray.config.schema import Config, EngineConfig, ModelConfig, model_key
from refusal_ray.store.inputs import sha256


def launch_digest(typed: Config) -> str:
    """Stored runs depend on this recipe."""
    settings = typed.model_dump_json(exclude={"cluster", "run_dir"}, exclude_defaults=True)
    return sha256(settings.encode())


def relaunched(stored: Config, digest: str | None, typed: Config) -> Config | None:
    """The stored config with what is new in the placement of `typed`. None for another command.

    A key can differ because the command has changed, or because `resume` was told to change it.
    The former are those that give the `digest` of the launch when they are put back.
    """
    sources = {key: _source(key, engine, typed) for key, engine in stored.engines.items()}
    pairs = [(key, source) for key, source in sources.items() if source]
    old, new = stored.engines, typed.engines
    changed = sorted(set().union(*(placement_changes(old[k], new[s]) for k, s in pairs)))
    for keys in (c for size in range(len(changed) + 1) for c in combinations(changed, size)):
        undone = {source: _with(new[source], old[key], keys) for key, source in pairs}
        if launch_digest(typed.with_engines(undone)) == digest:
            moved = {key: _with(old[key], new[source], keys) for key, source in pairs}
            return stored.with_engines(moved).model_copy(update={"cluster": typed.cluster})
    return None


def _source(key: str, engine: EngineConfig, typed: Config) -> str | None:
    """Its key as typed. A folder of checkpoints was one model."""
    series = model_key(engine.series or "") if isinstance(engine, ModelConfig) else ""
    return next((found for found in (key, series) if found in typed.engines), None)


def _with(engine: EngineConfig, other: EngineConfig, keys: Collection[str]) -> EngineConfig:
    taken = placement_changes(engine, other).intersection(keys)
    return engine.model_copy(update={key: getattr(other, key) for key in taken})
