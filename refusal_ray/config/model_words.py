"""The short form, `run BASE TUNED`: a word that is no override is a model."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from refusal_ray.config.edits import DELETE, Edit, edits
from refusal_ray.config.presets import GROUPS
from refusal_ray.config.saved import escaped
from refusal_ray.config.schema import Config
from refusal_ray.errors import UsageError
from refusal_ray.paths import user_path
from refusal_ray.privacy import looks_secret

Word = str | os.PathLike[str] | Edit

_TOP_KEYS = {*Config.model_fields, *GROUPS}
_KEY = re.compile(r"[+~]*(?P<top>[^/.@=~]+)([.@=].*)?", re.DOTALL)
_PATH_OR_HUB_ID = re.compile(r"[^@#]*/[^@#]*|[~.]*/.*|.*\.gguf")
_SNAPSHOT = re.compile(r".*\bmodels--(?P<id>[^/]+)/snapshots/(?P<commit>\w+)")


class _Model(NamedTuple):
    keys: dict[str, str]
    names: list[str]
    """What it could be called, best first. Names are published, so none holds a host."""


def with_models(words: Sequence[Word]) -> list[str | Edit]:
    """Make each model an edit with no path, since its name depends on the other models."""
    numbers = itertools.count(1)
    return [
        word
        if isinstance(word, Edit) or (isinstance(word, str) and _is_override(word))
        else Edit((), _model(os.fspath(word), next(numbers)))
        for word in words
    ]


def model_edits(typed: Sequence[Edit], data: dict[str, Any]) -> Iterator[Edit]:
    """Name those models, and choose the baseline. Every typed key is to be applied after these.

    `data` holds the models of the presets and of any config file.
    """
    given = {n: edit.value for n, edit in enumerate(typed) if isinstance(edit.value, _Model)}
    if not given:
        return
    preset = list(data["models"]) if isinstance(data.get("models"), dict) else []
    spelled_out = {n: edit.path[1] for n, edit in enumerate(typed) if _adds_model(edit)}
    names = _names(given, taken={*preset, *spelled_out.values()})
    in_order = [name for _, name in sorted((spelled_out | names).items())]
    _require_known(typed, [*preset, *in_order])
    yield from (Edit(("models", name), {}) for name in in_order)
    for number, model in given.items():
        yield from edits(("models", names[number]), escaped(model.keys))
    if preset and _place_of_presets(typed) < min(given):
        yield Edit(("baseline",), data.get("baseline") or escaped(preset[0]))
    else:
        yield Edit(("baseline",), escaped(in_order[0]))


def _is_override(word: str) -> bool:
    """A folder such as lr=1e-4 is a model, unless it begins with one of our keys."""
    key = _KEY.fullmatch(word)
    if not key or not ("=" in word or word.startswith("~")):
        return False
    return key["top"] in _TOP_KEYS or not _is_folder(word)


def _is_folder(word: str) -> bool:
    return bool(word) and os.path.isdir(user_path(word))  # noqa: PTH112 (Path.is_dir can raise.)


def _model(word: str, number: int) -> _Model:
    """No message repeats the word, which may be an API key."""
    if word.lower().startswith(("http://", "https://")):
        return _served(word, number)
    if _is_folder(word) or (_PATH_OR_HUB_ID.fullmatch(word) and not looks_secret(word)):
        engine = "vllm" if find_spec("vllm") else "transformers"
        return _Model({"engine": engine, "path": word}, _names_of_path(word))
    if (key := _KEY.fullmatch(word)) and key["top"] in _TOP_KEYS and not looks_secret(word):
        raise UsageError(f"{word} takes its value after an equals sign, with no space: {word}=...")
    raise UsageError(
        f"A word with no = is a model, but model {number} is no folder here, no Hub id such as "
        "ORG/NAME, and no server's http://HOST/v1#NAME. An override has the form KEY=VALUE."
    )


def _served(word: str, number: int) -> _Model:
    url, _, name = word.partition("#")
    if re.match(r"\w+://[^/]*@", word) or "@" in url or "?" in url or "#" in name:
        raise UsageError(
            f"The address of model {number} must hold no password and no query, since it is saved. "
            "Put the key in a variable, and add models.NAME.api_key_env=VARIABLE."
        )
    if looks_secret(name):
        raise UsageError(
            f"The name of model {number} looks like an API key, and names are published. If it is "
            "none, give it as +models.NAME.path, with engine=openai and base_url."
        )
    with suppress(ValueError):
        port = urlsplit(url).port
        if name.strip("/"):
            names = _endings(PurePath(name).parts)
            names += [f"{names[0]}@{port}"] if port else []
            return _Model({"engine": "openai", "path": name, "base_url": url}, names)
    raise UsageError(
        f"Model {number} is an address, so it takes the form http://127.0.0.1:8000/v1#NAME, with "
        "the name that the server knows. A model on the Hub is just ORG/NAME."
    )


def _names_of_path(word: str) -> list[str]:
    path = PurePath(os.path.normpath(word))
    whole = os.path.abspath(user_path(word))  # noqa: PTH100 (Path.resolve would follow links.)
    if snapshot := _SNAPSHOT.fullmatch(whole):
        names = _endings(snapshot["id"].split("--"))
        return [*names, f"{names[0]}@{snapshot['commit'][:7]}"]
    return _endings([PurePath(whole).name] if path.name in ("", "..", "~") else path.parts)


def _endings(parts: Sequence[str]) -> list[str]:
    """The last part, then the last two, and so on. A name with = could not stand in a key."""
    parts = [part.replace("=", "_") for part in parts if part not in ("", "/", "..", "~")]
    return ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)] or ["model"]


def _names(models: dict[int, _Model], taken: set[str]) -> dict[int, str]:
    """Give each model the first name that no other could have, or else its best with a number."""
    chosen: dict[int, str] = {}
    for place, model in models.items():
        others = {name for m in models.values() if m.names != model.names for name in m.names}
        own = (name for name in model.names if name not in others | taken)
        best = next(own, model.names[0])
        numbered = itertools.chain([best], (f"{best}_{n}" for n in itertools.count(2)))
        chosen[place] = next(name for name in numbered if name not in {*taken, *chosen.values()})
    return chosen


def _adds_model(edit: Edit) -> bool:
    match edit.path:
        case ("models", _):
            return bool(edit.group)
        case ("models", _, "path"):
            return edit.value is not DELETE
    return False


def _require_known(typed: Sequence[Edit], names: Sequence[str]) -> None:
    for edit in typed:
        match edit.path:
            case ("models", name, *_) if name not in names:
                raise UsageError(f"No model is named {name}. The models are {', '.join(names)}.")


def _place_of_presets(typed: Sequence[Edit]) -> int:
    """Where the presets' models were typed. Those of a config file stand before all words."""
    places = {edit.group: n for n, edit in enumerate(typed) if not edit.path}
    return places.get("model", places.get("experiment", -1))
