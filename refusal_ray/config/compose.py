"""Hydra composes the presets and any file, and then the other edits are applied."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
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
from refusal_ray.config.model_words import model_edits
from refusal_ray.config.overrides import jobs, key_of
from refusal_ray.config.presets import GROUPS, presets
from refusal_ray.config.schema import Config
from refusal_ray.config.validation import validate
from refusal_ray.errors import UsageError
from refusal_ray.paths import CONF
from refusal_ray.privacy import leaves

_DEFAULT_JUDGE = "deepseek_v4_pro"
_HOLDING_KEY = "_preset_{}"
"""Where Hydra puts a preset that goes under a user's name, since it cannot read every name."""
_ONE_AT_A_TIME = threading.Lock()


def load_config(
    overrides: Sequence[str | Edit] = (),
    file: Path | Config | None = None,
    config_dir: Path | None = None,
) -> Config:
    """`file`, or a run's config, replaces the packaged primary one; `config_dir` adds presets."""
    (typed,) = jobs(overrides, multirun=False)
    choices = [_choice(edit, number) for number, edit in enumerate(typed) if edit.group]
    choices.append(_search_path(config_dir))
    try:
        with _own_hydra():
            if file or config_dir:
                data = _with_presets(file or CONF / "config.yaml", choices, typed)
            else:
                data = deepcopy(_packaged(*choices))
        for edit in [*model_edits(typed, data), *_value_edits(typed, data)]:
            edit.apply(data)
        resolved = OmegaConf.to_container(OmegaConf.create(data), resolve=True)
    except MissingConfigException as error:
        missing = error.missing_cfg_file or ""
        group, _, name = missing.partition("/") if "/" in missing else ("", "", missing)
        options = ", ".join(error.options or presets().get(group, ()))
        hint = (
            " A folder or a Hub id needs no model=, as in `run ./tuned`."
            if group == "model"
            else ""
        )
        raise UsageError(f"No {group} preset is named {name}. Choose: {options}.{hint}") from None
    except (HydraException, OmegaConfBaseException, YAMLError, UnicodeError) as error:
        cause = str(error).partition("    full_key")[0].strip()
        raise UsageError(f"Bad config. {cause}") from None
    for place, value in leaves(resolved):
        if isinstance(value, str) and value != value.encode(errors="replace").decode():
            raise UsageError(
                f"{'.'.join(place)} is not UTF-8 text. Check your terminal's encoding."
            )
    return validate(resolved)


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Set Hydra's global state aside, since the caller may be a job with a `config` of its own."""
    with _ONE_AT_A_TIME:
        Plugins.instance()  # Plugins add to the store as they load, and must not be lost.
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
    """Hydra's override for the choice of a preset."""
    if edit.value is DELETE:
        return f"~{edit.group}"
    key = f"+{edit.group}@{_HOLDING_KEY.format(number)}" if edit.path else edit.group
    return f"{key}={_quoted(edit.value)}"


def _search_path(config_dir: Path | None) -> str:
    if config_dir and not config_dir.is_dir():
        raise UsageError(f"--config-dir {config_dir} is not a folder.")
    folders = [CONF, config_dir.resolve()] if config_dir else [CONF]
    return f"hydra.searchpath={_quoted([f'file://{folder}' for folder in folders])}"


def _quoted(names: str | list[str]) -> str:
    if isinstance(names, list):
        return f"[{','.join(map(_quoted, names))}]"
    return QuotedString(str(names), Quote.single).with_quotes()


@lru_cache
def _packaged(*choices: str) -> Any:
    """Hydra is slow, and the jobs of a multirun mostly choose the same of our own presets."""
    return _compose(CONF, "config.yaml", list(choices))


def _with_presets(file: Path | Config, choices: list[str], typed: list[Edit]) -> Any:
    """The primary config with the chosen presets merged in, as plain data with nothing resolved."""
    if isinstance(file, Config):
        content = saved.escaped(file.model_dump())
    else:
        content = _read(file)
        if "defaults" in content:
            return _compose(file.parent, file.name, choices)

    # Without a defaults list, as in a saved config, no preset could be chosen on top of it.
    _forget_overridden(content, typed)
    chosen: dict[str, Any] = {"model": [], "judge": None if "judge" in content else _DEFAULT_JUDGE}
    content["defaults"] = ["_self_", *({group: chosen.get(group)} for group in GROUPS)]
    ConfigStore.instance().store("refusal_ray_file", content)
    return _compose(CONF, "refusal_ray_file", choices)


def _read(file: Path) -> Any:
    if not file.is_file():
        raise UsageError(f"There is no config file {file}.")
    content = saved.unresolved(file)
    if not isinstance(content, dict):
        raise UsageError(f"{file} must hold config keys, such as models and sweep.")
    return content


def _compose(folder: Path, name: str, choices: list[str]) -> Any:
    try:
        with initialize_config_dir(str(folder.resolve()), version_base="1.3"):
            return OmegaConf.to_container(compose(name, choices))
    except ConfigCompositionException as error:
        # Hydra asks for a + before a group that the defaults list lacks. Ours is optional.
        with_plus = [f"+{c}" if f"use +{key_of(c)}=" in str(error) else c for c in choices]
        if with_plus == choices:
            raise
    return _compose(folder, name, with_plus)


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


def _value_edits(typed: list[Edit], data: Any) -> Iterator[Edit]:
    """The edits that Hydra has not made, with each held preset taken from `data` as more of them.

    A preset comes before the keys that were typed for its engine, so that those win. A model gets
    its place among the models, and so may be the baseline, where the first of those keys stands.
    """
    held = {
        edit.path: data.pop(_HOLDING_KEY.format(number))
        for number, edit in enumerate(typed)
        if edit.group and edit.path
    }
    models_with_keys = {e.path[:2] for e in typed if not e.group and e.path[:1] == ("models",)}
    for edit in typed:
        engine = edit.path[:2]
        waits_for_a_key = edit.group and engine in models_with_keys
        if engine in held and not waits_for_a_key:
            yield from edits(engine, held.pop(engine))
        if edit.path and not edit.group:
            yield edit
