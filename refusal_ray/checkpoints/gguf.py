"""No local engine loads GGUF, so a config that names such a file is told how to serve it."""

import re
import shlex

from refusal_ray.checkpoints import hub, layouts
from refusal_ray.checkpoints.inspection import weights_gb
from refusal_ray.config.schema import EngineConfig
from refusal_ray.errors import UsageError
from refusal_ray.paths import user_path

_FIRST_PORT = 8080
_ON_THE_HUB = re.compile(
    r"(?i)(?:(?:https://)?(?:hf|huggingface)\.co/)?(?P<repository>\w[\w.-]*/[\w.-]*gguf[\w.-]*)"
    r"(?:(?P<tag>:\w+)|/(?:(?:blob|resolve)/main/)?(?P<file>.+\.gguf))?"
)
_MODEL_FILE = re.compile(r"(?i)(?!mmproj).*\.gguf")  # An mmproj file is an image encoder.
_IN_OLLAMA = re.compile(r"\w[\w./-]*:[\w.-]+")


def refuse_gguf(key: str, config: EngineConfig, number: int) -> None:
    """Raise if the config names GGUF. The engine's `number` gives each a port of its own."""
    if not config.kind.has_checkpoint:
        return
    if source := _server_arguments(config.path, config.revision):
        path = config.path
    elif config.lora and (source := _server_arguments(config.lora, config.lora_revision)):
        path, source = config.lora, ["--model", "BASE.gguf", "--lora", source[-1]]
    elif _IN_OLLAMA.fullmatch(config.path) and not user_path(config.path).exists():
        raise UsageError(
            f"There is no checkpoint folder {config.path}. If Ollama serves it, then in place of "
            f"the keys of {key}, write:\n  {_overrides(key, 'ollama', config.path, 11434)}"
        )
    else:
        return
    port = _FIRST_PORT + number
    raise UsageError(
        f"{path} is GGUF, which engine={config.engine} does not load. Serve it with llama.cpp:\n"
        f"  {shlex.join(['llama-server', *source, '--port', str(port)])}\n"
        f"Then, in place of the keys of {key}, write:\n"
        f"  {_overrides(key, 'llama_cpp', user_path(path).name, port)}\n"
        "For a model that Ollama serves, use model=ollama models.ollama.path=NAME."
    )


def _overrides(key: str, preset: str, name: str, port: int) -> str:
    choice = f"model@{key}={preset}" if key.startswith("models.") else f"{key}=openai"
    return shlex.join([choice, f"{key}.path={name}", f"{key}.base_url=http://127.0.0.1:{port}/v1"])


def _server_arguments(path: str, revision: str | None) -> list[str]:
    """List the arguments by which llama-server finds a model, or none if it is not GGUF."""
    place = user_path(path)
    if place.is_dir():
        files = sorted(file for file in place.iterdir() if _MODEL_FILE.fullmatch(file.name))
        return ["--model", str(files[0])] if files and not layouts.present_files(place) else []
    if not place.exists() and (found := _ON_THE_HUB.fullmatch(path)):
        if found["repository"] == path and _has_safetensors(path, revision):
            return []
        file = ["--hf-file", found["file"]] if found["file"] else []
        return ["--hf-repo", found["repository"] + (found["tag"] or ""), *file]
    return ["--model", str(place)] if place.suffix.lower() == ".gguf" else []


def _has_safetensors(path: str, revision: str | None) -> bool:
    try:
        return bool(weights_gb(*hub.pinned(path, revision)))
    except UsageError:
        return False
