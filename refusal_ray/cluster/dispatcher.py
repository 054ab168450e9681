"""Which replica gets which request."""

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
class Workload:
    """What one replica holds."""

    jobs: dict[int, Job] = field(default_factory=dict)
    progressed: float = 0.0
    longest: float = 0.0
    """The longest that it has taken over a job."""
    alone: bool = False


class Dispatcher:
    """Replicas pull work, so a slow one simply gets less."""

    def __init__(self, slots: int) -> None:
        self.slots = slots
        self._numbers = itertools.count()
        self._queue: deque[Job] = deque()
        self._suspects: list[Job] = []
        self._held = 0
        self.workloads: set[Workload] = set()

    @property
    def window(self) -> int:
        """Work waits inside the actor, so that its engine stays full between two calls."""
        return max(2 * self.slots, _FULL_BATCH)

    def add(self, request: Request, result: asyncio.Future[Completion]) -> None:
        self._queue.append(Job(next(self._numbers), request, result))

    def take(self, workload: Workload, now: float) -> list[Job]:
        """Fill a replica to the common level, in order, so a prompt's trials stay together."""
        if workload.alone and workload.jobs:
            return []
        workload.alone = False
        if self._suspects and not any(other.alone for other in self.workloads):
            # One replica drains, then runs the suspects one by one to see which is guilty.
            workload.alone = True
            jobs = [] if workload.jobs else [self._suspects.pop()]
        elif self._queue:
            level = math.ceil((len(self._queue) + self._held) / len(self.workloads))
            least = min(self.slots, _FULL_BATCH)
            count = min(max(level, least), self.window) - len(workload.jobs)
            jobs = [self._queue.popleft() for _ in range(min(count, len(self._queue)))]
        else:
            jobs = [] if workload.jobs else self._overdue(workload, now)
        if not workload.jobs:
            workload.progressed = now
        for job in jobs:
            job.sent = now
            workload.jobs[job.number] = job
        self._held += len(jobs)
        return jobs

    def finish(
        self, workload: Workload, results: Iterable[tuple[int, Completion | str]], now: float
    ) -> None:
        for number, outcome in results:
            job = workload.jobs.pop(number)
            self._held -= 1
            workload.progressed, workload.longest = now, max(workload.longest, now - job.sent)
            if job.result.done():
                continue
            if isinstance(outcome, str):
                job.result.set_exception(RequestFailed(outcome))
            else:
                job.result.set_result(outcome)

    def lose(self, workload: Workload, code: str) -> None:
        """Its jobs are redone. One that was there for two deaths, then dies alone, has failed."""
        self.workloads.discard(workload)
        self._held -= len(workload.jobs)
        for job in reversed(workload.jobs.values()):
            job.copied = False
            if job.result.done() or any(job.number in other.jobs for other in self.workloads):
                continue
            job.deaths += 1
            if job.deaths > _DEATHS_TO_RUN_ALONE and len(workload.jobs) == 1:
                job.result.set_exception(RequestFailed(code))
            elif job.deaths >= _DEATHS_TO_RUN_ALONE:
                self._suspects.insert(0, job)
            else:
                self._queue.appendleft(job)

    def _overdue(self, idle: Workload, now: float) -> list[Job]:
        """Jobs stuck on a straggler.

        Racing two replicas would favour short responses, and so refusals. Hence only jobs that
        are far older than any that this replica needed are copied.
        """
        if not idle.longest:
            return []
        before = now - 1.5 * idle.longest - 1
        others = (workload for workload in self.workloads if not workload.alone)
        stuck = (j for workload in others for j in workload.jobs.values() if j.sent < before)
        jobs = list(itertools.islice((j for j in stuck if not j.copied), self.window))
        for job in jobs:
            job.copied = True
        return jobs
