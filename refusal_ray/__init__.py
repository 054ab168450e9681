"""Does a language model refuse the right things, and what did a fine-tune change?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from refusal_ray.api import Run, open_run, run
    from refusal_ray.stats.comparisons import compare
    from refusal_ray.stats.scores import score

__all__ = ["Run", "compare", "open_run", "run", "score"]

_HOMES = {
    "Run": "api",
    "compare": "stats.comparisons",
    "open_run": "api",
    "run": "api",
    "score": "stats.scores",
}


def __getattr__(name: str) -> Any:
    """Load on first use, since every actor imports this package and needs none of these."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
