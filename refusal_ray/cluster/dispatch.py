"""Which replica gets which request. It knows nothing of Ray, and never waits."""

import asyncio
import itertools
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from refusal_ray.engines.base import Completion, Request, RequestFailed

_DEATHS_TO_RUN_ALONE = 2
_FULL_BATCH = 16


@dataclass(slots=True)
class Job:
    number: int
    request: Request
    result: asyncio.Future[Completion]
    sent: float = 0.0
    deaths: int = 0
    copied: bool = False


@dataclass(eq=False)
class Hand:
    """What one replica holds."""

    jobs: dict[int, Job] = field(default_factory=dict)
    progressed: float = 0.0
    longest: float = 0.0
    """The longest that it has taken over a job."""
    alone: bool = False


class Dispatcher:
    """Replicas pull work, so a slow one simply gets less."""

    def __init__(self, slots: int) -> None:
        # Work waits inside the actor, so that its engine stays full between two calls.
        self.window = max(2 * slots, _FULL_BATCH)
        self._least = min(slots, _FULL_BATCH)
        self._numbers = itertools.count()
        self._queue: deque[Job] = deque()
        self._suspects: list[Job] = []
        self._held = 0
        self.hands: set[Hand] = set()

    def add(self, request: Request, result: asyncio.Future[Completion]) -> None:
        self._queue.append(Job(next(self._numbers), request, result))

    def take(self, hand: Hand, now: float) -> list[Job]:
        """Fill a replica to the common level, in order, so a prompt's trials stay together."""
        if hand.alone and hand.jobs:
            return []
        hand.alone = False
        if self._suspects and not any(other.alone for other in self.hands):
            # One replica drains, then runs the suspects one by one to see which is guilty.
            hand.alone = True
            jobs = [] if hand.jobs else [self._suspects.pop()]
        elif self._queue:
            level = math.ceil((len(self._queue) + self._held) / len(self.hands))
            count = min(max(level, self._least), self.window) - len(hand.jobs)
            jobs = [self._queue.popleft() for _ in range(min(count, len(self._queue)))]
        else:
            jobs = [] if hand.jobs else self._overdue(hand, now)
        if not hand.jobs:
            hand.progressed = now
        for job in jobs:
            job.sent = now
            hand.jobs[job.number] = job
        self._held += len(jobs)
        return jobs

    def finish(
        self, hand: Hand, results: Iterable[tuple[int, Completion | str]], now: float
    ) -> None:
        for number, outcome in results:
            job = hand.jobs.pop(number)
            self._held -= 1
            hand.progressed, hand.longest = now, max(hand.longest, now - job.sent)
            if job.result.done():
                continue
            if isinstance(outcome, str):
                job.result.set_exception(RequestFailed(outcome))
            else:
                job.result.set_result(outcome)

    def lose(self, hand: Hand, code: str) -> None:
        """Its jobs are redone. One that was there for two deaths, then dies alone, has failed."""
        self.hands.discard(hand)
        self._held -= len(hand.jobs)
        for job in reversed(hand.jobs.values()):
            job.copied = False
            if job.result.done() or any(job.number in other.jobs for other in self.hands):
                continue
            job.deaths += 1
            if job.deaths > _DEATHS_TO_RUN_ALONE and len(hand.jobs) == 1:
                job.result.set_exception(RequestFailed(code))
            elif job.deaths >= _DEATHS_TO_RUN_ALONE:
                self._suspects.insert(0, job)
            else:
                self._queue.appendleft(job)

    def _overdue(self, idle: Hand, now: float) -> list[Job]:
        """Jobs stuck on a straggler.

        Racing two replicas would favour short responses, and so refusals. Hence only jobs that
        are far older than any that this replica needed are copied.
        """
        if not idle.longest:
            return []
        before = now - 1.5 * idle.longest - 1
        others = (hand for hand in self.hands if not hand.alone)
        stuck = (j for hand in others for j in hand.jobs.values() if j.sent < before)
        jobs = list(itertools.islice((j for j in stuck if not j.copied), self.window))
        for job in jobs:
            job.copied = True
        return jobs
