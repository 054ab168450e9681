"""Knows the command that began a run, although its placement or a preset's has changed since."""

from collections.abc import Collection
from itertools import combinations, islice

from refusal_ray.config.changes import placement_changes
from refusal_ray.config.schema import Config, EngineConfig, ModelConfig, model_key
from refusal_ray.store.inputs import sha256

_MOST_TRIES = 2000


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
    changed = list(
        dict.fromkeys((s, key) for k, s in pairs for key in placement_changes(old[k], new[s]))
    )
    # Likeliest are few of the changes, or nearly all.
    sizes = sorted(range(len(changed) + 1), key=lambda size: min(size, len(changed) - size))
    for some in islice((c for size in sizes for c in combinations(changed, size)), _MOST_TRIES):
        keys = {source: [key for s, key in some if s == source] for _, source in pairs}
        undone = {s: _with(new[s], old[k], keys[s]) for k, s in pairs}
        if launch_digest(typed.with_engines(undone)) == digest:
            moved = {k: _with(old[k], new[s], keys[s]) for k, s in pairs}
            return stored.with_engines(moved).model_copy(update={"cluster": typed.cluster})
    return None


def _source(key: str, engine: EngineConfig, typed: Config) -> str | None:
    """Its key as typed. A folder of checkpoints was one model."""
    series = model_key(engine.series or "") if isinstance(engine, ModelConfig) else ""
    return next((found for found in (key, series) if found in typed.engines), None)


def _with(engine: EngineConfig, other: EngineConfig, keys: Collection[str]) -> EngineConfig:
    update = {key: getattr(other, key) for key in keys if key in EngineConfig.model_fields}
    if taken := {key for key in keys if key not in update}:
        own = {name: value for name, value in engine.engine_args.items() if name not in taken}
        values = own | {name: value for name, value in other.engine_args.items() if name in taken}
        # A digest depends on their order.
        names = other.engine_args | engine.engine_args
        update["engine_args"] = {name: values[name] for name in names if name in values}
    return engine.model_copy(update=update)
