"""The engines that Ray actors can host."""

import pkgutil
from importlib.util import find_spec

from refusal_ray.config.schema import EngineConfig
from refusal_ray.engines.base import LocalEngine
from refusal_ray.errors import UsageError


def create(config: EngineConfig, date: str) -> LocalEngine:
    """`date` is for the chat templates of our own engines."""
    ours = config.kind.engine_class
    build = pkgutil.resolve_name(ours or config.engine)
    engine: LocalEngine = build(config, date) if ours else build(config)
    return engine


def require_installed(config: EngineConfig) -> None:
    for module in config.kind.modules():
        if find_spec(module) is None:
            raise UsageError(
                f"engine={config.engine} needs {module}, which is not installed. "
                f'In the refusal-ray checkout, run: pip install ".[{config.kind.extra}]"'
            )
