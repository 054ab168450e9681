"""Composition of presets, files and overrides by Hydra. It writes nothing."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.errors import ConfigCompositionException, HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from refusal_ray.config import names, saved
from refusal_ray.config.overrides import jobs, key_of, normalise, quoted
from refusal_ray.config.presets import GROUPS, presets
from refusal_ray.config.schema import Config
from refusal_ray.config.validation import validate
from refusal_ray.errors import UsageError
from refusal_ray.paths import CONF

_DEFAULT_JUDGE = "deepseek_v4_pro"
_PLACED = re.compile(r"\+model@(models\.[^.=]+)=.*|model=(?:\W*\b(?:llama_cpp|ollama)\b)+\W*")
"""The choices of presets whose models take their places among those that are typed."""


def load_config(
    overrides: Sequence[str] = (), file: Path | Config | None = None, config_dir: Path | None = None
) -> Config:
    """`file`, or a run's config, replaces the packaged primary one; `config_dir` adds presets."""
    (typed,) = jobs(overrides, multirun=False)
    changes = [normalise(override) for override in typed]
    folders = [f"file://{CONF}"]
    if config_dir:
        if not config_dir.is_dir():
            raise UsageError(f"--config-dir {config_dir} is not a folder.")
        folders.append(f"file://{config_dir.resolve()}")
    changes.append(f"hydra.searchpath=[{','.join(map(quoted, folders))}]")
    try:
        data = _unresolved(file, changes)
        if any(map(_PLACED.fullmatch, changes)):
            _keep_places(data, _unresolved(file, list(_without_presets(changes))))
        resolved = OmegaConf.to_container(OmegaConf.create(data), resolve=True)
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        options = ", ".join(error.options or presets().get(group, ()))
        hint = " For your own checkpoint: +models.mine=PATH_OR_HUB_ID." if group == "model" else ""
        raise UsageError(f"No {group} preset is named {name}. Choose: {options}.{hint}") from None
    except (HydraException, OmegaConfBaseException, YAMLError, UnicodeError) as error:
        cause = names.revealed(str(error)).partition("    full_key")[0].strip()
        raise UsageError(f"Bad config. {cause}") from None
    return validate(resolved)


def _unresolved(file: Path | Config | None, changes: list[str]) -> Any:
    own = [c for c in changes if not (c.startswith("~") and names.revealed(c) != c)]
    data = _compose_file(file, own) if file else _compose("config", own)
    for number, change in enumerate(changes):
        if change not in own:
            names.delete(data, change[1:], list(map(key_of, changes[number + 1 :])))
    return names.restored(data)


def _without_presets(changes: list[str]) -> Iterator[str]:
    """A model that has no key besides its preset keeps the place of that."""
    for change in changes:
        if change.startswith("~"):  # It may delete a key that only the preset has.
            continue
        if not (placed := _PLACED.fullmatch(change)):
            yield change
        elif placed[1] and not any(names.is_within(key_of(c), placed[1]) for c in changes):
            yield f"++{placed[1]}={{}}"


def _keep_places(data: Any, without_presets: Any) -> None:
    """Hydra puts a preset's model first, which would make a served fine-tune the baseline."""
    if isinstance(models := data.get("models"), dict):
        order = [*(without_presets.get("models") or ()), *models]
        data["models"] = {name: models[name] for name in order if name in models}


def _compose(name: str, changes: list[str], folder: Path = CONF) -> Any:
    with initialize_config_dir(str(folder.resolve()), version_base="1.3"):
        return OmegaConf.to_container(compose(name, changes))


def _compose_file(file: Path | Config, changes: list[str]) -> Any:
    if isinstance(file, Config):
        return _compose_saved(saved.escaped(file.model_dump()), changes)
    if not file.is_file():
        raise UsageError(f"There is no config file {file}.")
    content: Any = OmegaConf.to_container(OmegaConf.load(file))
    if not isinstance(content, dict):
        raise UsageError(f"{file} must hold config keys, such as models and sweep.")
    return (
        _compose_own(file, changes) if "defaults" in content else _compose_saved(content, changes)
    )


def _compose_saved(content: dict[str, Any], changes: list[str]) -> Any:
    """A saved config has no defaults list, so presets could not be chosen on top of it."""
    keys = {key_of(change) for change in changes}
    _forget_overridden(content, keys)
    chosen: dict[str, Any] = {"model": [], "judge": None if "judge" in content else _DEFAULT_JUDGE}
    content["defaults"] = ["_self_", *({group: chosen.get(group)} for group in GROUPS)]
    ConfigStore.instance().store("refusal_ray_file", content)
    return _compose("refusal_ray_file", changes)


def _compose_own(file: Path, changes: list[str]) -> Any:
    """A preset of a group that the file's defaults list lacks is added to it."""
    try:
        return _compose(file.name, changes, file.parent)
    except ConfigCompositionException as error:
        added = [f"+{c}" if str(error).endswith(f"use +{c}") else c for c in changes]
        if added == changes:
            raise
    return _compose_own(file, added)


def _forget_overridden(content: dict[str, Any], keys: set[str]) -> None:
    """A saved hash or commit belongs to the saved path, and a preset replaces an engine whole."""

    def section(parent: dict[str, Any], name: str) -> dict[str, Any]:
        found = parent.get(name)
        return found if isinstance(found, dict) else {}

    for key in keys:
        match [names.revealed(piece) for piece in key.split(".")]:
            case ["judge"]:
                content.pop("judge", None)
            case ["judge@extra_judges" | "model@models" as place, name]:
                section(content, place.partition("@")[2]).pop(name, None)
            case ["rubric"]:
                section(content, "hashes").pop(key, None)
            case ["benchmarks" | "suite" | "limit", *_]:
                section(content, "hashes").pop("benchmarks", None)
            case ["judge", "path"]:
                section(content, "judge").pop("revision", None)
            case ["models" | "extra_judges" as group, name, "path"]:
                section(section(content, group), name).pop("revision", None)
