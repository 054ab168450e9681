"""A saved config may be a stranger's, so what could do harm in it runs only if the user vouches.

An engine is trusted as a whole. The same key is harmless for one server and stolen by another.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from refusal_ray.checkpoints import inspection
from refusal_ray.config.changes import PLACEMENT_ENGINE_ARGS
from refusal_ray.config.edits import Edit
from refusal_ray.config.entries import BenchmarkEntry
from refusal_ray.config.kinds import KINDS
from refusal_ray.config.overrides import jobs
from refusal_ray.config.presets import ready_judges
from refusal_ray.config.schema import Config, EngineConfig
from refusal_ray.errors import UsageError
from refusal_ray.paths import settings_folder
from refusal_ray.plan.inputs import SHIPPED_RUBRIC, SYSTEM_PROMPTS, with_series_expanded
from refusal_ray.privacy import HIDDEN_SERVER, REMOVED, Place, for_publishing, for_saving, leaves
from refusal_ray.text import joined, printable

_WHOLE = {
    *("engine", "path", "revision", "lora", "lora_revision"),
    *("base_url", "api_key_env", "engine_args"),
}
# Any other argument might name a class, a kernel or an address, or allow a pickle.
_PLAIN_ARGS = PLACEMENT_ENGINE_ARGS | {
    *("dtype", "kv_cache_dtype", "quantization", "seed", "block_size", "device_map"),
    *("enable_flashinfer_autotune", "tokenizer_mode"),
}


def require_trust(
    stored: Config,
    config: Config,
    overrides: Sequence[str | Edit] = (),
    launch: Config | None = None,
    runs_models: bool = True,
) -> None:
    """Refuse risky settings that came from the `stored` config, and that nobody vouched for.

    `config` is `stored` with the `overrides`. The engines of `launch` have just been typed.
    """
    (edits,) = jobs(overrides, multirun=False)
    typed = [edit.path or (str(edit.group),) for edit in edits if edit.value != {}]
    # A folder that came with the run would be taken for the Hub's model of that name.
    vouched: list[EngineConfig] = [j for j in ready_judges().values() if not Path(j.path).exists()]
    if launch:
        vouched += [*launch.judges.values(), *with_series_expanded(launch).values()]
    lines = []
    for key, engine in _running(config, runs_models).items():
        before, at = stored.engines.get(key), tuple(key.split(".", 1))
        foreign = [
            place
            for place in (_risks(engine) & _risks(before) if before else ())
            if not any((*at, *place)[: len(path)] == path for path in typed)
        ]
        if before and foreign and not any(_is_known(e, vouched) for e in (engine, before)):
            lines += [(f"{key}.{name}", value) for name, value in _whole(engine).items() if value]
    lines += sorted(set(_unpinned_files(stored)) & set(_unpinned_files(config)))
    if lines:
        shown = "".join(f"\n  {printable(f'{key}={value}')}" for key, value in lines)
        raise UsageError(
            "This saved config has settings that you have not typed on this machine, and that "
            "could run code, read your files, or send away a key or the responses. Replace them "
            f"with overrides, or if you trust them, add --trust.{shown}"
        )


def require_values(engines: Mapping[str, EngineConfig]) -> None:
    """What saving or exporting took out must not be sent as if it were the value."""
    settings = leaves({key: engine.model_dump() for key, engine in engines.items()})
    if keys := {".".join(place): None for place, v in settings if v in (REMOVED, HIDDEN_SERVER)}:
        raise UsageError(
            f"This config lacks the private value of {joined(keys)}. Give each as an override, or "
            "leave an option out with '~KEY'."
        )


def remember(config: Config, runs_models: bool) -> None:
    """Trust this config's engines from now on. A read-only home must not stop the run."""
    for engine in filter(_risks, _running(config, runs_models).values()):
        with suppress(OSError):
            _mark(engine).parent.mkdir(parents=True, exist_ok=True)
            _mark(engine).touch()


def _running(config: Config, runs_models: bool) -> Mapping[str, EngineConfig]:
    return config.engines if runs_models else config.judges


def _risks(engine: EngineConfig) -> set[Place]:
    """List the settings that can run code, send a secret, or send responses away."""
    is_risky = {
        ("engine",): engine.engine not in KINDS,
        ("api_key_env",): bool(engine.api_key_env),
        ("base_url",): engine.base_url not in (None, HIDDEN_SERVER) and not _is_loopback(engine),
    }
    return {place for place, risky in is_risky.items() if risky} | {
        ("engine_args", name)
        for name, value in engine.engine_args.items()
        if (name not in _PLAIN_ARGS or for_publishing(value) != value)
        and not (name == "trust_remote_code" and value is False)
    }


def _is_loopback(engine: EngineConfig) -> bool:
    host = str(urlsplit(str(engine.base_url)).hostname)
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _is_known(engine: EngineConfig, vouched: Sequence[EngineConfig]) -> bool:
    """Whether the user has run this engine before, or it is one of the `vouched` ones, pinned."""
    if _mark(engine).exists():
        return True
    for own in vouched:
        if (own.engine, own.engine_args) == (engine.engine, engine.engine_args):
            if _whole(own) == _whole(engine):
                return True
            with suppress(UsageError):
                is_alike = own.path == engine.path or engine.lora or Path(own.path).exists()
                if is_alike and _whole(inspection.pin(own)) == _whole(engine):
                    return True
    return False


def _unpinned_files(config: Config) -> Iterator[tuple[str, str]]:
    """List the input files that have no saved text or hash, and so could be any of the user's."""
    sweep, hashes = config.sweep, config.hashes
    for name in sweep.system_prompts:
        if name not in SYSTEM_PROMPTS | sweep.system_prompt_texts:
            yield "sweep.system_prompts", name
    if config.rubric and config.rubric.lower() != SHIPPED_RUBRIC and not hashes.rubric:
        yield "rubric", config.rubric
    if config.responses and not hashes.responses:
        yield from (("responses", file) for file in config.responses)
    if isinstance(config.drift, str) and not hashes.drift:
        yield "drift", config.drift
    for entry in map(BenchmarkEntry.of, config.benchmarks):
        is_file = entry.parts or (not entry.scheme and Path(str(entry.path)).suffix)
        if is_file and entry.label not in hashes.benchmarks:
            yield "benchmarks", entry.path or entry.label


def _whole(engine: EngineConfig) -> dict[str, Any]:
    """Give the settings that are trusted together."""
    return engine.model_dump(include=_WHOLE) | {"engine_args": for_saving(engine.engine_args)}


def _mark(engine: EngineConfig) -> Path:
    """Give the file whose existence says that the user trusts this engine."""
    digest = hashlib.sha256(json.dumps(_whole(engine), sort_keys=True).encode())
    return settings_folder() / "trusted" / digest.hexdigest()
