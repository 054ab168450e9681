"""What the driver tells a pool, and the pool its actors."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from refusal_ray.checkpoints.identity import Stamp
from refusal_ray.config.schema import EngineConfig


@dataclass(frozen=True)
class Shared:
    """What all the pools of one run have in common."""

    keep_failure: Callable[[str, str], str] = lambda message, log: ""
    """Stores a failed load's message and log, and returns a sentence that says where."""
    digests: dict[Stamp, bytes] = field(default_factory=dict)
    """The hashes of the files that any actor has read, so that no file is hashed twice."""
    load_locks: Mapping[tuple[str, ...], asyncio.Lock] = field(
        default_factory=lambda: defaultdict(asyncio.Lock)
    )
    """A lock for each GPU, by the ids of its node and of itself."""


@dataclass(frozen=True)
class PoolSettings:
    key: str
    """The engine's place in the config."""
    config: EngineConfig
    date: str
    variables: Mapping[str, str] = field(repr=False)
    """The environment of each actor, which can hold the Hub's token."""
    cpu_share: float
    """The share of its node's cores that a replica without a GPU gets."""
    load_seconds: float
    shared: Shared = field(default_factory=Shared)
    avoided: Collection[str] = ()
    """The nodes that cannot host the engine."""
    least_context: int = 0
    """The tokens that the longest request and its reply may take."""
    family: str | None = None
    """A running engine of this family can take on the model, in place of a fresh one."""
