"""Says so at once when a run loses many trials to one cause, while stopping it is still cheap."""

import logging
from collections import Counter

import pyarrow as pa

from refusal_ray.schema import CUT_OFF, TrialRow
from refusal_ray.stats.counts import Place, by_place, count_trials
from refusal_ray.unknowns import Cause

log = logging.getLogger(__name__)

_FEWEST = 5


class Losses:
    def __init__(self, max_missing: float) -> None:
        self._max_missing = max_missing
        self._trials, self._lost = Counter[Place](), Counter[tuple[Place, Cause]]()
        self._waiting, self._truncated = Counter[Place](), Counter[Place]()
        self._told: set[str] = set()
        self.unknown = 0

    def count_stored(self, trials: pa.Table) -> None:
        stored, unknown = by_place(count_trials(trials))
        self._trials.update(stored)
        self._lost.update(unknown)
        self.unknown += unknown.total()
        for place, cause in unknown:
            lost, among = self._lost[place, cause], self._trials[place]
            if self._is_news(cause.error, lost, among):
                log.warning(cause.sentence(_extent(place, lost, among)))

    def count_waiting(self, row: TrialRow) -> None:
        """Count a response whose verdict will come only when its wave ends."""
        place = row.model, row.benchmark
        self._waiting[place] += 1
        self._truncated[place] += row.finish_reason in CUT_OFF and not row.looping
        truncated, among = self._truncated[place], self._waiting[place]
        if self._is_news("truncated", truncated, among):
            log.warning(
                "The token limit is cutting responses off (%s), and those that do not answer in "
                "time will be unknown: raise sweep.max_tokens.",
                _extent(place, truncated, among),
            )

    def _is_news(self, error: str, lost: int, among: int) -> bool:
        if error in self._told or lost < _FEWEST or lost <= self._max_missing * among:
            return False
        self._told.add(error)
        return True


def _extent(place: Place, lost: int, among: int) -> str:
    return f"{place[0]} on {place[1]}, {lost:,} of {among:,} so far"
