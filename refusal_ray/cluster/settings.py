"""What the driver tells a pool of actors. This module does not import Ray."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from refusal_ray.checkpoints.identity import Stamp
from refusal_ray.config.schema import EngineConfig


@dataclass(frozen=True)
class Shared:
    """What the actors of one run have in common."""

    keep_failure: Callable[[str, str], str] = lambda message, log: ""
    """Stores a failed load's message and log, and returns a sentence that says where."""
    digests: dict[Stamp, bytes] = field(default_factory=dict)
    turns: Mapping[tuple[str, ...], asyncio.Lock] = field(
        default_factory=lambda: defaultdict(asyncio.Lock)
    )
    """A lock for each GPU."""


@dataclass(frozen=True)
class PoolSettings:
    key: str
    config: EngineConfig
    date: str
    variables: Mapping[str, str] = field(repr=False)
    cpu_share: float
    load_seconds: float
    shared: Shared = field(default_factory=Shared)
    avoided: Collection[str] = ()
    """The nodes that cannot host it."""
    least_context: int = 0
    """The tokens that its longest request and reply may take."""
    family: str | None = None
    """If an engine of this family is running, it need not be started again."""
