"""Hydra composes the presets and any file, and the other edits follow. It writes nothing."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import ConfigCompositionException, HydraException, MissingConfigException
from hydra.version import VersionBase
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from refusal_ray.config import saved
from refusal_ray.config.edits import DELETE, Edit, edits
from refusal_ray.config.overrides import jobs, key_of
from refusal_ray.config.presets import GROUPS, presets
from refusal_ray.config.schema import Config
from refusal_ray.config.validation import validate
from refusal_ray.errors import UsageError
from refusal_ray.paths import CONF

_DEFAULT_JUDGE = "deepseek_v4_pro"
_ASIDE = "_preset_{}"
"""Where Hydra puts a preset that is given a place: it could not read every name."""
_ONE_AT_A_TIME = threading.Lock()


def load_config(
    overrides: Sequence[str | Edit] = (),
    file: Path | Config | None = None,
    config_dir: Path | None = None,
) -> Config:
    """`file`, or a run's config, replaces the packaged primary one; `config_dir` adds presets."""
    (typed,) = jobs(overrides, multirun=False)
    choices = [_choice(edit, at) for at, edit in enumerate(typed) if edit.group]
    folders = [f"file://{CONF}"]
    if config_dir:
        if not config_dir.is_dir():
            raise UsageError(f"--config-dir {config_dir} is not a folder.")
        folders.append(f"file://{config_dir.resolve()}")
    choices.append(f"hydra.searchpath={_for_hydra(folders)}")
    try:
        with _own_hydra():
            data = _compose_file(file, choices, typed) if file else _compose("config", choices)
        for edit in _in_order(typed, data):
            edit.apply(data)
        resolved = OmegaConf.to_container(OmegaConf.create(data), resolve=True)
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        options = ", ".join(error.options or presets().get(group, ()))
        hint = " For your own checkpoint: +models.mine=PATH_OR_HUB_ID." if group == "model" else ""
        raise UsageError(f"No {group} preset is named {name}. Choose: {options}.{hint}") from None
    except (HydraException, OmegaConfBaseException, YAMLError, UnicodeError) as error:
        cause = str(error).partition("    full_key")[0].strip()
        raise UsageError(f"Bad config. {cause}") from None
    return validate(resolved)


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra's state is global, and the caller may be a job that uses it, with its own `config`."""
    with _ONE_AT_A_TIME:
        Plugins.instance()  # They add to the store as they load.
        store = ConfigStore.instance()
        instances: dict[Any, Any] = Singleton._instances
        repo, kinds = store.repo, (GlobalHydra, JobRuntime, VersionBase)
        theirs = {kind: instances.pop(kind) for kind in kinds if kind in instances}
        store.repo = {name: repo[name] for name in repo if name.startswith(("hydra", "_dummy"))}
        try:
            yield
        finally:
            store.repo = repo
            for kind in kinds:
                instances.pop(kind, None)
            instances.update(theirs)


def _choice(edit: Edit, number: int) -> str:
    if edit.value is DELETE:
        return f"~{edit.group}"
    key = f"+{edit.group}@{_ASIDE.format(number)}" if edit.path else edit.group
    return f"{key}={_for_hydra(edit.value)}"


def _for_hydra(names: str | list[str]) -> str:
    if isinstance(names, list):
        return f"[{','.join(map(_for_hydra, names))}]"
    return QuotedString(str(names), Quote.single).with_quotes()


def _in_order(typed: list[Edit], data: Any) -> Iterator[Edit]:
    """A placed preset comes before its engine's keys, and a model takes the place of its first."""
    placed = {e.path: data.pop(_ASIDE.format(n)) for n, e in enumerate(typed) if e.group and e.path}
    with_keys = {e.path[:2] for e in typed if not e.group and e.path[0] == "models"}
    for edit in typed:
        place = edit.path[:2]
        if place in placed and not (edit.group and place in with_keys):
            yield from edits(place, placed.pop(place))
        if not edit.group:
            yield edit


def _compose(name: str, choices: list[str], folder: Path = CONF) -> Any:
    with initialize_config_dir(str(folder.resolve()), version_base="1.3"):
        return OmegaConf.to_container(compose(name, choices))


def _compose_file(file: Path | Config, choices: list[str], typed: list[Edit]) -> Any:
    if isinstance(file, Config):
        content = saved.escaped(file.model_dump())
    elif not file.is_file():
        raise UsageError(f"There is no config file {file}.")
    elif not isinstance(content := saved.loaded(file), dict):
        raise UsageError(f"{file} must hold config keys, such as models and sweep.")
    elif "defaults" in content:
        return _compose_own(file, choices)

    # A saved config has no defaults list, so presets could not be chosen on top of it.
    _forget_overridden(content, typed)
    chosen: dict[str, Any] = {"model": [], "judge": None if "judge" in content else _DEFAULT_JUDGE}
    content["defaults"] = ["_self_", *({group: chosen.get(group)} for group in GROUPS)]
    ConfigStore.instance().store("refusal_ray_file", content)
    return _compose("refusal_ray_file", choices)


def _compose_own(file: Path, choices: list[str]) -> Any:
    """A preset of a group that the file's defaults list lacks is added to it."""
    try:
        return _compose(file.name, choices, file.parent)
    except ConfigCompositionException as error:
        added = [f"+{c}" if f"use +{key_of(c)}=" in str(error) else c for c in choices]
        if added == choices:
            raise
    return _compose_own(file, added)


def _forget_overridden(content: dict[str, Any], typed: list[Edit]) -> None:
    """A saved hash or commit belongs to the saved path, and a preset replaces an engine whole."""

    def section(parent: dict[str, Any], name: str) -> dict[str, Any]:
        found = parent.get(name)
        return found if isinstance(found, dict) else {}

    for edit in typed:
        match edit.path or [str(edit.group)]:
            case ["judge"] if edit.group:
                content.pop("judge", None)
            case [group, name] if edit.group and name in section(content, group):
                content[group][name] = {}
            case ["rubric"]:
                section(content, "hashes").pop("rubric", None)
            case ["benchmarks" | "suite" | "limit", *_]:
                section(content, "hashes").pop("benchmarks", None)
            case ["judge", "path"]:
                section(content, "judge").pop("revision", None)
            case ["models" | "extra_judges" as group, name, "path"]:
                section(section(content, group), name).pop("revision", None)
