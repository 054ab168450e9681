"""What tokens cost, at the prices that the user gave."""

from collections.abc import Mapping
from dataclasses import dataclass

from refusal_ray.config.schema import Config
from refusal_ray.store.manifest import Tokens


@dataclass(frozen=True)
class Cost:
    total: float
    engines: dict[str, float]
    """Of those that have a price, by config key."""
    unpriced: list[str]
    """The other engines that have tokens."""
    uncounted: int
    """Replies that came with no count of their tokens. If there are any, the total is too low."""


def cost_of(config: Config, tokens: Mapping[str, Tokens]) -> Cost | None:
    """None if no engine that has tokens has a price."""
    prices = {key: e.price for key, e in config.engines.items() if e.price and key in tokens}
    each = {key: price.of(tokens[key].sent, tokens[key].received) for key, price in prices.items()}
    unpriced = [key for key in tokens if key not in prices]
    uncounted = sum(tokens[key].uncounted for key in prices)
    return Cost(sum(each.values()), each, unpriced, uncounted) if each else None
