"""Has a loaded model read the texts of drift."""

import asyncio
import logging
from collections.abc import Sequence

import numpy as np

from refusal_ray.engines.base import Passage, Reader, RequestFailed
from refusal_ray.schema import Likeliest

log = logging.getLogger(__name__)

_ROUNDING = 1e-3


async def read_all(
    name: str, reader: Reader, passages: Sequence[Passage]
) -> list[Likeliest] | None:
    """All of them or None, since the texts on which a model fails may be its worst."""
    found = None
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(read(reader, passage)) for passage in passages]
        found = [task.result() for task in tasks]
    except* RequestFailed as failures:
        log.warning("%s gets no drift, since it failed a text (%s).", name, failures.exceptions[0])
    return found


async def read(reader: Reader, passage: Passage) -> Likeliest:
    """Refuse what are not this answer's log-probabilities, such as NaN or logits."""
    found = await reader.read(passage)
    is_in_step = np.array_equal(found.tokens[:, 0], passage.answer)
    if not (is_in_step and np.logaddexp.reduce(found.logprobs[:, 1:], axis=1).max() < _ROUNDING):
        raise RequestFailed("no_probabilities")
    return found
