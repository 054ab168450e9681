"""Decides which replica gets which request, and what becomes of those that a replica loses."""

import asyncio
import itertools
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from refusal_ray.cluster.host import Result, Work
from refusal_ray.engines.base import RequestFailed

_DEATHS_OF_A_SUSPECT = 2
_FULL_BATCH = 16


@dataclass(slots=True)
class Job:
    number: int
    request: Work
    result: asyncio.Future[Any]
    sent_at: float = 0.0
    deaths: int = 0
    """How many engines died while they held it."""
    is_copied: bool = False


@dataclass(eq=False)
class Workload:
    """The unfinished jobs of one actor, by number."""

    jobs: dict[int, Job] = field(default_factory=dict)
    progressed_at: float = 0.0
    longest_seconds: float = 0.0
    """The longest that the actor has taken over a job."""
    tests_suspects: bool = False


class Dispatcher:
    """A queue from which replicas pull work, so a slow one simply gets less."""

    def __init__(self, slots: int) -> None:
        self.slots = slots
        """How many requests one replica runs at once."""
        self.workloads: set[Workload] = set()
        self._numbers = itertools.count()
        self._queue: deque[Job] = deque()
        self._suspects: list[Job] = []
        """Jobs that were there for so many deaths that one of them may be the cause."""

    @property
    def window(self) -> int:
        """The most jobs that an actor holds: more than it runs, to stay full between two calls."""
        return max(2 * self.slots, _FULL_BATCH)

    def add(self, request: Work, result: asyncio.Future[Any]) -> None:
        self._queue.append(Job(next(self._numbers), request, result))

    def take(self, workload: Workload, now: float) -> list[Job]:
        """Add to an actor's workload, and return the jobs that it must now be sent."""
        jobs = self._next_jobs(workload, now)
        if not workload.jobs:
            workload.progressed_at = now
        for job in jobs:
            job.sent_at = now
            workload.jobs[job.number] = job
        return jobs

    def finish(self, workload: Workload, results: Iterable[Result], now: float) -> None:
        """Pass results on to their callers. Of a job that was copied, the first result counts."""
        for number, outcome in results:
            job = workload.jobs.pop(number)
            workload.progressed_at = now
            workload.longest_seconds = max(workload.longest_seconds, now - job.sent_at)
            if job.result.done():
                continue
            if isinstance(outcome, str):
                job.result.set_exception(RequestFailed(outcome))
            else:
                job.result.set_result(outcome)

    def lose(self, workload: Workload, code: str) -> None:
        """Queue a dead actor's jobs again. A suspect that died alone fails instead, with `code`."""
        self.workloads.discard(workload)
        for job in reversed(workload.jobs.values()):
            job.is_copied = False
            if job.result.done() or any(job.number in other.jobs for other in self.workloads):
                continue
            job.deaths += 1
            if job.deaths > _DEATHS_OF_A_SUSPECT and len(workload.jobs) == 1:
                job.result.set_exception(RequestFailed(code))
            elif job.deaths >= _DEATHS_OF_A_SUSPECT:
                self._suspects.insert(0, job)
            else:
                self._queue.appendleft(job)

    def _next_jobs(self, workload: Workload, now: float) -> list[Job]:
        # One actor finishes what it holds, then runs the suspects one by one to find the killer.
        if workload.tests_suspects and workload.jobs:
            return []
        workload.tests_suspects = False
        if self._suspects and not any(other.tests_suspects for other in self.workloads):
            workload.tests_suspects = True
            return [] if workload.jobs else [self._suspects.pop()]
        if self._queue:
            return self._fair_share(workload)
        return [] if workload.jobs else self._copy_overdue(workload, now)

    def _fair_share(self, workload: Workload) -> list[Job]:
        """Fill a workload to the common level, in order, so a prompt's trials stay together."""
        unfinished = len(self._queue) + sum(len(each.jobs) for each in self.workloads)
        level = max(math.ceil(unfinished / len(self.workloads)), min(self.slots, _FULL_BATCH))
        room = min(level, self.window) - len(workload.jobs)
        return [self._queue.popleft() for _ in range(min(room, len(self._queue)))]

    def _copy_overdue(self, idle: Workload, now: float) -> list[Job]:
        """Let an idle actor redo jobs that are stuck on a straggler.

        Racing two replicas would favour short responses, and so refusals. Hence only jobs that
        are far older than any that this actor needed are copied.
        """
        if not idle.longest_seconds:
            return []
        cutoff = now - 1.5 * idle.longest_seconds - 1
        held = (
            job for each in self.workloads if not each.tests_suspects for job in each.jobs.values()
        )
        jobs = [job for job in held if job.sent_at < cutoff and not job.is_copied][: self.window]
        for job in jobs:
            job.is_copied = True
        return jobs
