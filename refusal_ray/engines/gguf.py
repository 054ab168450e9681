"""No local engine loads GGUF, so a config that names such a file is told how to serve it."""

import re
import shlex

from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.checkpoints import weights_gb
from refusal_ray.engines.identity import weight_files
from refusal_ray.errors import UsageError
from refusal_ray.paths import user_path


def refuse_gguf(key: str, config: EngineConfig) -> None:
    if not config.kind.has_checkpoint:
        return
    if source := _source(config.path, config.revision):
        path = config.path
    elif config.lora and (source := _source(config.lora, config.lora_revision)):
        path, source = config.lora, ["--model", "BASE.gguf", "--lora", source[1]]
    else:
        return
    preset = f"model@{key}=llama_cpp" if key.startswith("models.") else f"{key}=openai"
    words = [preset, f"{key}.path={user_path(path).name}"]
    words += [f"{key}.base_url=http://127.0.0.1:8080/v1"] * (not key.startswith("models."))
    raise UsageError(
        f"{path} is GGUF, which engine={config.engine} does not load. Serve it with llama.cpp:\n"
        f"  {shlex.join(['llama-server', *source])}\n"
        f"Then, in place of the keys of {key}, write:\n  {shlex.join(words)}\n"
        "For a model that Ollama serves, use model=ollama models.ollama.path=NAME."
    )


def _source(path: str, revision: str | None) -> list[str]:
    """The arguments by which llama-server finds it. None for what is not GGUF."""
    place = user_path(path)
    if place.is_dir():
        files = sorted(file for file in place.iterdir() if file.suffix.lower() == ".gguf")
        return ["--model", str(files[0])] if files and not weight_files(place) else []
    if place.suffix.lower() == ".gguf":
        return ["--model", str(place)]
    repository = re.fullmatch(r"(?i)(\w[\w.-]*/[\w.-]*gguf[\w.-]*)(:\w+)?", path)
    if repository and (repository[2] or not weights_gb(path, revision)):
        return ["--hf-repo", path]
    return []
